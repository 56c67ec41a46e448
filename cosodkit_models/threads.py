"""Working ahead in threads, with only a few results in memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat, takewhile
from typing import TypeVar

import torch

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
    cores = torch.get_num_threads()
    with ThreadPoolExecutor(threads, initializer=_take_share, initargs=(cores, threads)) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def one_ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """Yield the items, none of which is ``None``, while a thread makes the next."""
    made = map_ahead(lambda _: next(items, None), repeat(None), 1)
    return (item for item in takewhile(lambda item: item is not None, made) if item is not None)


def reading_threads() -> int:
    """Return how many files may be read at once."""
    return min(torch.get_num_threads(), _MOST_READING_THREADS)


def finishing_threads() -> int:
    """Return how many pictures may be brought to their full size at once."""
    return min(torch.get_num_threads(), _MOST_FINISHING_THREADS)


def _take_share(cores: int, threads: int) -> None:
    torch.get_num_threads()  # a thread's first use of torch would overwrite its count
    torch.set_num_threads(max(cores // threads, 1))
    # That call also sets the count of all later threads, which another thread can put back.
    with ThreadPoolExecutor(1) as other:
        other.submit(torch.set_num_threads, cores)
