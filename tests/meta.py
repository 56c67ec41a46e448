"""The ``meta`` device as a GPU: it holds no values, so every wait for one shows."""

import traceback
from pathlib import Path

import pytest
import torch

from cosodkit.testing.nested import flatten
from cosodkit.testing.properties.devices import _AsOnAGPU

ROOT = Path(__file__).parents[1]
PACKAGES = ROOT / "cosodkit", ROOT / "cosodkit_models"
# Each of these stalls a GPU to learn a size, or to check for failure, though meta lets it pass.
HIDDEN_READS = {"_linalg_eigh", "_linalg_svd", "_linalg_check_errors", "bincount", "histc"}


class Stalls(_AsOnAGPU):
    """Refuses to mix devices, and names in ``found`` each function that would wait for a GPU.

    ``present`` holds the tensors that are on the device already. Any other that no operation made
    was copied there, as by ``torch.tensor``. A value that is read comes back as 0.
    """

    def __init__(self, *present):
        super().__init__()
        self.found, self.known = set(), _storages(present)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, given = func.overloadpacket.__name__, flatten([args, kwargs])
        if name == "_local_scalar_dense" and args[0].is_meta:
            self.found.add(_caller())
            return torch.zeros((), dtype=args[0].dtype).item()
        result = super().__torch_dispatch__(func, types, args, kwargs)
        tensors = [*given, *flatten(result)]
        if touched := _storages(tensors):
            uploaded = not _storages(given) <= self.known
            crosses = any(each.is_cpu and (each.ndim or name == "_to_copy") for each in tensors)
            if uploaded or crosses or name in HIDDEN_READS or _is_masked(name, args):
                self.found.add(_caller())
            self.known |= touched
        return result


def _storages(tensors):
    return {each.untyped_storage() for each in flatten(tensors) if each.is_meta}


def _is_masked(name, args):
    return name.startswith("index_put") and any(i.dtype == torch.bool for i in flatten(args[1]))


def _caller():
    """Name the innermost function of the library that is running."""
    for frame, _ in traceback.walk_stack(None):
        file = Path(frame.f_code.co_filename)
        if any(map(file.is_relative_to, PACKAGES)) and "testing" not in file.parts:
            return f"{file.stem}.{frame.f_code.co_qualname.partition('.<locals>')[0]}"
    return "outside the library"


def intercept_launches(monkeypatch, launch):
    """Send every device to the fused path, and call ``launch(run, kernel, ...)`` for a launch."""
    triton = pytest.importorskip("triton")
    run = triton.JITFunction.run
    monkeypatch.setattr("cosodkit.ot.kernels.solve._reaches", lambda device: True)
    monkeypatch.setattr(triton.JITFunction, "run", lambda *args, **more: launch(run, *args, **more))
