"""Losses. All take logits, and return a scalar in float32 or wider."""
