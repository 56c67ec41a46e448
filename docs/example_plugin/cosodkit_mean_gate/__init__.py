"""An example plugin: one block, and one recipe that uses it."""

from pathlib import Path

GATED = Path(__file__).with_name("gated.toml")
