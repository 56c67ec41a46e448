"""The name of a feature cache, which changes whenever its contents would."""

import hashlib
import inspect
import json
from importlib import import_module
from importlib.metadata import version

from cosodkit_models.data.dataset import GroupDataset
from cosodkit_models.devices import native_precision
from cosodkit_models.model.network import Network

_SOURCES = (
    "cosodkit.attention",
    "cosodkit.matmul",
    "cosodkit.resize",
    "cosodkit_models.data.augmentation",
    "cosodkit_models.data.bit_depth",
    "cosodkit_models.data.dataset",
    "cosodkit_models.data.decoding",
    "cosodkit_models.data.masks",
    "cosodkit_models.data.reading",
    "cosodkit_models.data.scenes",
    "cosodkit_models.model.backbone",
    "cosodkit_models.model.chunks",
    "cosodkit_models.model.timm_options",
    "cosodkit_models.training.feature_cache",
)


def cache_key(network: Network, dataset: GroupDataset) -> str:
    """Hash all that the contents depend on: settings, weights, files, code and libraries."""
    recipe = network.recipe
    facts = [
        recipe.train.model_dump(include={"seed", "cached_views", "augmentation"}),
        native_precision(network.backbone.mean.device, recipe.train.precision),
        [
            recipe.train.image_size or recipe.image_size,
            network.backbone.name,
            network.backbone.levels,
            network.graph.levels,
        ],
        network.backbone.weights_hash(),
        list(dataset.file_digests().values()),
        [len(group) for group in dataset.groups],
        dataset.class_names,
        [inspect.getsource(import_module(name)) for name in _SOURCES],
        [version(library) for library in ("torch", "timm", "pillow", "numpy")],
    ]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:24]
