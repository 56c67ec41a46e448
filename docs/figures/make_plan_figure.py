"""Draw where GWMatching sends points of a demo picture in two others, like DeepACG's Fig. 4."""

from pathlib import Path

import matplotlib.pyplot as plt
import torch

from cosodkit import GWMatching
from cosodkit_models import create_model
from cosodkit_models.data.reading import read_picture, to_tensor

PICTURES = Path(__file__).parents[2] / "cosodkit_models" / "demo_pictures"
TARGET = Path(__file__).parents[2] / "tests" / "models" / "cup_on_helmet.jpg"
SIDE, PATCH = 336, 14
ANCHORS = [(19, 19), (21, 17), (17, 20), (21, 21)]  # row and column of patches on the cup
LAYERS = {
    "alpha=1 (DeepACG)": GWMatching(),
    "alpha=0.5, semi_relaxed": GWMatching(alpha=0.5, semi_relaxed=True),
}


@torch.no_grad()
def main() -> None:
    paths = [TARGET, PICTURES / "coffee.jpg", PICTURES / "chelsea.jpg"]
    images = torch.stack([to_tensor(read_picture(p), (SIDE, SIDE)) for p in paths]) / 255
    backbone = create_model("default").backbone
    features, grid = backbone(backbone.prepare(images))["c5"], SIDE // PATCH
    figure, rows = plt.subplots(len(LAYERS), figsize=(9, 6.6), layout="constrained")
    for axes, (title, layer) in zip(rows, LAYERS.items(), strict=True):
        plan = layer.plans(features)[0].view(grid, grid, len(paths) - 1, grid * grid)
        axes.imshow(torch.cat(list(images), dim=2).permute(1, 2, 0))
        for number, (row, column) in enumerate(ANCHORS):
            for source, best in enumerate(plan[row, column].argmax(1).tolist(), start=1):
                start = (torch.tensor([column, row]) + 0.5) * PATCH
                end = (torch.tensor([source * grid + best % grid, best // grid]) + 0.5) * PATCH
                arrow = {"arrowstyle": "->", "color": f"C{[9, 2, 8, 6][number]}", "lw": 1.8}
                axes.annotate("", end.tolist(), start.tolist(), arrowprops=arrow)
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(Path(__file__).with_name("plans.jpg"), dpi=100)


if __name__ == "__main__":
    main()
