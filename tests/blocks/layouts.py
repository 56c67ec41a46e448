"""Random tensors of one shape, stored in each of the ways that a view can be."""

import torch

LAYOUTS = ["plain", "transposed", "stepped", "offset", "same_rows", "same_columns", "constant"]


def laid_out(layout, *shape):
    def noise(*shape):
        return torch.randn(shape) / 4

    *lead, last = shape
    match layout:
        case "plain":
            return noise(*shape)
        case "transposed":
            return noise(*shape[::-1]).permute(*reversed(range(len(shape))))
        case "stepped":
            return noise(*shape, 2)[..., 1]
        case "offset":
            return noise(*lead, last + 3)[..., 1:-2]
        case "same_rows":
            return noise(last).expand(shape)
        case "same_columns":
            return noise(*lead, 1).expand(shape)
        case "constant":
            return noise().expand(shape)
