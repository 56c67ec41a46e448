"""What goes through the network together: a group, or balanced parts of one that is too large."""

import logging
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cosodkit_models.data.decoding import PictureSource, UnreadableError
from cosodkit_models.data.reading import pixel_digest, read_reduced
from cosodkit_models.threads import map_ahead, reading_threads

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
    skipped: list[str] | None,
    wanted: Callable[[PictureSource], bool],
) -> Iterator[list[Member]]:
    """Read a group at ``size``, at most ``limit`` pictures at a time, or all of them if that is 0.

    Only the pictures' contents decide which go together, and in what order. A part with no
    ``wanted`` picture is left out.
    """

    def read(places: Collection[int]) -> Iterator[Member]:
        for result in map_ahead(read_one, places, reading_threads()):
            if isinstance(result, Member):
                yield result
            elif skipped is None:
                raise result
            else:
                skipped.append(str(result))

    def read_one(place: int) -> Member | UnreadableError:
        try:
            seen, full_size = read_reduced(pictures[place], size)
        except UnreadableError as error:
            return error
        return Member([place], seen, [full_size], pixel_digest(seen))

    places: Sequence[int] = range(len(pictures))
    missing = [place for place in places if wanted(pictures[place])]
    if alone or not missing:
        for start in range(0, len(missing), _ALONE_AT_ONCE):
            yield list(read(missing[start : start + _ALONE_AT_ONCE]))
        return
    if limit and len(places) > limit:
        # A first pass keeps no pixels, so that memory does not grow with the group.
        outlines = [each._replace(seen=torch.empty(0)) for each in read(places)]
        if len(outlines) > limit:
            for part in _deal(outlines, limit):
                if any(wanted(pictures[at]) for each in part.values() for at in each.places):
                    yield [part[each.places[0]]._replace(seen=each.seen) for each in read(part)]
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
    if count > 1:
        _LOG.warning(
            "A group of %d pictures is over the limit of %d, so it goes through in %d parts. "
            "--max-group 0 (max_group=0 in Python) keeps it whole.",
            len(members),
            limit,
            count,
        )
    return [{each.places[0]: each for each in ordered[start::count]} for start in range(count)]
