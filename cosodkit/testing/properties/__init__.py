"""The properties of a block, in the order in which they are checked."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from cosodkit.testing.properties import devices, gradients, groups, numerics, shapes, state
from cosodkit.testing.strategies import Layout
from cosodkit.testing.trial import Trial


class Property(NamedTuple):
    """A check, and the change that makes any drawn layout a fit test of it."""

    check: Callable[[Trial], None]
    adapt: Callable[[Layout], Layout] = lambda layout: layout


def square(layout: Layout) -> Layout:
    """Make the maps square."""
    return replace(layout, width=layout.height)


def without_lone_images(layout: Layout) -> Layout:
    """Give every group two or more images."""
    return replace(layout, group_sizes=[max(size, 2) for size in layout.group_sizes])


def _tame(layout: Layout) -> Layout:
    return square(without_lone_images(layout))


def _oblong(layout: Layout) -> Layout:
    width = layout.width + (layout.width == layout.height)
    return replace(without_lone_images(layout), width=width)


def _with_lone_image(layout: Layout) -> Layout:
    return replace(square(layout), group_sizes=[*layout.group_sizes[:-1], 1])


def _with_pair(layout: Layout) -> Layout:
    first, *rest = layout.group_sizes
    return replace(layout, group_sizes=[max(first, 2), *rest])


def _with_two_groups(layout: Layout) -> Layout:
    sizes = layout.group_sizes
    return replace(layout, group_sizes=sizes if len(sizes) > 1 else sizes * 2)


def _roomy(layout: Layout) -> Layout:
    """The relative error of a handful of numbers is mostly chance."""
    return replace(layout, group_sizes=[*layout.group_sizes, 2, 3])


# Those that make a module crash come first, each on batches that spare it the others.
PROPERTIES: dict[str, Property] = {
    "runs": Property(shapes.runs, _tame),
    "dtype": Property(numerics.dtype, _tame),
    "non_square_maps": Property(shapes.non_square_maps, _oblong),
    "groups_of_one": Property(shapes.groups_of_one, _with_lone_image),
    "inputs_kept": Property(state.inputs_kept),
    "order_equivariance": Property(groups.order_equivariance, _with_pair),
    "group_isolation": Property(groups.group_isolation, _with_two_groups),
    "group_isolation_in_training": Property(groups.group_isolation_in_training, _with_two_groups),
    "weight_gradients": Property(gradients.weight_gradients),
    "gradcheck": Property(gradients.gradcheck),
    "finite": Property(numerics.finite),
    "device": Property(devices.device),
    "half_precision": Property(numerics.half_precision, _roomy),
    "autocast": Property(numerics.autocast, _roomy),
    "state_dict": Property(state.state_dict),
}
