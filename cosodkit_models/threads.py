"""Working ahead in threads, with only a few results in memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import repeat
from typing import TypeVar

import torch
from threadpoolctl import ThreadpoolController

_MOST_READING_THREADS = 8
_MOST_FINISHING_THREADS = 4  # each holds a picture at its full size

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def map_ahead(
    function: Callable[[_Item], _Result], items: Iterable[_Item], threads: int
) -> Iterator[_Result]:
    """Yield ``map(function, items)``, with at most ``threads`` results made before their turn.

    The threads divide torch's cores between them.
    """
    pending: deque[Future[_Result]] = deque()
    share = max(torch.get_num_threads() // threads, 1)
    with ThreadPoolExecutor(threads, initializer=_use_cores, initargs=(_openmp(), share)) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def one_ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """Yield the items, none of which is ``None``, while a thread makes the next."""
    for item in map_ahead(lambda _: next(items, None), repeat(None), 1):
        if item is None:
            return
        yield item


def reading_threads() -> int:
    """Return how many files may be read at once."""
    return min(torch.get_num_threads(), _MOST_READING_THREADS)


def finishing_threads() -> int:
    """Return how many pictures may be brought to their full size at once."""
    return min(torch.get_num_threads(), _MOST_FINISHING_THREADS)


@cache
def _openmp() -> ThreadpoolController:
    """These runtimes keep a count for each thread."""
    return ThreadpoolController().select(prefix=["libgomp", "libiomp", "libomp"])


def _use_cores(openmp: ThreadpoolController, count: int) -> None:
    """``torch.set_num_threads`` would also set the count of the program's later threads."""
    torch.get_num_threads()  # a thread's first use of torch overwrites its count
    openmp.limit(limits=count)
