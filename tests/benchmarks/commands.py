"""Every command as a whole process, start-up included. Linux only."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from cosodkit_models import Predictor, predict
from tests.benchmarks.measure import DEVICE, ON_GPU, median_seconds
from tests.benchmarks.photos import load_photos, make_data

SIZES = (1, 4), (8, 25)
PHOTO_SIZES = (500, 375), (1024, 768), (1920, 1080), (4000, 3000)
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


def over_network(size, sheet):
    """Time ``predict`` in turn with the default model alone, on groups that are in memory."""
    predictor, count = Predictor(device=DEVICE), SIZES[1][1]
    images = load_photos(sheet.photos, count, predictor.network.recipe.image_size).to(DEVICE)
    with tempfile.TemporaryDirectory() as scratch:
        folder = make_data(sheet.photos, Path(scratch), 2, count, size) / "images"
        calls = [
            lambda: predict(folder, tempfile.mkdtemp(dir=scratch), predictor.network),
            torch.inference_mode()(
                lambda: [predictor.inference(images, [count]) for _ in range(2)]
            ),
        ]
        whole, bare = median_seconds(calls, sheet.seconds, least=5)
    name = "{} x {}".format(*size)
    sheet.row(
        name, *(f"{1e3 * each / count / 2:.1f}" for each in (whole, bare)), f"{whole / bare:.2f}"
    )
    if not ON_GPU:
        sheet.at_most(f"predict over the bare network, {name}", whole / bare, MOST_OVER_NETWORK)


def whole_commands(sheet):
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

    added = min(float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(2))
    print(f"\nimport cosodkit adds {added:.3f} s to torch.")
    sheet.at_most("--help, seconds", results["--help"][0][0], MOST_HELP_SECONDS)
    sheet.at_most("import cosodkit, seconds", added, MOST_IMPORT_SECONDS)


def run(sheet):
    if sheet.wants("whole commands"):
        whole_commands(sheet)
    if sheet.wants("predict over the network"):
        sheet.table("Pictures", "`predict`, ms each", "Bare network, ms each", "Ratio")
        for size in PHOTO_SIZES:
            over_network(size, sheet)
