"""The files of a training run: its models, its logs, and what it needs to carry on."""

import copy
import hashlib
import io
import json
import logging
import pickle
import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias

import torch

from cosodkit.metrics import LOWER_IS_BETTER
from cosodkit_models.data.dataset import GroupDataset
from cosodkit_models.files import json_bytes, locked, printable
from cosodkit_models.model.checkpoint import checkpoint_bytes
from cosodkit_models.model.network import Network
from cosodkit_models.outputs.csv_text import csv_bytes
from cosodkit_models.outputs.guard import Outputs
from cosodkit_models.problems import raise_problems
from cosodkit_models.recipe.schema import Recipe
from cosodkit_models.training.stepper import Stepper

Rows: TypeAlias = list[dict[str, float]]

MODEL, BEST, LAST = "model.safetensors", "best.safetensors", "last.safetensors"
_STATE, _LOG, _VALIDATION, _ABOUT = "resume.pt", "log.csv", "validation.csv", "run.json"
_SPARE_NAMES = 8


class RunFolder:
    """Reads and writes a run's files, each whole or not at all. See :func:`claim_folder`.

    A folder with another run's work is refused, unless told to ``overwrite`` it. So is this run's
    own, if its data has changed and that is not accepted.
    """

    def __init__(
        self,
        folder: Path,
        recipe: Recipe,
        dataset: GroupDataset,
        init: str | Path | None,
        overwrite: bool,
        accept_changed_data: bool,
    ) -> None:
        self.folder, self._outputs = folder, Outputs("train", overwrite)
        self._identity = _hash([recipe.model_dump(), dataset.class_names, init and str(init)])
        self._files = dataset.file_digests()
        self._diverted: set[Path] = set()
        state = self._unfinished_state()
        changes = _changes(json.loads(state["data"]), self._files) if state else []
        if changes and not accept_changed_data:
            if not overwrite:
                advice = (
                    f"The data has changed since the run in {folder} was stopped. Put it back, "
                    "pass --accept-changed-data to carry on with it, or --overwrite to start again."
                )
                raise_problems([advice, *changes])
            state, changes = None, []
        names = MODEL, BEST, LAST, _STATE, _LOG, _VALIDATION, _ABOUT
        self._outputs.check([folder / name for name in names])

        self.state = state
        """What an unfinished run left: the stepper's state, ``log`` and ``validation``."""
        self.log: Rows
        self.validation: Rows
        self.log, self.validation, self._history = (
            json.loads((state or {}).get(key, "[]")) for key in ("log", "validation", "history")
        )
        self._history += [{"after_step": len(self.log), "changes": changes}] if changes else []
        self._about: dict[str, Any] = {
            "cosodkit": version("cosodkit"),
            "init": init and str(init),
            "data": [
                {"images": str(images.absolute()), "masks": str(masks.absolute())}
                for images, masks in dataset.folders
            ],
            "groups": len(dataset.groups),
            "images": sum(map(len, dataset.groups)),
            "held_out": dataset.split(recipe.train.held_out)[1].class_names,
            "data_sha256": _hash(self._files),
            "data_changes": self._history,
            "model_sha256": None,
        }

    def snapshot(self, stepper: Stepper) -> Callable[[], None]:
        """Copy the run as it stands, and return the function that saves that copy."""
        lists = {"log": self.log, "validation": self.validation, "history": self._history}
        state = copy.deepcopy(stepper.state_dict()) | {"identity": self._identity}
        state |= {key: json.dumps(value) for key, value in (lists | {"data": self._files}).items()}
        model = checkpoint_bytes(stepper.network)

        def save() -> None:
            # Through memory, since torch reports a full disk as a fault of its own.
            torch.save(state, buffer := io.BytesIO())
            try:
                self._outputs.write(self.folder / _STATE, buffer.getvalue())
            except PermissionError as error:  # held open on Windows; the next save may succeed
                _warn(f"The run's state was not saved this time: {error}")
            self._write(LAST, model)
            self._write_logs()

        return save

    def add_validation(self, row: dict[str, float], network: Network) -> None:
        """Record a validation, and keep the network if none has scored better."""
        measure = network.recipe.train.best_by
        sign = -1 if measure in LOWER_IS_BETTER else 1
        if all(sign * row[measure] > sign * earlier[measure] for earlier in self.validation):
            self._write(BEST, checkpoint_bytes(network))
        self.validation.append(row)
        self._write(_VALIDATION, _table(self.validation))

    def finish(self, network: Network) -> Path:
        """Save the model, and drop what only resuming needs or an overwritten run left."""
        model = checkpoint_bytes(network)
        self._about["model_sha256"] = hashlib.sha256(model).hexdigest()
        self._write_logs()
        path = self._write(MODEL, model)
        for name in (*(() if self.validation else (BEST, _VALIDATION)), LAST, _STATE):
            self._remove(self._places(name))
        return path

    def _write_logs(self) -> None:
        self._write(_LOG, _table(self.log))
        self._write(_ABOUT, json_bytes(self._about))

    def _write(self, name: str, content: bytes) -> Path:
        """Write a file, under a numbered name if it was edited or is held open: a run goes on."""
        *places, last = self._places(name)
        for at, path in enumerate(places):
            try:
                self._outputs.write(path, content)
            except (FileExistsError, PermissionError):
                continue
            if at and path not in self._diverted:
                self._diverted.add(path)
                _warn(f"{places[0]} was edited or is in use, so the run writes {path.name}.")
            self._remove([*places[at + 1 :], last])
            return path
        self._outputs.write(last, content)
        return last

    def _remove(self, paths: list[Path]) -> None:
        with suppress(PermissionError):
            self._outputs.remove(paths)

    def _places(self, name: str) -> list[Path]:
        path = self.folder / name
        return [path, *(path.with_stem(f"{path.stem}-{n + 2}") for n in range(_SPARE_NAMES))]

    def _unfinished_state(self) -> dict[str, Any] | None:
        folder, overwrite = self.folder, self._outputs.overwrite
        if not (folder / _STATE).exists():
            if not overwrite and any((folder / name).exists() for name in (MODEL, BEST, LAST)):
                raise FileExistsError(
                    f"{folder} holds a finished run. Choose another folder, or pass --overwrite."
                )
            return None
        state = _read_state(folder / _STATE)
        if state and "data" in state and state.get("identity") == self._identity:
            return state
        if overwrite:
            return None
        if state is None:
            raise ValueError(f"{folder / _STATE} is damaged. Pass --overwrite to start again.")
        raise FileExistsError(
            f"{folder} holds an unfinished run of another recipe, other classes, another number of "
            "processes or an earlier cosodkit. Repeat that run's command to finish it, choose "
            "another folder, or pass --overwrite."
        )


def claim_folder(folder: Path) -> AbstractContextManager[None]:
    """Return a context that keeps other runs out of a folder."""
    return locked(folder / ".lock", f"Another run is now training in {folder}.")


def _read_state(path: Path) -> dict[str, Any] | None:
    """Return a saved state, or ``None`` if it is damaged. torch does not check its checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                return None
        return torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, zipfile.BadZipFile, pickle.UnpicklingError):
        return None


def _changes(before: dict[str, str], files: dict[str, str]) -> list[str]:
    """List how the files' digests differ from those that were saved."""
    changes = dict.fromkeys(before.keys() - files.keys(), "removed")
    changes |= dict.fromkeys(files.keys() - before.keys(), "added")
    changes |= {name: "changed" for name in files if before.get(name, files[name]) != files[name]}
    return [f"{name} was {change}." for name, change in sorted(changes.items())]


def _table(rows: Rows) -> bytes:
    return csv_bytes([rows[0], *(row.values() for row in rows)], "utf-8")


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _warn(text: str) -> None:
    logging.getLogger("cosodkit").warning("%s", printable(text))
