"""A grid of trainings and tests, from one file to tables and figures."""
