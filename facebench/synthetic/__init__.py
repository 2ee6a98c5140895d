"""Drawn faces, and the demo that runs on them."""
