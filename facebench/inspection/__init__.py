"""Describing a manifest, and checking or finding the bytes that it points at."""
