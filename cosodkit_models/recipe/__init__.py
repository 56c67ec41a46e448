"""Recipes: from TOML files to a checked graph of blocks."""
