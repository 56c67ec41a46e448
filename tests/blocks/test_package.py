import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import cosodkit
from cosodkit import IGP, create_module, list_modules, register_module, registry
from cosodkit.matmul import matmul
from cosodkit.tokens import Linear
from tests.compare import assert_same

IMPORT_EVERYTHING = """
import importlib, pathlib, sys
import einops, torch
before = {name.partition(".")[0] for name in sys.modules}
import cosodkit
for file in pathlib.Path("cosodkit").rglob("*.py"):
    if not {"testing", "kernels"} & set(file.parts):
        importlib.import_module(".".join(file.with_suffix("").parts).removesuffix(".__init__"))
cosodkit.GWMatching()(cosodkit.IGP(4)(torch.rand(2, 4, 3, 3)))
after = {name.partition(".")[0] for name in sys.modules}
print(*sorted(after - before - sys.stdlib_module_names))
"""


def test_cosodkit_imports_only_torch_and_einops():
    root = Path(cosodkit.__file__).parents[1]
    loaded = subprocess.check_output([sys.executable, "-c", IMPORT_EVERYTHING], cwd=root, text=True)
    assert loaded.split() == ["cosodkit"]


def test_blocks_are_created_and_listed_by_name():
    assert isinstance(create_module("igp", channels=4), IGP)
    assert list_modules("*_matching") == ["emd_matching", "gw_matching", "nonlocal_matching"]
    with pytest.raises(ValueError, match="Did you mean 'gw_matching'"):
        create_module("gw_maching")


def test_a_name_is_registered_once(monkeypatch):
    monkeypatch.setattr(registry, "_BLOCKS", dict(registry._BLOCKS))

    @register_module("mine")
    class Mine(nn.Identity):
        pass

    assert isinstance(create_module("mine"), Mine)
    with pytest.raises(ValueError, match=r"Mine as 'igp': cosodkit.*IGP has that name"):
        register_module("igp")(Mine)


@pytest.mark.parametrize("batch", [(), (1,), (2,)])
@pytest.mark.parametrize("layout", ["plain", "transposed", "sliced", "expanded"])
def test_large_float32_products_equal_torchs(batch, layout):
    def operand(rows, columns):
        base = (torch.randn(*batch, 520, 520) / 16).requires_grad_()
        views = {
            "plain": base[..., :rows, :columns].contiguous(),
            "transposed": base[..., :columns, :rows].contiguous().mT,
            "sliced": base[..., : 2 * rows : 2, :columns],
            "expanded": base[..., :1, :columns].expand(*batch, rows, columns) / 16,
        }
        return base, views[layout]

    (left_base, left), (right_base, right) = operand(200, 250), operand(250, 260)
    expected = (left.double() @ right.double()).float()
    assert_same(matmul(left, right).add_(0), expected, [left_base, right_base], tolerance=1e-5)


def test_large_linear_layers_equal_torchs_under_every_transform():
    layer, (x, tangent) = Linear(256, 256), torch.randn(2, 2, 196, 256)
    x.requires_grad_()
    expected = nn.functional.linear(x, layer.weight, layer.bias)
    assert_same(layer(x), expected, [x, *layer.parameters()], tolerance=1e-4)
    with torch.no_grad():
        assert_same(layer(x), expected, tolerance=1e-4)
        assert_same(torch.func.jvp(layer, (x,), (tangent,))[1], tangent @ layer.weight.T)
        with FlopCounterMode(display=False) as counter:
            layer(x)
    assert counter.get_total_flops() == 2 * x.numel() * 256
