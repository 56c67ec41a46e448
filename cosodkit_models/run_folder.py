"""The files of a training run: its model, its log, and what it needs to carry on."""

import csv
import hashlib
import json
from pathlib import Path

import torch
from torch.optim import Optimizer

from cosodkit_models.checkpoint import save_checkpoint
from cosodkit_models.data.dataset import GroupDataset
from cosodkit_models.files import replacing
from cosodkit_models.network import Network
from cosodkit_models.recipe.schema import Recipe


class RunFolder:
    """Refuses a folder that holds another run's work, unless told to ``overwrite`` it."""

    def __init__(
        self, folder: Path, recipe: Recipe, dataset: GroupDataset, overwrite: bool
    ) -> None:
        self.model_path = folder / "model.safetensors"
        self._state_path, self._log_path = folder / "resume.pt", folder / "log.csv"
        # Not the files, so that a damaged picture can be deleted and the run carried on.
        described = json.dumps([recipe.model_dump(), dataset.class_names], sort_keys=True)
        self._identity = hashlib.sha256(described.encode()).hexdigest()
        self.log: list[dict[str, float]] = []
        """A row for each step taken."""

        folder.mkdir(parents=True, exist_ok=True)
        self._state = None
        if self._state_path.exists():
            state = torch.load(self._state_path, map_location="cpu", weights_only=True)
            if state["identity"] == self._identity:
                self._state = state
            elif not overwrite:
                raise FileExistsError(
                    f"{folder} holds an unfinished run of another recipe or other classes. Repeat "
                    "that run's command to finish it, choose another folder, or pass --overwrite."
                )
        elif self.model_path.exists() and not overwrite:
            raise FileExistsError(
                f"{folder} holds a finished run. Choose another folder, or pass --overwrite."
            )

    def restore(self, network: Network, optimizer: Optimizer) -> None:
        """Take up an unfinished run, if there is one."""
        if self._state is not None:
            network.load_state_dict(self._state["network"])
            optimizer.load_state_dict(self._state["optimizer"])
            self.log, self._state = json.loads(self._state["log"]), None

    def save_progress(self, network: Network, optimizer: Optimizer) -> None:
        """Save what :meth:`restore` needs, and the log so far."""
        state = {
            "identity": self._identity,
            "network": network.state_dict(),
            "optimizer": optimizer.state_dict(),
            "log": json.dumps(self.log),
        }
        with replacing(self._state_path) as scratch, scratch.open("wb") as file:
            torch.save(state, file)
        self._write_log()

    def finish(self, network: Network) -> None:
        """Save the model, and drop what only resuming needs."""
        self._write_log()
        save_checkpoint(network, self.model_path)
        self._state_path.unlink(missing_ok=True)

    def _write_log(self) -> None:
        with (
            replacing(self._log_path) as scratch,
            scratch.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.DictWriter(file, list(self.log[0]))
            writer.writeheader()
            writer.writerows(self.log)
