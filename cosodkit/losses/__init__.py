"""Losses. They take predictions as logits, and return a scalar in float32 or wider."""
