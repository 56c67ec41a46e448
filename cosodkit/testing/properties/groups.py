"""A group is a set of images, and is independent of its batch-mates."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cosodkit.testing.nested import map_floats, map_tensors
from cosodkit.testing.trial import Trial, group_sizes_argument, require, require_same, run


def order_equivariance(trial: Trial) -> None:
    """Reordering a group's images reorders the results for images, and changes no others."""
    module, inputs, sizes = trial.module(), trial.inputs(), trial.sizes
    outputs = run(module, inputs, sizes)
    for group, images in enumerate(members := _members(sizes)):
        # Every permutation is made of these two: a rotation, and a swap.
        for moved in {(*images[1:], images[0]), (*images[1::-1], *images[2:])} - {tuple(images)}:
            parts = [*members[:group], moved, *members[group + 1 :]]
            order = [image for part in parts for image in part]
            require_same(
                run(module, _reorder(inputs, order), sizes),
                _reorder(outputs, order),
                f"Putting the images in the order {order} does more than reorder the result.",
            )


def group_isolation(trial: Trial) -> None:
    """A group gives the same results alone as in a batch. A loss, being a scalar, may differ."""
    module, inputs, sizes = trial.module(), trial.inputs(), trial.sizes
    if not (together := _rows(run(module, inputs, sizes))):
        return
    option = group_sizes_argument(module)
    takes_none = option is not None and option.default is None
    for group, images in enumerate(_members(sizes)):
        expected = _select(together, sizes, images, [group])
        for own_sizes in ([len(images)], None) if takes_none else ([len(images)],):
            require_same(
                _rows(run(module, _select(inputs, sizes, images, [group]), own_sizes)),
                expected,
                f"Group {group} gives another result alone, with group_sizes={own_sizes}. A block "
                "that looks across images takes group_sizes, and stays within each group.",
            )


def group_isolation_in_training(trial: Trial) -> None:
    """In training mode too, changing the other groups changes nothing in a group's results."""
    inputs, sizes = trial.inputs(), trial.sizes
    before = _rows(run(trial.module().train(), inputs, sizes))
    for group, images in enumerate(_members(sizes)):
        # The shapes stay, so that dropout draws the same.
        changed = _change_others(inputs, sizes, images, group)
        require_same(
            _select(_rows(run(trial.module().train(), changed, sizes)), sizes, images, [group]),
            _select(before, sizes, images, [group]),
            f"In training mode group {group} depends on the others, as under batch norm.",
        )


def _members(sizes: list[int]) -> list[list[int]]:
    return [group.tolist() for group in torch.arange(sum(sizes)).split(sizes)]


def _reorder(nested: Any, order: list[int]) -> Any:
    return map_tensors(
        lambda each: each[order] if each.shape[:1] == (len(order),) else each, nested
    )


def _rows(outputs: Sequence[Tensor]) -> list[Tensor]:
    return [output for output in outputs if output.ndim]


def _rows_of(tensor: Tensor, sizes: list[int], images: list[int], groups: list[int]) -> list[int]:
    require(
        len(tensor) in (sum(sizes), len(sizes)),
        f"A tensor of shape {tuple(tensor.shape)} has neither a row for each of the {sum(sizes)} "
        f"images nor one for each of the {len(sizes)} groups.",
    )
    return images if len(tensor) == sum(sizes) else groups


def _select(nested: Any, sizes: list[int], images: list[int], groups: list[int]) -> Any:
    def select(tensor: Tensor) -> Tensor:
        return tensor[_rows_of(tensor, sizes, images, groups)] if tensor.ndim else tensor

    return map_tensors(select, nested)


def _change_others(nested: Any, sizes: list[int], images: list[int], group: int) -> Any:
    def change(tensor: Tensor) -> Tensor:
        if not tensor.ndim:
            return tensor
        own = _rows_of(tensor, sizes, images, [group])
        changed = 0.75 - tensor / 2  # masks stay in [0, 1]
        changed[own] = tensor[own]
        return changed

    return map_floats(change, nested)
