"""How a batch of problems is cut into tiles and dealt out to a GPU's processors."""

import math
from typing import NamedTuple

# A thread may use so many registers, and holds so many rows of a tile, up to 16 bytes of each.
REGISTERS = 128
_ROWS_PER_THREAD = 8
_RESIDENT_THREADS = 2**16 // REGISTERS  # on one processor
# An estimate of how many tiles one program gets through while the host makes one launch.
_TILES_PER_LAUNCH = 6

MOST_ROWS = _ROWS_PER_THREAD * _RESIDENT_THREADS


class Tiling(NamedTuple):
    """A tile's shape, the entries in one load, a program's warps, and a problem's programs."""

    rows: int
    columns: int
    vector: int
    warps: int
    parts: int


def choose_tiling(problems: int, n: int, m: int, itemsize: int, processors: int) -> Tiling:
    """Fill the processors once over, unless a problem is too small to repay a launch a step."""
    rows, vector = _power_of_two(n), math.gcd(m, 16 // itemsize)
    # Two programs on a processor hide each other's barriers, but tall tiles would get too thin.
    threads = _RESIDENT_THREADS // 2 if rows <= 512 else _RESIDENT_THREADS
    columns = min(threads * _ROWS_PER_THREAD // rows * vector, _power_of_two(m))
    warps = max(rows * columns // (32 * _ROWS_PER_THREAD * vector), 1)
    tiles = math.ceil(m / columns)
    room = processors * _RESIDENT_THREADS // (32 * warps * problems)
    # Past sqrt(m) parts, each would read more of the others' sums than of the matrix.
    most = max(min(room, math.isqrt(m)), 1) if tiles > _TILES_PER_LAUNCH else 1
    tiles_each = math.ceil(tiles / most)
    return Tiling(rows, columns, vector, warps, math.ceil(tiles / tiles_each))


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()
