"""Time ``cosodkit predict`` on one large group, and take its peak memory. Linux only.

Run ``python -m tests.benchmarks.scale PICTURES --model MODEL``. The groups are made from the
pictures found under PICTURES. It exits with an error if a case takes 2 GB or more.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

CASES = {"200": (200, (500, 375)), "2000": (2000, (500, 375)), "12MP": (50, (4000, 3000))}
MOST_BYTES = 2e9


def make_group(sources, folder, count, size):
    """Enlarged pictures get a sensor's noise, without which they would decode too easily."""
    noise = np.random.default_rng(0).integers(-6, 7, (*size[::-1], 3), np.int16)
    folder.mkdir()
    for index in range(count):
        picture = Image.open(sources[index % len(sources)]).convert("RGB").resize(size)
        pixels = (np.roll(noise, index, 1) + picture).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{index}.jpg", quality=90)


def run(folder, model):
    words = ["predict", folder / "pictures", "--out", folder / "masks", "--model", model]
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "cosodkit_models", *words], stdout=sys.stderr)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("predict failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--only", nargs="*", choices=CASES, default=CASES)
    options = parser.parse_args()
    sources, peaks = sorted(path for path in options.pictures.rglob("*.*") if path.is_file()), []
    for count, size in map(CASES.get, options.only):
        with tempfile.TemporaryDirectory() as scratch:
            make_group(sources, Path(scratch, "pictures"), count, size)
            seconds, peak = run(Path(scratch), options.model)
        peaks.append(peak)
        print(
            f"| {count} of {size[0]} x {size[1]} | {seconds:.0f} s | {seconds / count:.3f} s "
            f"| {peak / 1e9:.2f} GB |",
            flush=True,
        )
    sys.exit(max(peaks) >= MOST_BYTES)
