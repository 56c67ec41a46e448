"""Blocks that look at one image at a time."""
