"""A trained network in one safetensors file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from cosodkit_models.files import write_durably
from cosodkit_models.model.builder import build_network
from cosodkit_models.model.hub import COMMIT_PATTERN, SHA256_PATTERN, OtherWeightsError, Pin
from cosodkit_models.model.integrity import CHECKSUM_KEY, check_weights, checksum, damaged
from cosodkit_models.model.network import Network
from cosodkit_models.model.pretrained import find_checkpoint, list_models
from cosodkit_models.recipe.limits import check_nesting, too_deep
from cosodkit_models.recipe.loading import load_recipe
from cosodkit_models.recipe.schema import Recipe, RecipeError, explain, parse_recipe

FORMAT_VERSION = 1
# The only key, since safetensors writes several in a random order.
_METADATA_KEY = "cosodkit"
_TIMM_WEIGHTS = "backbone.model."
_COMPILED = "_orig_mod."


class _Header(BaseModel):
    """The keys of a header. The last three may be missing."""

    model_config = ConfigDict(strict=True)

    format: PositiveInt
    recipe: Recipe
    class_names: list[str | int]
    backbone_sha256: Annotated[str, Field(pattern=SHA256_PATTERN)] = ""
    backbone_revision: Annotated[str, Field(pattern=COMMIT_PATTERN)] = ""
    checksum: Annotated[str, Field(pattern=SHA256_PATTERN)] = ""


def save_checkpoint(network: nn.Module, path: str | Path) -> None:
    """Save the weights, the resolved recipe, the class names, the normalisation and a checksum.

    The network may be compiled or distributed. A backbone that is wholly frozen and came from a
    timm tag is left out, and its hash and its commit on the hub are kept.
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
        if network.backbone.revision is not None:
            header["backbone_revision"] = network.backbone.revision
        tensors = {
            name: each for name, each in tensors.items() if not name.startswith(_TIMM_WEIGHTS)
        }
    # Copies, since safetensors refuses tensors that share memory or are channels-last.
    tensors = {
        name: each.to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, each in tensors.items()
    }
    header[CHECKSUM_KEY] = checksum(header, tensors)
    return save(tensors, {_METADATA_KEY: json.dumps(header)})


def load_checkpoint(path: str | Path, backbone_weights: str | Path | None = None) -> Network:
    """Rebuild a saved network, or a shipped one by name, on the CPU and in eval mode.

    If the checkpoint leaves out its backbone, that comes from ``backbone_weights`` or from timm.
    A damaged file is a ``ValueError``.
    """
    path = find_checkpoint(path)
    header, tensors = read_checkpoint(path)
    recipe, expected_hash = parse_recipe(header["recipe"]), header.get("backbone_sha256")
    source: dict[str, Any] = {"backbone.pretrained": expected_hash is not None}
    if expected_hash is not None and backbone_weights is not None:
        source["backbone.weights"] = str(backbone_weights)
    pin = Pin(header.get("backbone_revision"), expected_hash)
    if expected_hash is not None and pin.revision is None:
        pin = Pin(_shipped_revision(recipe.backbone.name), expected_hash)
    try:
        with torch.random.fork_rng(devices=[]), naming_file(path):
            network = build_network(load_recipe(recipe, source), header["class_names"], pin)
        backbone = network.backbone
        if expected_hash and (backbone.published_hash or backbone.weights_hash()) != expected_hash:
            raise OtherWeightsError
    except OtherWeightsError as advice:
        raise ValueError(
            f"{path} was trained on other weights than {backbone_weights or 'timm'} now gives "
            f"for {recipe.backbone.name}, so its masks would be wrong. {advice}".rstrip()
        ) from None
    check_weights(path, header, tensors, network)
    network.recipe = recipe
    if expected_hash is not None:
        tensors |= backbone.model.state_dict(prefix=_TIMM_WEIGHTS)
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise ValueError(f"The weights in {path} do not fit its recipe. {error}") from None
    return network.eval()


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Return a file's header and tensors, once they match its checksum, if it has one."""
    try:
        with safe_open(path, framework="pt") as file:
            header, names = _parse_header(path, file.metadata() or {}), file.keys()
            tensors = {name: file.get_tensor(name) for name in names}
    except SafetensorError as error:
        raise ValueError(
            f"{path} is cut off or damaged, or is no safetensors file ({error})."
        ) from None
    if CHECKSUM_KEY in header and header[CHECKSUM_KEY] != checksum(header, tensors):
        raise damaged(path, "its contents do not match its checksum.")
    return header, tensors


@contextmanager
def naming_file(path: Path) -> Iterator[None]:
    """Put a checkpoint's path before any error in its recipe."""
    try:
        yield
    except RecipeError as error:
        raise RecipeError(f"{path}: {error}") from error.__cause__


def _parse_header(path: Path, metadata: dict[str, str]) -> dict[str, Any]:
    if _METADATA_KEY not in metadata:
        raise ValueError(f"{path} holds no recipe, so it is not a cosodkit checkpoint.")
    try:
        header = json.loads(metadata[_METADATA_KEY])
    except RecursionError:
        raise too_deep(f"The header of {path}") from None
    except ValueError as error:
        raise damaged(path, f"its header is not JSON ({error}).") from None
    if not isinstance(header, dict):
        raise damaged(path, "its header is not a JSON object.")
    for value in header.values():
        check_nesting(value, f"The header of {path}")
    if isinstance(header.get("format"), int) and header["format"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {header['format']}, and this cosodkit reads up to "
            f"{FORMAT_VERSION}. Upgrade cosodkit."
        )
    # The checksum vouches for any key that a later version adds. Without one, this may be its own.
    if CHECKSUM_KEY not in header and (unknown := header.keys() - _Header.model_fields.keys()):
        raise damaged(path, f"its header has the unknown key {min(unknown)!r}.")
    try:
        _Header.model_validate(header)
    except ValidationError as error:
        raise ValueError(f"The header of {path} is not valid.\n{explain(error)}") from None
    return header


def _shipped_revision(backbone: str) -> str | None:
    """Return the commit that a shipped model pins for a backbone, if one has that backbone."""
    for path in map(find_checkpoint, list_models()):
        with safe_open(path, framework="pt") as file:
            header = _parse_header(path, file.metadata())
        if header["recipe"]["backbone"]["name"] == backbone:
            return header.get("backbone_revision")
    return None
