"""The run folder, and the weights in it."""
