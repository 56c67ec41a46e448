"""How to build and feed the package's own blocks, where their signatures do not tell."""

from typing import Any

from cosodkit.testing.strategies import Layout

# The width of features, and the number of classes, unless a block is given another.
C = 4


def _levels(layout: Layout) -> list[Any]:
    return [layout.maps(3, 2), layout.maps(C)]


def _masks(layout: Layout) -> list[Any]:
    return [layout.maps(1), layout.masks(2)]


def _classes(layout: Layout) -> list[Any]:
    return [layout.maps(C)[..., 0, 0], layout.labels(C)]


OWN_BLOCKS: dict[str, dict[str, Any]] = {
    "gpp": {"arguments": {"heads": 2}},
    "gw_matching": {"arguments": {"epsilon": 0.1, "alpha": 0.7, "steps": 3, "sinkhorn_steps": 4}},
    "emd_matching": {"arguments": {"epsilon": 0.2, "steps": 5}},
    "co_representation": {"arguments": {"count": 3}},
    "foreground_cues": {"arguments": {"grid": 2}},
    "channel_gate": {"inputs": lambda each: [each.maps(C), each.vectors(C)]},
    "mask_gate": {"inputs": lambda each: [each.maps(C), each.masks(3)]},
    "complement": {"inputs": lambda each: [each.maps(C)]},
    "add": {"inputs": lambda each: [each.maps(C, 2), each.maps(C)]},
    "resize": {"inputs": lambda each: [each.maps(C), each.maps(1, 2)]},
    "fpn": {"arguments": {"channels": [3, C], "width": 8}, "inputs": lambda each: [_levels(each)]},
    "mixer": {"arguments": {"channels": [3, C], "width": 8}, "inputs": lambda e: [_levels(e)]},
    "modulated_fpn": {
        "arguments": {"channels": [3, C], "embedding_channels": C, "width": 8},
        "inputs": lambda each: [_levels(each), each.vectors(C), each.maps(1)],
    },
    "eem": {
        "arguments": {"coarse_channels": 3},
        "inputs": lambda each: [each.maps(C, 2), each.maps(3)],
    },
    "correlation_encoder": {"arguments": {"width": 8}},
    "detail_stem": {"arguments": {"widths": [8, 8]}},
    "lookalike_mean": {"inputs": lambda each: [each.maps(C), each.maps(2), each.maps(1)]},
    "subpixel": {"arguments": {"width": 3, "scale": 2}},
    "residual_head": {"inputs": lambda each: [each.maps(C, 2), each.maps(1)]},
    "side_head": {"arguments": {"width": 8}},
    "iou_loss": {"inputs": _masks},
    "dice_loss": {"inputs": _masks},
    "bce_loss": {"inputs": _masks},
    "wbce_loss": {"inputs": _masks},
    "class_bce_loss": {"inputs": _classes},
    "class_ce_loss": {"inputs": _classes},
    "contrastive_loss": {
        "arguments": {"channels": [C, C]},
        "inputs": lambda e: [[e.maps(C, 2), e.maps(C)], [e.vectors(C), e.vectors(C)]],
        "min_groups": 2,
    },
    "group_collaborating_loss": {
        "arguments": {"width": 8},
        "inputs": lambda each: [each.maps(C), each.vectors(C), each.masks(2)],
        "min_groups": 2,
    },
    "symmetric_triplet_loss": {"min_groups": 2},
    "self_contrastive_loss": {"inputs": lambda each: [each.vectors(C) for _ in range(3)]},
}
