"""Checkpoints of each released format still open, and give the logits that they gave then.

``released/format<N>.json`` holds, for some recipes, the header and the tensors' shapes that the
release saved, and its logits on the seeded weights and pictures made here.
"""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from cosodkit_models import load_checkpoint

RECORDS = {
    f"{path.stem}-{name}": record
    for path in sorted(Path(__file__).with_name("released").glob("*.json"))
    for name, record in json.loads(path.read_text()).items()
}


def seeded(name, shape):
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(size=shape)
    if len(shape) > 1 and not name.endswith(("backbone.std", "pictures")):
        values = (values - 0.5) * 3.5 / np.sqrt(np.prod(shape[1:]))
    elif not name.endswith(("bias", "mean", "pictures")):
        values = values + 0.5
    return torch.tensor(values, dtype=torch.float32)


def logits(record, path):
    tensors = {name: seeded(name, shape) for name, shape in record["shapes"].items()}
    save_file(tensors, path, {"cosodkit": json.dumps(record["header"])})
    with torch.no_grad():
        found = load_checkpoint(path)(seeded("pictures", (3, 3, 48, 48)), [2, 1])
    return found[..., 8::16, 8::16].flatten().tolist()


@pytest.mark.parametrize("name", RECORDS)
def test_a_released_checkpoint_gives_the_same_logits(name, tmp_path):
    expected = np.array(RECORDS[name]["logits"])
    found = logits(RECORDS[name], tmp_path / "model.safetensors")
    assert np.abs(found - expected).max() < 0.01 * expected.std()
