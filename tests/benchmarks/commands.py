"""Every command as a whole process, start-up included. Linux only."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from cosodkit_models import Predictor
from tests.benchmarks.measure import DEVICE, ON_GPU, median_seconds
from tests.benchmarks.photos import load_photos, make_data

SIZES = (1, 4), (8, 25)
MOST_HELP_SECONDS, MOST_IMPORT_SECONDS, MOST_OVER_NETWORK = 0.5, 0.1, 1.15
IMPORT = (
    "import time, torch; t = time.perf_counter(); import cosodkit; print(time.perf_counter() - t)"
)
# A child's peak memory starts from its parent's, so a small process stands between.
LAUNCH = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=sys.stderr).pid, 0)
print(usage.ru_maxrss * 1024)
sys.exit(status > 0)
"""


def command(*words, folder=None):
    """Return the seconds and the peak resident bytes of a command."""
    line = [sys.executable, "-S", "-c", LAUNCH, sys.executable, "-m", "cosodkit_models", *words]
    paths = {"PYTHONPATH": str(Path(__file__).parents[2])}
    start = time.perf_counter()
    done = subprocess.run(line, cwd=folder, env=os.environ | paths, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return time.perf_counter() - start, int(done.stdout)


def lines(count):
    """Return commands for a data folder, each of which may read what those before it wrote."""
    steps = ["--set", f"train.steps={max(count // 20, 1)}", "--set", "train.cached_views=0"]
    return [
        ["predict", "images", "--out", "found"],
        ["review", "images", "found", "--out", "review"],
        ["export", "images", "found", "--coco", "coco.json", "--corrections", "masks"],
        ["import-coco", "coco.json", "images", "--out", "imported"],
        ["evaluate", "found", "masks"],
        ["compare", "--method", "ours=.", "--masks", "found=masks", "--out", "report"],
        ["train", "finetune", "--init", "default", "--data", ".", "--out", "run", *steps],
    ]


@torch.inference_mode()
def bare_network(count, sheet):
    """Return the seconds that the default model takes for each picture of a group in memory."""
    predictor = Predictor(device=DEVICE)
    images = load_photos(sheet.photos, count, predictor.network.recipe.image_size).to(DEVICE)
    return median_seconds([lambda: predictor.inference(images, [count])], 0)[0] / count


def run(sheet):
    counts, results = [groups * count for groups, count in SIZES], {}
    for (groups, count), total in zip(SIZES, counts, strict=True):
        with tempfile.TemporaryDirectory() as scratch:
            make_data(sheet.photos, Path(scratch), groups, count, (1024, 768))
            for words in lines(total):
                results.setdefault(words[0], []).append(command(*words, folder=scratch))
            results.setdefault("predict, finished", []).append(
                command(*lines(1)[0], folder=scratch)
            )
    with tempfile.TemporaryDirectory() as scratch:
        results["--help"] = [min(command("--help") for _ in range(3))]
        for words in (["list"], ["show", "topicnet"], ["demo"]):
            results[words[0]] = [command(*words, folder=scratch)]
    sheet.table("Command", *(f"{count} pictures" for count in counts))
    for name, found in results.items():
        cells = [f"{taken:.2f} s, {peak / 1e9:.2f} GB" for taken, peak in found]
        sheet.row(f"`{name}`", *cells, *[""] * (len(counts) - len(cells)))

    (few, _), (many, _) = results["predict"]
    each, bare = (many - few) / (counts[1] - counts[0]), bare_network(SIZES[1][1], sheet)
    added = min(float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(2))
    print(f"\nEach further picture: {1e3 * each:.1f} ms; in the bare network: {1e3 * bare:.1f} ms.")
    print(f"import cosodkit adds {added:.3f} s to torch.")
    sheet.at_most("--help, seconds", results["--help"][0][0], MOST_HELP_SECONDS)
    sheet.at_most("import cosodkit, seconds", added, MOST_IMPORT_SECONDS)
    if not ON_GPU:
        sheet.at_most("predict over the bare network", each / bare, MOST_OVER_NETWORK)
