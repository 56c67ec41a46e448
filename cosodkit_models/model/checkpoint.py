"""A trained network in one safetensors file."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from cosodkit_models.files import write_durably
from cosodkit_models.model.builder import create_model
from cosodkit_models.model.network import Network
from cosodkit_models.model.pretrained import find_checkpoint
from cosodkit_models.recipe.schema import parse_recipe

FORMAT_VERSION = 1
_METADATA_KEY = "cosodkit"
_TIMM_WEIGHTS = "backbone.model."
_COMPILED = "_orig_mod."


def save_checkpoint(network: nn.Module, path: str | Path) -> None:
    """Save the weights, the resolved recipe, the class names and the input normalisation.

    The network may be compiled or distributed. A backbone that is wholly frozen and came from a
    timm tag is left out, and its hash is kept.
    """
    write_durably(Path(path), checkpoint_bytes(network))


def checkpoint_bytes(wrapped: nn.Module) -> bytes:
    """Return the file that :func:`save_checkpoint` writes."""
    network = next((each for each in wrapped.modules() if isinstance(each, Network)), None)
    if network is None:
        raise TypeError(f"A {type(wrapped).__name__} has no recipe. Make one with create_model.")
    recipe = network.recipe.model_dump(exclude_none=True, exclude={"backbone": {"weights"}})
    header = {"format": FORMAT_VERSION, "recipe": recipe, "class_names": network.class_names}
    tensors = {name.replace(_COMPILED, ""): each for name, each in network.state_dict().items()}
    # The hash tells a backbone that was never touched from one that was trained and then frozen.
    if network.backbone.frozen and network.backbone.is_as_published():
        header["backbone_sha256"] = network.backbone.published_hash
        tensors = {
            name: each for name, each in tensors.items() if not name.startswith(_TIMM_WEIGHTS)
        }
    # Copies, since safetensors refuses tensors that share memory or are channels-last.
    tensors = {
        name: each.to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, each in tensors.items()
    }
    return save(tensors, {_METADATA_KEY: json.dumps(header)})


def load_checkpoint(path: str | Path, backbone_weights: str | Path | None = None) -> Network:
    """Rebuild a saved network, or a shipped one by name, on the CPU and in eval mode.

    If the checkpoint leaves out its backbone, that comes from ``backbone_weights`` or from timm.
    """
    path = find_checkpoint(path)
    header, tensors = read_checkpoint(path)
    recipe, expected_hash = parse_recipe(header["recipe"]), header.get("backbone_sha256")
    source: dict[str, Any] = {"backbone.pretrained": expected_hash is not None}
    if expected_hash is not None and backbone_weights is not None:
        source["backbone.weights"] = str(backbone_weights)
    with torch.random.fork_rng(devices=[]):
        network = create_model(recipe, overrides=source, class_names=header["class_names"])
    network.recipe = recipe
    if expected_hash is not None:
        if (network.backbone.published_hash or network.backbone.weights_hash()) != expected_hash:
            raise ValueError(
                f"{path} was trained on other weights than {backbone_weights or 'timm'} now gives "
                f"for {recipe.backbone.name}, so its masks would be wrong."
            )
        tensors |= network.backbone.model.state_dict(prefix=_TIMM_WEIGHTS)
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise ValueError(f"The weights in {path} do not fit its recipe. {error}") from None
    return network.eval()


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return a file's header and tensors."""
    try:
        with safe_open(path, framework="pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
    except SafetensorError as error:
        raise ValueError(f"{path} is cut off, or is no safetensors file ({error}).") from None
    if _METADATA_KEY not in metadata:
        raise ValueError(f"{path} holds no recipe, so it is not a cosodkit checkpoint.")
    header = json.loads(metadata[_METADATA_KEY])
    if header["format"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {header['format']}, and this cosodkit reads up to "
            f"{FORMAT_VERSION}. Upgrade cosodkit."
        )
    return header, tensors
