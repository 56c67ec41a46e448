"""A backbone's published weights: which commit to load, from the hub or from its local cache."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import constants
from safetensors import SafetensorError
from torch import nn

from cosodkit_models.files import file_digest
from cosodkit_models.model.integrity import weights_hash
from cosodkit_models.model.timm_options import hub_repository
from cosodkit_models.recipe.schema import RecipeError

COMMIT_PATTERN, SHA256_PATTERN = "^[0-9a-f]{40}$", "^[0-9a-f]{64}$"
_MAIN = "main"
_WEIGHTS_SUFFIXES = (".safetensors", ".bin", ".pth", ".pt", ".npz")


class Pin(NamedTuple):
    """The commit to try first, and the ``weights_hash`` that the weights must have, if known."""

    revision: str | None = None
    sha256: str | None = None


class OtherWeightsError(ValueError):
    """The weights that could be had are not the pinned ones."""


def load_published(
    name: str, create: Callable[..., nn.Module], pin: Pin
) -> tuple[nn.Module, str | None]:
    """Return a network with timm's weights, and their commit if they came from the hub.

    Cached commits are tried first, so that they need no network; then the pinned one; then the
    main branch, which is all that some mirrors have. ``create`` takes timm's options.
    """
    repository = _Repository(name)
    cached = sorted(repository.cached_revisions(), key=lambda each: each != pin.revision)
    failure, differs = None, False
    for revision in filter(None, dict.fromkeys([*cached, pin.revision, _MAIN])):
        try:
            model = create(**repository.options(revision))
        except RecipeError:
            raise
        except Exception as error:  # the hub's HTTP client, and so its errors, vary by version
            repository.refuse_damaged(revision, error)
            failure = error
            hub_answered = getattr(error.__cause__ or error, "response", None) is not None
            if revision in cached or hub_answered:
                continue
            raise OSError(repository.no_download_message(pin, error)) from error
        if pin.sha256 is not None and weights_hash(model) == pin.sha256:
            return model, repository.commit(revision)
        repository.refuse_damaged(revision)
        if pin.sha256 is None:
            return model, repository.commit(revision)
        differs |= revision not in cached
    if failure is not None and not differs:
        raise OSError(repository.no_download_message(pin, failure)) from failure
    raise OtherWeightsError(repository.other_weights_advice(pin))


class _Repository:
    """A network's place on the hub and in its cache. Its ``id`` is None if timm uses a plain URL.

    The cache's layout: https://huggingface.co/docs/huggingface_hub/guides/manage-cache
    """

    def __init__(self, name: str) -> None:
        self.name, self.id = name, hub_repository(name)
        self.folder = Path(constants.HF_HUB_CACHE, f"models--{self.id}".replace("/", "--"))

    def options(self, revision: str) -> dict[str, Any]:
        if self.id is None or revision == _MAIN:
            return {"pretrained": True}
        overlay = {"hf_hub_id": f"{self.id}@{revision}"}
        return {"pretrained": True, "pretrained_cfg_overlay": overlay}

    def commit(self, revision: str) -> str | None:
        """Return the commit that a revision stood for when it was last fetched."""
        if (branch := self.folder / "refs" / revision).is_file():
            revision = branch.read_text(errors="replace").strip()
        return revision if re.fullmatch(COMMIT_PATTERN, revision) else None

    def cached_revisions(self) -> list[str]:
        """Return the commits whose weights are cached, the main branch's first."""
        snapshots = sorted(path.name for path in self.folder.glob("snapshots/*"))
        revisions = dict.fromkeys([self.commit(_MAIN), *snapshots])
        return [each for each in revisions if each and self._files(each)]

    def refuse_damaged(self, revision: str, error: Exception | None = None) -> None:
        """Raise if a revision's cached weights are not what the hub holds."""
        for path in self._files(revision):
            # The cache links each large file to a blob that is named by its SHA-256.
            blob = path.readlink().name if path.is_symlink() else ""
            if isinstance(error, SafetensorError) or (
                re.fullmatch(SHA256_PATTERN, blob) and file_digest(path).hex() != blob
            ):
                raise OSError(
                    f"The cached weights of {self.name} are cut off or damaged. Delete the folder "
                    f"{self.folder}, and they will be downloaded again."
                ) from error

    def no_download_message(self, pin: Pin, error: Exception) -> str:
        reason = re.split(r"\n|\. ", str(error))[0][:200]
        return (
            f"The weights of {self.name} are not cached and could not be downloaded "
            f"({type(error).__name__}: {reason}). Try again, or fetch {self._address(pin)} "
            "elsewhere, and point at that file: --backbone-weights FILE to predict, "
            "--set backbone.weights=FILE to train, or backbone_weights=FILE in Python."
        )

    def other_weights_advice(self, pin: Pin) -> str:
        wanted = self._address(pin) if pin.revision else "the file that it was trained on"
        advice = f"Give {wanted} as --backbone-weights FILE, or backbone_weights=FILE in Python."
        if self.folder.is_dir():
            advice += f" If the cached copy may be damaged, delete the folder {self.folder}."
        return advice

    def _address(self, pin: Pin) -> str:
        source = self.id or f"timm/{self.name}"
        return f"https://huggingface.co/{source}/resolve/{pin.revision or _MAIN}/model.safetensors"

    def _files(self, revision: str) -> list[Path]:
        commit = self.commit(revision)
        paths = (self.folder / "snapshots" / commit).glob("*") if commit else ()
        return [path for path in paths if path.suffix in _WEIGHTS_SUFFIXES and path.is_file()]
