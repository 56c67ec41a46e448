"""Blocks that look across the images of a group."""
