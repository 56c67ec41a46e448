"""Run by check.sh, in the folder where an installed ``cosodkit demo`` has just run."""

import sys
from pathlib import Path

import torch

import cosodkit
import cosodkit_models
from cosodkit_models import create_model, list_models, list_recipes

CHECKOUT = Path(__file__).parents[2]


def stems(folder, pattern):
    return sorted(path.stem for path in folder.glob(pattern))


for package in (cosodkit, cosodkit_models):
    folder = Path(package.__file__).parent
    assert folder.is_relative_to(sys.prefix), f"{folder} is not the installed copy"
    assert (folder / "py.typed").is_file(), f"{folder} lacks py.typed"

assert list_recipes() == stems(CHECKOUT / "recipes", "*.toml")
assert list_models() == stems(CHECKOUT / "cosodkit_models/weights", "*.safetensors")
pictures = stems(CHECKOUT / "cosodkit_models/demo_pictures", "*.jpg")
assert stems(Path("cosodkit-demo/masks"), "*.png") == pictures
assert Path("cosodkit-demo/sheet.png").is_file()

with torch.no_grad():
    logits = create_model("deepacg")(torch.rand(2, 3, 40, 60))
assert logits.shape == (2, 1, 40, 60)
assert logits.isfinite().all()
print(f"The installed package works, with {len(list_recipes())} recipes and {list_models()}.")
