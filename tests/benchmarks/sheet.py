"""What a run of the benchmarks was asked for, the Markdown it prints, and the targets it misses."""

from dataclasses import dataclass, field
from pathlib import Path


def milliseconds(seconds):
    return f"{1e3 * seconds:.3g}" if seconds < 0.1 else f"{1e3 * seconds:,.0f}"


@dataclass
class Sheet:
    only: str
    seconds: float
    photos: Path | None
    scored: list[list[Path]]
    missed: list[str] = field(default_factory=list)

    def wants(self, name):
        return self.only in name

    def heading(self, text):
        print(f"\n## {text}")

    def table(self, *columns):
        print()
        self.row(*columns)
        print("|---" * len(columns) + "|")

    def row(self, *cells):
        print(f"| {' | '.join(map(str, cells))} |", flush=True)

    def at_least(self, what, value, target):
        if not value >= target:
            self.missed.append(f"{what}: {value:.3g}, where the target is at least {target:.4g}")

    def at_most(self, what, value, target):
        if not value <= target:
            self.missed.append(f"{what}: {value:.3g}, where the target is at most {target:.4g}")
