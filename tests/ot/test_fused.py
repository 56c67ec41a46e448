"""The switch for the Triton kernels, and all that can be known of them without a GPU."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from cosodkit.ot import fused_sinkhorn, sinkhorn
from cosodkit.ot.fused import fused_scaler
from cosodkit.ot.kernels.tiling import choose_tiling
from tests.meta import ROOT, intercept_launches


@pytest.fixture
def triton():
    return pytest.importorskip("triton")


def test_the_kernels_pass_in_the_interpreter(triton):
    # Triton reads the variable as it is imported, so this takes a process of its own.
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not cuda", "tests/ot/test_kernels.py"]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout


def compile_kernels(triton, monkeypatch, *target):
    """Return the kernels of a forward and a backward pass, compiled for a GPU that is absent."""
    driver = SimpleNamespace(
        get_current_device=lambda: target,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: triton.backends.compiler.GPUTarget(*target),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    compiled = set()

    def compile_only(run, kernel, *args, **options):
        compiled.add(run(kernel, *args, **options | {"warmup": True}))

    intercept_launches(monkeypatch, compile_only)
    with fused_sinkhorn():
        for count, m, steps in [(20, 3724, 20), (30, 784, 1)]:
            cost = torch.empty(count, 196, m, device="meta", requires_grad=True)
            sinkhorn(cost, steps=steps).value.sum().backward()
    assert len(compiled) == len({kernel.name for kernel in compiled}) == 5
    return compiled


def test_every_kernel_compiles_for_sm_90_with_wide_loads(triton, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", None)
    for kernel in compile_kernels(triton, monkeypatch, "cuda", 90, 32):
        assert kernel.asm["cubin"]
        assert ".target sm_90" in kernel.asm["ptx"]
        assert "ld.global.v4" in kernel.asm["ptx"]
        assert ".maxnreg 128" in kernel.asm["ptx"]


def test_every_kernel_compiles_for_rocm(triton, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    for kernel in compile_kernels(triton, monkeypatch, "hip", "gfx942", 64):
        assert kernel.asm["hsaco"]


@pytest.mark.parametrize("size", [(30, 196, 784), (20, 196, 3724), (6, 784, 1568)])
def test_the_matching_layers_sizes_fill_an_h100_in_one_wave(size):
    tiling = choose_tiling(*size, itemsize=4, processors=132)
    assert 0.7 <= size[0] * tiling.parts * tiling.warps / (132 * 16) <= 1


def test_the_switch_is_off_by_default_and_nests(triton):
    assert fused_scaler() is None
    with pytest.raises(KeyError), fused_sinkhorn():
        with fused_sinkhorn(False):
            assert fused_scaler() is None
        assert fused_scaler() is not None
        raise KeyError
    assert fused_scaler() is None


def test_the_cpu_and_very_tall_problems_stay_eager(triton, monkeypatch):
    small, tall = torch.rand(3, 4), torch.rand(4097, 2)
    expected = sinkhorn(small), sinkhorn(tall, steps=2)
    with fused_sinkhorn():
        on_cpu = sinkhorn(small)
        intercept_launches(monkeypatch, lambda *args, **options: pytest.fail("a kernel ran"))
        assert_close((on_cpu, sinkhorn(tall, steps=2)), expected, rtol=0, atol=0)


def test_without_triton_only_opting_in_fails(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, "cosodkit.ot.kernels.solve", raising=False)
    with pytest.raises(ModuleNotFoundError, match=r"needs Triton.*eager solver"), fused_sinkhorn():
        pass
    with fused_sinkhorn(False):
        assert sinkhorn(torch.rand(3, 4)).plan.sum().item() == pytest.approx(1)
