"""Readers for datasets and lists as users have them."""
