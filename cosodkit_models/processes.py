"""The processes that share a job: one, or those that torchrun or accelerate launch began."""

import atexit
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.state import AcceleratorState, PartialState

from cosodkit_models.devices import choose_device
from cosodkit_models.launcher import is_launched

# For a process that fills its machine's feature cache, or predicts a far larger group.
_LONGEST_WAIT = timedelta(days=1)


@contextmanager
def processes(device: str | torch.device | None, **options: Any) -> Iterator[Accelerator]:
    """Yield an ``Accelerator`` whose ``device`` is this process's own."""
    chosen, launched = choose_device(device), is_launched()
    if launched and not torch.distributed.is_initialized():
        atexit.register(_leave_group)
    with _settings_of_our_own():
        accelerator = Accelerator(
            # Alone, it is told the device afterwards, since it would take only the first card.
            cpu=chosen.type == "cpu" or not launched,
            mixed_precision="no",  # the recipe's precision holds, whatever the launcher's is
            kwargs_handlers=[
                DistributedDataParallelKwargs(find_unused_parameters=True),
                InitProcessGroupKwargs(timeout=_LONGEST_WAIT),
            ],
            **options,
        )
        if not launched:
            accelerator.state.device = chosen
        try:
            yield accelerator
        finally:
            for tracker in accelerator.trackers:
                tracker.finish()


@contextmanager
def _settings_of_our_own() -> Iterator[None]:
    """accelerate keeps its settings for the life of a program, which may have others."""
    states = [AcceleratorState._shared_state, PartialState._shared_state]
    earlier = [dict(state) for state in states]
    for state in states:
        state.clear()
    try:
        yield
    finally:
        for state, settings in zip(states, earlier, strict=True):
            state.clear()
            state.update(settings)


def _leave_group() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
