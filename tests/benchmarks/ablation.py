"""Train variants of the default model side by side, and score them on held-out classes.

Run ``python -m tests.benchmarks.ablation --data TRAINING_SET``. Every tenth class is held out.
The variants share their batches and the frozen backbone, which makes the comparison fair and cheap.
"""

import argparse
import copy
import json
import time
import tomllib
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from cosodkit_models import GroupDataset, Predictor, create_model, group_loader, load_recipe
from cosodkit_models.data.scenes import Scenes
from cosodkit_models.kinship import nearest_classes
from cosodkit_models.optimization import create_optimizer
from cosodkit_models.training import take_step
from tests.benchmarks.measure import DEVICE
from tests.benchmarks.reach import read_groups, scores, strangers_blanked

VARIANTS = Path(__file__).with_name("ablation.toml")
CLUTTER = "train.augmentation={collage=0.3, transplant=0.25, distractors=0.5, copies=0.15}"


def part(dataset, held_out):
    chosen = copy.copy(dataset)
    labels = [label for label in range(len(dataset.groups)) if (label % 10 == 0) == held_out]
    chosen.groups = [dataset.groups[label] for label in labels]
    chosen.class_names = [dataset.class_names[label] for label in labels]
    return chosen


def cluttered(dataset):
    """Return each picture in a seeded scene with objects of the other held-out classes."""
    scenes, random = Scenes(dataset, load_recipe("default", [CLUTTER])), np.random.default_rng(0)
    groups = []
    for label, group in enumerate(dataset.groups):
        views = [scenes(label, index, random) for index in range(len(group))]
        pictures = [Image.fromarray(view.picture.permute(1, 2, 0).numpy()) for view in views]
        groups.append([(p, v.owners[0] == label) for p, v in zip(pictures, views, strict=True)])
    return groups


def build(variants, overrides):
    """Return each variant's network; all hold the first one's backbone."""
    networks = {}
    for name, changes in variants.items():
        torch.manual_seed(0)
        networks[name] = create_model(load_recipe("default", overrides), overrides=changes)
        networks[name].backbone = next(iter(networks.values())).backbone
        networks[name].to(DEVICE)
    return networks


def train_together(networks, dataset, workers):
    first = next(iter(networks.values()))
    backbone, settings = first.backbone, first.recipe.train
    kin = nearest_classes(backbone, dataset) if settings.related else None
    optimizers = {name: create_optimizer(network) for name, network in networks.items()}
    wanted = sorted({level for network in networks.values() for level in network.graph.levels})
    start = time.monotonic()
    for step, batch in enumerate(group_loader(dataset, first.recipe, 0, workers, DEVICE, kin=kin)):
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=settings.precision == "bfloat16"):
            batch = batch._replace(levels=backbone(backbone.prepare(batch.images), wanted))
        rows = [take_step(networks[name], optimizers[name], batch, step) for name in networks]
        if step % 100 == 0:
            losses = " ".join(f"{row['loss']:.3f}" for row in rows)
            print(f"step {step}, {time.monotonic() - start:.0f} s: {losses}", flush=True)


def main(options):
    variants = tomllib.loads(options.variants.read_text())
    networks = build({name: variants[name] for name in options.only or variants}, options.set)
    dataset = GroupDataset(options.data)
    train_together(networks, part(dataset, held_out=False), options.workers)
    held_out = part(dataset, held_out=True)
    plain, scenes = read_groups(held_out), cluttered(held_out)
    sets = {folder.name: read_groups(GroupDataset(folder)) for folder in options.score}
    for name, network in networks.items():
        predictor = Predictor(network)
        row = {
            "held_out": scores(predictor, plain.values())["jaccard"],
            "cluttered": scores(predictor, scenes)["jaccard"],
            "strangers": strangers_blanked(predictor, plain),
        }
        row |= {key: scores(predictor, each.values())["jaccard"] for key, each in sets.items()}
        print(json.dumps({"variant": name} | row), flush=True)


def parser():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--score", type=Path, nargs="*", default=[], help="more sets to score")
    parser.add_argument("--variants", type=Path, default=VARIANTS)
    parser.add_argument("--only", nargs="*", help="names of variants")
    parser.add_argument("--set", action="append", default=[], help="KEY=VALUE for all variants")
    parser.add_argument("--workers", type=int)
    return parser


if __name__ == "__main__":
    main(parser().parse_args())
