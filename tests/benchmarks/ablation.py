"""Train variants of a recipe from one feature cache, and score them on its held-out classes.

Run ``python -m tests.benchmarks.ablation --data TRAINING_SET --out DIR``. It carries on where it
stopped, and ends with a table. ``--variants`` names a TOML file with a table of overrides for each
variant, and optionally ``base``, the recipe, and ``common``, the overrides of all.
"""

import argparse
import hashlib
import json
import tomllib
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

from cosodkit_models import GroupDataset, Predictor, load_checkpoint, load_recipe, train
from cosodkit_models.data.scenes import Scenes
from cosodkit_models.model.backbone import Backbone
from tests.benchmarks.measure import DEVICE, median_seconds, peak_bytes
from tests.benchmarks.reach import read_groups, scores, strangers_blanked

VARIANTS = Path(__file__).with_name("ablation.toml")
TIMED_GROUP = 12


def remembering(folder):
    """Return a ``Backbone.forward`` that sees each scored picture once, for all the variants."""
    forward = Backbone.forward
    folder.mkdir(parents=True, exist_ok=True)

    def levels_of(backbone, image, wanted):
        digest = hashlib.sha256(image.cpu().numpy().tobytes())
        digest.update(repr([backbone.published_hash, backbone.levels, wanted]).encode())
        if not (path := folder / digest.hexdigest()).exists():
            levels = forward(backbone, image, wanted)
            torch.save({name: each.half() for name, each in levels.items()}, path)
        return torch.load(path, image.device)

    def remembered(backbone, prepared, wanted):
        if not torch.is_inference_mode_enabled():  # only Predictor sets it
            return forward(backbone, prepared, wanted)
        parts = [levels_of(backbone, image, wanted) for image in prepared.split(1)]
        return {name: torch.cat([part[name].float() for part in parts]) for name in wanted}

    return remembered


def cluttered(dataset):
    """Return each picture in a seeded scene with objects of the set's other classes."""
    scenes = Scenes(dataset, load_recipe("default", {"train.image_size": 336}))
    groups, random = [], np.random.default_rng(0)
    for label, group in enumerate(dataset.groups):
        views = [scenes(label, index, random) for index in range(len(group))]
        pictures = [Image.fromarray(view.picture.permute(1, 2, 0).numpy()) for view in views]
        groups.append([(p, v.owners[0] == label) for p, v in zip(pictures, views, strict=True)])
    return groups


def score(model, held_out, others):
    predictor, plain = Predictor(model), read_groups(held_out)
    row = {
        "Held out": scores(predictor, plain.values())["jaccard"],
        "In clutter": scores(predictor, cluttered(held_out))["jaccard"],
        "Strangers blanked": strangers_blanked(predictor, plain),
    }
    for folder in others:
        row[folder.name] = scores(predictor, read_groups(GroupDataset(folder)).values())["jaccard"]
    return row


@torch.no_grad()
def cost(model):
    """Return the time and memory of all but the backbone."""
    network = load_checkpoint(model).to(DEVICE)
    images = torch.rand(TIMED_GROUP, 3, *network.backbone.input_size, device=DEVICE)
    levels = network.backbone(network.backbone.prepare(images), network.graph.levels)

    def head():
        network.run(network.graph.inference_steps, images, None, levels)

    milliseconds = 1e3 * median_seconds([head], 1)[0] / TIMED_GROUP
    return {
        "ms a picture": f"{milliseconds:.1f}",
        "MB": f"{peak_bytes(head) / 1e6:.0f}",
        "Weights": f"{sum(each.numel() for each in network.steps.parameters()) / 1e6:.2f} M",
    }


def main(options):
    variants = tomllib.loads(options.variants.read_text())
    base = options.variants.with_name(variants.pop("base")) if "base" in variants else "default"
    base = load_recipe(load_recipe(base, variants.pop("common", {})), options.set)
    dataset, cache, rows = GroupDataset(options.data), options.cache or options.out / "cache", {}
    with patch.object(Backbone, "forward", remembering(cache / "scored")):
        for name in options.only or variants:
            model, saved = (options.out / name / end for end in ("model.safetensors", "row.json"))
            if not model.exists():
                train(base, dataset, model.parent, variants[name], cache=cache)
            if not saved.exists():
                row = score(model, dataset.split(base.train.held_out)[1], options.score)
                saved.write_text(json.dumps(row))
            rows[name] = {key: f"{each:.3f}" for key, each in json.loads(saved.read_text()).items()}
            print(name, rows[name], flush=True)
    for name, row in rows.items() if options.costs else ():
        row |= cost(options.out / name / "model.safetensors")
    columns = ["Variant", *next(iter(rows.values()))]
    lines = [
        columns,
        ["---"] * len(columns),
        *([name, *row.values()] for name, row in rows.items()),
    ]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cache", type=Path, help="OUT/cache by default")
    parser.add_argument("--score", type=Path, nargs="*", default=[], help="more sets to score")
    parser.add_argument("--variants", type=Path, default=VARIANTS)
    parser.add_argument("--only", nargs="*", help="names of variants")
    parser.add_argument("--set", action="append", default=[], help="KEY=VALUE for all variants")
    parser.add_argument("--no-costs", dest="costs", action="store_false", help="time nothing")
    main(parser.parse_args())
