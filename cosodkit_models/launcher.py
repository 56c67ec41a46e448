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


def cores_for_each_process() -> int:
    """Return this process's share of the cores that the job may use on this machine."""
    allowed = getattr(os, "sched_getaffinity", None)  # Linux only
    cores = len(allowed(0)) if allowed else os.cpu_count() or 1
    return cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
