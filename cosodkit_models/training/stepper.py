"""One update of the weights, from the batches of every process."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn

from cosodkit_models.data.loader import Batch
from cosodkit_models.devices import autocast
from cosodkit_models.model.network import Network
from cosodkit_models.training.optimization import create_optimizer, set_learning_rates


class Stepper:
    """Holds a network with its optimiser, and trains it a step at a time."""

    def __init__(self, network: Network, accelerator: Accelerator) -> None:
        self.network, self.accelerator = network.to(accelerator.device), accelerator
        self.settings = network.recipe.train
        self.optimizer = create_optimizer(network)
        self.scaler = torch.amp.GradScaler(
            accelerator.device.type, enabled=self.settings.precision == "float16"
        )
        self._losses = accelerator.prepare_model(_Losses(network), device_placement=False)

    def __call__(self, batches: Sequence[Batch], step: int) -> dict[str, float]:
        """Take a step, counted from 0, on this process's batches. Return the row of the log."""
        set_learning_rates(self.optimizer, self.settings, step)
        self.optimizer.zero_grad()
        values = self._accumulate_gradients(batches, step)
        self.scaler.unscale_(self.optimizer)
        gradients = [each.grad for each in self.network.parameters() if each.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        # In float16 the scaler meets an overflow by skipping the step and scaling less.
        retries = self.scaler.is_enabled() and self.scaler.get_scale() > 1
        checked = values if retries else values | {"The gradient": norm.item()}
        for name, value in checked.items():
            if not math.isfinite(value):
                raise FloatingPointError(
                    f"{name} is {value} at step {step + 1}, so training has stopped. "
                    "Try a lower train.optimizer.lr."
                )
        if (most := self.settings.optimizer.clip_norm) is not None:
            nn.utils.clip_grads_with_norm_(self.network.parameters(), most, norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        rate = self.optimizer.param_groups[0]["lr"]
        return {"step": step + 1, "lr": rate, "loss": sum(values.values()), **values}

    def _accumulate_gradients(self, batches: Sequence[Batch], step: int) -> dict[str, float]:
        """Return each loss's mean over the batches of all processes."""
        accelerator, terms = self.accelerator, []
        for turn, batch in enumerate(batches):
            number = (step * len(batches) + turn) * accelerator.num_processes
            # So that dropout is the same in a resumed run, and in any number of processes.
            seed(accelerator.device, self.settings.seed, number + accelerator.process_index + 1)
            last = turn == len(batches) - 1
            with nullcontext() if last else accelerator.no_sync(self._losses):
                with autocast(accelerator.device, self.settings.precision):
                    losses = self._losses(*batch)
                stacked = torch.stack(list(losses.values())).float() / len(batches)
                self.scaler.scale(stacked.sum()).backward()
            terms.append(stacked.detach())
        means = accelerator.reduce(torch.stack(terms).sum(0), "mean").tolist()
        return dict(zip((f"losses.{name}" for name in losses), means, strict=True))

    def state_dict(self) -> dict[str, Any]:
        """Return all that the next step depends on, besides its number and its batches."""
        return {name: getattr(self, name).state_dict() for name in _STATEFUL}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up what :meth:`state_dict` gave."""
        for name in _STATEFUL:
            getattr(self, name).load_state_dict(state[name])


_STATEFUL = ("network", "optimizer", "scaler")


class _Losses(nn.Module):
    """Gradients are shared between processes only for what runs through ``forward``."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, *batch: Any) -> dict[str, Tensor]:
        return self.network.compute_losses(*batch)


def seed(device: torch.device, *key: int) -> None:
    """Seed only the generators that ``train`` gives back as it found them."""
    value = int(np.random.SeedSequence(key).generate_state(1)[0])
    torch.default_generator.manual_seed(value)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(value)
