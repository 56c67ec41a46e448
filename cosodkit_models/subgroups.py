"""What goes through the network together: a group, or balanced parts of one that is too large."""

import hashlib
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cosodkit_models.data.decoding import PictureSource, UnreadableError
from cosodkit_models.data.reading import read_reduced
from cosodkit_models.threads import map_ahead

_ALONE_AT_ONCE = 16
_LOG = logging.getLogger("cosodkit")


class Member(NamedTuple):
    """A picture of a group, as the network will see it."""

    places: list[int]
    """Its index in the group, and those of the copies that it stands for."""
    seen: Tensor
    """(3, h, w), bytes."""
    sizes: list[tuple[int, int]]
    """The (height, width) of the picture at each of ``places``."""
    digest: bytes


def subgroups(
    pictures: Sequence[PictureSource],
    size: tuple[int, int],
    limit: int,
    alone: bool,
    skip: Callable[[UnreadableError], None] | None,
) -> Iterator[list[Member]]:
    """Read a group at ``size``, at most ``limit`` pictures at a time, or all of them if that is 0.

    Only the pictures' contents decide which go together, and in what order.
    """

    def read(places: Iterable[int]) -> Iterator[Member]:
        for result in map_ahead(read_one, places, min(torch.get_num_threads(), 8)):
            if isinstance(result, Member):
                yield result
            elif skip is None:
                raise result
            else:
                skip(result)

    def read_one(place: int) -> Member | UnreadableError:
        try:
            seen, full_size = read_reduced(pictures[place], size)
        except UnreadableError as error:
            return error
        digest = hashlib.sha256(seen.permute(1, 2, 0).numpy().data).digest()
        return Member([place], seen, [full_size], digest)

    places: Sequence[int] = range(len(pictures))
    if alone:
        for start in places[::_ALONE_AT_ONCE]:
            yield list(read(places[start : start + _ALONE_AT_ONCE]))
        return
    if limit and len(places) > limit:
        # A first pass keeps no pixels, so that memory does not grow with the group.
        outlines = [each._replace(seen=torch.empty(0)) for each in read(places)]
        if len(outlines) > limit:
            for part in _deal(outlines, limit):
                yield [part[member.places[0]]._replace(seen=member.seen) for member in read(part)]
            return
        places = [each.places[0] for each in outlines]
    yield sorted(read(places), key=lambda each: each.digest)


def _deal(members: Sequence[Member], limit: int) -> list[dict[int, Member]]:
    """Deal by a hash of the pixels, which makes each part a fair sample of the group.

    Copies count once, or their names would decide which of them went where.
    """
    distinct: dict[bytes, Member] = {}
    for member in sorted(members, key=lambda each: each.digest):
        if (first := distinct.setdefault(member.digest, member)) is not member:
            first.places.extend(member.places)
            first.sizes.extend(member.sizes)
    count, ordered = math.ceil(len(distinct) / limit), list(distinct.values())
    _LOG.warning(
        "A group of %d pictures is over the limit of %d, so it goes through in %d parts. "
        "--max-group 0 (max_group=0 in Python) keeps it whole.",
        len(members),
        limit,
        count,
    )
    return [{each.places[0]: each for each in ordered[start::count]} for start in range(count)]
