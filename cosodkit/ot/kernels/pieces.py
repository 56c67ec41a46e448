"""What the forward and the backward kernels share.

The grid is (problems, parts). Rows and columns past the matrix's edge get weight 0, and so are
padding like any other.
"""

import math

import triton
import triton.language as tl

LOG2_E = tl.constexpr(math.log2(math.e))
INFINITY = tl.constexpr(math.inf)
PARTS_AT_ONCE = tl.constexpr(8)

# Otherwise each of these that is 1, or a multiple of 16, would compile another kernel.
kernel = triton.jit(do_not_specialize=["n", "vectors", "slots", "first", "last"])


@triton.jit
def problem() -> tl.tensor:
    """Return this program's problem, wide enough to multiply by any size."""
    return tl.program_id(0).to(tl.int64)


@triton.jit
def tile_count(m: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    """Return the number of this program's tiles."""
    stride = tl.num_programs(1) * COLUMNS
    return (m - tl.program_id(1) * COLUMNS + stride - 1) // stride


@triton.jit
def tile(
    index: tl.tensor, rows: tl.tensor, n: tl.tensor, m: tl.tensor, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the columns, the offsets and the mask of one of this program's tiles."""
    columns = (index * tl.num_programs(1) + tl.program_id(1)) * COLUMNS + tl.arange(0, COLUMNS)
    inside = (rows < n)[:, None] & (columns < m)[None, :]
    return columns, rows[:, None] * m + columns[None, :], inside


@triton.jit
def to_and_fro(index: tl.tensor, count: tl.tensor, step: tl.tensor) -> tl.tensor:
    """Start each step with the tiles that the last one read last, as those are still in L2."""
    return tl.where(step % 2 == 0, index, count - 1 - index)


@triton.jit
def own_share(rows: tl.tensor, n: tl.tensor) -> tl.tensor:
    """Return the offsets of this program's row in a buffer (problems, parts, n)."""
    return (problem() * tl.num_programs(1) + tl.program_id(1)) * n + rows


@triton.jit
def shares(part: tl.tensor, rows: tl.tensor, n: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return the offsets and the mask of several parts in that buffer, as (rows, parts)."""
    parts = part + tl.arange(0, PARTS_AT_ONCE)
    inside = (rows < n)[:, None] & (parts < tl.num_programs(1))[None, :]
    return (problem() * tl.num_programs(1) + parts[None, :]) * n + rows[:, None], inside


@triton.jit
def finite(peak: tl.tensor) -> tl.tensor:
    """Return a peak that is safe to subtract where every logit is ``-inf``."""
    return tl.where(peak == -INFINITY, 0.0, peak)


@triton.jit
def per_total(values: tl.tensor, total: tl.tensor) -> tl.tensor:
    """Divide by a total; a point whose pairs are all forbidden gets 0, and NaN stays NaN."""
    return tl.where(total == 0, 0.0, values / total)


@triton.jit
def potential(weights: tl.tensor, peak: tl.tensor, total: tl.tensor) -> tl.tensor:
    """Return what scales sums to ``weights``, or ``-inf`` for a point that takes no part."""
    return tl.log2(per_total(weights, total)) - peak


@triton.jit
def unscaled_plan(entries: tl.tensor, scale: tl.tensor, g: tl.tensor, peak: tl.tensor) -> tl.tensor:
    """Return the terms of the rows' totals. An explicit ``fma`` rounds alike in every kernel."""
    return tl.exp2(tl.fma(entries, scale, g[None, :]) - peak[:, None])
