"""What torchrun or accelerate launch tells a process that it began."""

import os


def is_launched() -> bool:
    """Whether a launcher began this process."""
    return "WORLD_SIZE" in os.environ or "LOCAL_RANK" in os.environ


def is_alone() -> bool:
    """Whether no other process shares the job."""
    return os.environ.get("WORLD_SIZE", "1") == "1"


def is_first() -> bool:
    """Whether this process reports for all."""
    return os.environ.get("RANK", "0") == "0"
