"""The files of a training run: its models, its logs, and what it needs to carry on."""

import copy
import hashlib
import io
import json
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import torch
from filelock import FileLock, Timeout

from cosodkit.metrics import LOWER_IS_BETTER
from cosodkit_models.files import remove_partial_files, write_durably
from cosodkit_models.model.checkpoint import checkpoint_bytes, save_checkpoint
from cosodkit_models.model.network import Network
from cosodkit_models.outputs.csv_text import csv_bytes
from cosodkit_models.training.stepper import Stepper

Rows: TypeAlias = list[dict[str, float]]

MODEL, BEST, LAST = "model.safetensors", "best.safetensors", "last.safetensors"
_STATE, _LOG, _VALIDATION = "resume.pt", "log.csv", "validation.csv"


class RunFolder:
    """Writes a run's files, each whole or not at all. Make one with :func:`claim_folder`."""

    def __init__(
        self, folder: Path, identity: dict[str, str], state: dict[str, Any] | None
    ) -> None:
        self.folder, self._identity = folder, identity
        self.state = state
        """What an unfinished run left: the stepper's state, ``log`` and ``validation``."""
        self.log: Rows = json.loads(state["log"]) if state else []
        self.validation: Rows = json.loads(state["validation"]) if state else []

    def snapshot(self, stepper: Stepper) -> Callable[[], None]:
        """Copy the run as it stands, and return the function that saves that copy."""
        rows = {"log": json.dumps(self.log), "validation": json.dumps(self.validation)}
        state = copy.deepcopy(stepper.state_dict()) | rows | self._identity
        model = checkpoint_bytes(stepper.network)

        def save() -> None:
            # Through memory, since torch reports a full disk as a fault of its own.
            torch.save(state, buffer := io.BytesIO())
            write_durably(self.folder / _STATE, buffer.getvalue())
            write_durably(self.folder / LAST, model)
            self._write_rows(_LOG, self.log)

        return save

    def add_validation(self, row: dict[str, float], network: Network) -> None:
        """Record a validation, and keep the network if none has scored better."""
        measure = network.recipe.train.best_by
        sign = -1 if measure in LOWER_IS_BETTER else 1
        if all(sign * row[measure] > sign * earlier[measure] for earlier in self.validation):
            save_checkpoint(network, self.folder / BEST)
        self.validation.append(row)
        self._write_rows(_VALIDATION, self.validation)

    def finish(self, network: Network) -> None:
        """Save the model, and drop what only resuming needs or an overwritten run left."""
        self._write_rows(_LOG, self.log)
        save_checkpoint(network, self.folder / MODEL)
        for name in (*(() if self.validation else (BEST, _VALIDATION)), LAST, _STATE):
            (self.folder / name).unlink(missing_ok=True)

    def _write_rows(self, name: str, rows: Rows) -> None:
        lines = [rows[0], *(row.values() for row in rows)]
        write_durably(self.folder / name, csv_bytes(lines, "utf-8"))


@contextmanager
def claim_folder(
    folder: Path, description: Any, files: Iterable[Path], overwrite: bool
) -> Iterator[RunFolder]:
    """Hold a folder for the run that ``description``, any JSON value, tells from all others.

    A folder with another run's work is refused, unless told to ``overwrite`` it. Changed ``files``
    make another run only then, so that a damaged picture can be deleted and the run carried on.
    """
    facts = {"identity": description, "files": [[f.name, f.stat().st_size] for f in files]}
    identity = {
        name: hashlib.sha256(json.dumps(fact, sort_keys=True).encode()).hexdigest()
        for name, fact in facts.items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise FileExistsError(f"Another run is now training in {folder}.") from None
    with lock:
        remove_partial_files(folder)
        yield RunFolder(folder, identity, _unfinished_state(folder, identity, overwrite))


def _unfinished_state(
    folder: Path, identity: dict[str, str], overwrite: bool
) -> dict[str, Any] | None:
    if (path := folder / _STATE).exists():
        try:
            state = torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
            if overwrite:
                return None
            raise ValueError(f"{path} is damaged. Pass --overwrite to start again.") from None
        if all(
            state.get(name) == identity[name] for name in (identity if overwrite else ["identity"])
        ):
            return state
        if not overwrite:
            raise FileExistsError(
                f"{folder} holds an unfinished run of another recipe, other classes or another "
                "number of processes. Repeat that run's command to finish it, choose another "
                "folder, or pass --overwrite."
            )
    elif not overwrite and any((folder / name).exists() for name in (MODEL, BEST, LAST)):
        raise FileExistsError(
            f"{folder} holds a finished run. Choose another folder, or pass --overwrite."
        )
    return None
