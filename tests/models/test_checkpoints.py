"""A damaged checkpoint is refused by name, and a sound one never is."""

import json
import math

import pytest
import torch
from safetensors.torch import load, save_file
from torch import Tensor, nn

from cosodkit import register_module, registry
from cosodkit_models import create_model, describe, load_checkpoint, load_recipe, save_checkpoint
from cosodkit_models.model.checkpoint import checkpoint_bytes, read_checkpoint
from cosodkit_models.model.integrity import checksum
from cosodkit_models.training.fine_tuning import start_from
from tests.pictures import TINY

SMALL = TINY | {"train.image_size": 48}
LAST = "steps.tokens.project.weight"
"""The tensor that the ``default`` recipe's files end in."""


@pytest.fixture(scope="module")
def sound():
    torch.manual_seed(0)
    return checkpoint_bytes(create_model("default", overrides=SMALL, class_names=["a", "é"]))


@pytest.fixture
def path(sound, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(sound)
    return tmp_path / "model.safetensors"


def without_checksum(path):
    """Return a checkpoint's header as version 0.1.0 wrote it, and copies of its tensors."""
    header, _ = read_checkpoint(path)
    del header["checksum"]
    return header, {name: each.clone() for name, each in load(path.read_bytes()).items()}


def write(path, header, tensors):
    text = header if isinstance(header, str) else json.dumps(header)
    save_file(tensors, path, {"cosodkit": text})


def zero_tail(path, count):
    path.write_bytes(path.read_bytes()[:-count] + bytes(count))


def assert_refused(path, message):
    """By loading, by ``show`` and by ``--init``."""
    recipe = load_recipe("default", SMALL)
    for use in (load_checkpoint, describe, lambda path: start_from(path, recipe, [])):
        with pytest.raises(ValueError, match=message) as caught:
            use(path)
        assert str(path) in str(caught.value)


def test_saving_what_was_loaded_gives_the_same_bytes(path, sound):
    assert checkpoint_bytes(load_checkpoint(path)) == sound


def test_the_checksum_keeps_its_definition():
    tensors = {"b": torch.tensor([1.0, -2.0]), "a": torch.tensor(3)}
    found = checksum({"format": 1, "class_names": ["é"], "checksum": "ignored"}, tensors)
    assert found == "3183e037a9ae19e43b2d19877f98f92abb2229a18e3ab7b8c30e1e036b8ec365"


@pytest.mark.parametrize("count", [1, 2**20])
def test_a_zeroed_tail_fails_the_checksum(count, path):
    zero_tail(path, count)
    assert_refused(path, "do not match its checksum")


def test_no_flipped_bit_goes_unnoticed(tmp_path):
    steps = {"mask": {"block": "mask_head", "inputs": ["c5"]}}
    recipe = {"output": "mask", "backbone": {"name": "test_resnet"}, "steps": steps}
    header = {"format": 1, "recipe": recipe, "class_names": ["a"]}
    tensors = {"one": torch.ones(1, 2), "two": torch.tensor(2)}
    path = tmp_path / "model.safetensors"
    write(path, header | {"checksum": checksum(header, tensors)}, tensors)
    read_checkpoint(path)
    sound = path.read_bytes()
    for at in range(len(sound)):
        for bit in range(8) if at < sound.index(b'"checksum') + 12 and sound[at] != 32 else [0]:
            path.write_bytes(sound[:at] + bytes([sound[at] ^ 1 << bit]) + sound[at + 1 :])
            with pytest.raises(ValueError, match=r"model\.safetensors"):
                read_checkpoint(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header: json.dumps(header)[:-1], "not JSON"),
        (lambda header: [header], "not a JSON object"),
        (lambda header: "[" * 2000 + "]" * 2000, "nested too deeply|not a JSON object"),
        (lambda header: f'{{"recipe": {"[" * 2000}{"]" * 2000}}}', "under 500 levels"),
        (lambda header: f'{{"class_names": {"[" * 600}{"]" * 600}}}', "under 500 levels"),
        (lambda header: {}, "format: Field required"),
        (lambda header: {"format": 1, "class_names": []}, "recipe: Field required"),
        (lambda header: header | {"format": "1"}, "format: Input should be a valid integer"),
        (lambda header: header | {"format": 0}, "format: Input should be greater"),
        (lambda header: header | {"class_names": "ab"}, "class_names: Input should be a valid"),
        (lambda header: header | {"recipe": "default"}, "recipe: Input should be"),
        (lambda header: header | {"backbone_sha256": 5}, "backbone_sha256: Input should be"),
        (lambda header: header | {"backbone_revision": "../x"}, "backbone_revision: String"),
        (lambda header: header | {"checksum": None}, "checksum: Input should be"),
        (lambda header: header | {"checksul": "0" * 64}, "unknown key 'checksul'"),
    ],
)
def test_a_damaged_header_is_named(change, message, path):
    header, tensors = without_checksum(path)
    write(path, change(header), tensors)
    assert_refused(path, message)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_size": 22400}, "less than or equal to 8192"),
        ({"outpuu": "mask"}, "Did you mean 'output'"),
        ({"output": "masj"}, "Did you mean 'mask'"),
        ({"backbone": {"name": "test_resneu"}}, "Did you mean 'test_resnet'"),
        ({"steps": {"mask": {"block": "mask_head", "inputs": [["c5"]]}}, "losses": {}}, "mask: "),
    ],
)
def test_a_bad_recipe_is_named(change, message, path):
    header, tensors = without_checksum(path)
    write(path, header | {"recipe": header["recipe"] | change}, tensors)
    assert_refused(path, message)


def test_a_later_version_may_add_keys(path):
    header, tensors = without_checksum(path)
    header["author"] = "someone"
    write(path, header | {"checksum": checksum(header, tensors)}, tensors)
    load_checkpoint(path)


@pytest.mark.parametrize("count", [1028, 2**20])
def test_without_a_checksum_a_zeroed_tail_is_refused(count, path):
    write(path, *without_checksum(path))
    zero_tail(path, count)
    assert_refused(path, "bytes of zeros where weights should be")


@pytest.mark.parametrize(
    ("name", "value"),
    [(LAST, math.nan), (LAST, -math.inf), ("backbone.mean", math.nan), ("backbone.std", 0)],
)
def test_without_a_checksum_impossible_values_are_refused(name, value, path):
    header, tensors = without_checksum(path)
    tensors[name][0, 0] = value
    write(path, header, tensors)
    assert_refused(path, f"damaged.*{name}")


@pytest.mark.parametrize("first_row", [0, 100])
def test_without_a_checksum_zeros_that_pruning_could_leave_are_only_a_warning(first_row, path):
    header, tensors = without_checksum(path)
    tensors[LAST][first_row:] = 0
    write(path, header, tensors)
    with pytest.warns(UserWarning, match="unless it was pruned"):
        load_checkpoint(path)


@pytest.mark.filterwarnings("error:.*is damaged")
def test_a_block_may_start_at_zero_or_infinity(monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "_BLOCKS", dict(registry._BLOCKS))

    @register_module("mine")
    class Mine(nn.Module):
        def __init__(self):
            super().__init__()
            self.bias = nn.Parameter(torch.tensor([0.0, -math.inf]))
            self.weight = nn.Parameter(torch.zeros(100, 100))
            self.register_buffer("yet_unseen", torch.ones(5000))

        def forward(self, features: Tensor) -> Tensor:
            return features

    steps = {"steps.zz": {"block": "mine", "inputs": ["c5"]}, "steps.matched": "zz"}
    model = create_model("deepacg", overrides=TINY | steps, class_names=range(3))
    model.steps.zz.yet_unseen.zero_()
    model.steps.zz.weight.data[0, :7] = 1
    model.backbone.model.bn1.running_var[0] = math.inf
    save_checkpoint(model, path := tmp_path / "model.safetensors")
    write(path, *without_checksum(path))
    assert load_checkpoint(path).class_names == [0, 1, 2]


def test_with_a_checksum_any_weights_open_as_they_were_saved(path):
    model = load_checkpoint(path).requires_grad_(False)
    for weight in model.steps.parameters():
        weight.flatten()[1:] = 0
    model.get_parameter(LAST)[0, 0] = math.inf
    save_checkpoint(model, path)
    torch.testing.assert_close(load_checkpoint(path).state_dict(), model.state_dict())
