"""Time every block, recipe and command, on a GPU if there is one.

Prints Markdown tables, and exits with an error if a target is missed.
"""

import argparse
from importlib import import_module
from pathlib import Path

import torch

from tests.benchmarks.measure import ON_GPU, peak_rate
from tests.benchmarks.sheet import Sheet

SECTIONS = ("blocks", "transport", "papers", "recipes", "commands", "evaluation", "scale")

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--only", default="", help="run the rows whose name holds this text")
    parser.add_argument("--seconds", type=float, default=1, help="time to spend on each figure")
    parser.add_argument("--photos", type=Path, help="a folder of 20 or more related pictures")
    parser.add_argument(
        "--scored",
        type=Path,
        nargs=2,
        action="append",
        default=[],
        metavar=("PREDICTIONS", "MASKS"),
        help="real masks to time evaluate on",
    )
    options = vars(parser.parse_args())
    sections, sheet = options.pop("sections") or SECTIONS, Sheet(**options)
    if unknown := set(sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)}")
    machine = torch.cuda.get_device_name() if ON_GPU else f"{torch.get_num_threads()} CPU threads"
    print(f"torch {torch.__version__}, {machine}, peak {peak_rate() / 1e9:,.0f} GFLOP/s")
    for section in sections:
        sheet.heading(section)
        import_module(f"tests.benchmarks.{section}").run(sheet)
    if sheet.missed:
        raise SystemExit("\n".join(["\nMissed:", *sheet.missed]))
