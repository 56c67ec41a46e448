"""Sharing a folder's groups between the processes that torchrun began, if it did."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import torch

from cosodkit_models.devices import choose_device
from cosodkit_models.launcher import is_alone

_Item = TypeVar("_Item")


class Team(NamedTuple):
    """This process's place among ``size`` of them."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the process that reports for all."""
        return self.rank == 0

    def share(self, groups: Sequence[list[_Item]]) -> list[list[_Item]]:
        """Return this process's groups. The largest go first, each to whoever has the least."""
        shares: list[list[int]] = [[] for _ in range(self.size)]
        loads = [0] * self.size
        for index in sorted(range(len(groups)), key=lambda index: -len(groups[index])):
            idlest = loads.index(min(loads))
            shares[idlest].append(index)
            loads[idlest] += len(groups[index])
        return [groups[index] for index in sorted(shares[self.rank])]

    def gather(self, items: list[_Item]) -> list[_Item]:
        """Wait for the others, and return the items of all."""
        if self.size == 1:
            return items
        from accelerate.utils import gather_object

        return gather_object(items)


@contextmanager
def join_team(device: str | torch.device | None) -> Iterator[Team]:
    """Yield this process's place. One on its own need not wait for accelerate to load."""
    if is_alone():
        yield Team(choose_device(device))
        return
    from cosodkit_models.processes import processes

    with processes(device) as accelerator:
        yield Team(accelerator.device, accelerator.process_index, accelerator.num_processes)
