"""The kernels of the forward pass.

``row_history`` (problems, slots, 2, n) gets each step's peaks and totals, and ``column_history``
(problems, slots, m) its column potentials. Step 0 is the start. One slot keeps only the last.
``m`` comes as ``vectors * VECTOR``, from which the compiler learns that loads are aligned.
"""

import triton
import triton.language as tl

from cosodkit.ot.kernels.pieces import (
    INFINITY,
    LOG2_E,
    PARTS_AT_ONCE,
    finite,
    kernel,
    own_share,
    per_total,
    potential,
    problem,
    shares,
    tile,
    tile_count,
    to_and_fro,
    unscaled_plan,
)


@kernel
def take_steps(
    matrix: tl.tensor,
    factor: tl.tensor,
    a: tl.tensor,
    row_history: tl.tensor,
    column_history: tl.tensor,
    before: tl.tensor,
    after: tl.tensor,
    b: tl.tensor,
    start: tl.tensor,
    slots: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    n: tl.tensor,
    vectors: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    """Go from step ``first`` to step ``last``, which is the next unless there is one part."""
    m, rows, index = vectors * VECTOR, tl.arange(0, ROWS), problem()
    matrix += index * n * m
    scale, count = tl.load(factor) * LOG2_E, tile_count(m, COLUMNS)
    row_weights = tl.load(a + index * n + rows, rows < n, 0.0)
    if first == 0:
        peak, total = tl.load(start + index * n + rows, rows < n, 0.0) * -LOG2_E, row_weights
    else:
        peak, total = _gather(before, row_weights, rows, n)
    for step in range(first, last):
        peak = finite(peak)
        _record(row_history, index * slots + step % slots, peak, total, rows, n)
        f = potential(row_weights, peak, total)
        column_slot = column_history + (index * slots + (step + 1) % slots) * m
        peak, total = _no_terms(row_weights)
        for turn in range(count):
            columns, offsets, inside = tile(to_and_fro(turn, count, step), rows, n, m, COLUMNS)
            entries = tl.load(matrix + offsets, inside, 0.0)
            column_weights = tl.load(b + index * m + columns, columns < m, 0.0)
            logits = tl.fma(entries, scale, f[:, None])
            column_peak = finite(tl.max(logits, 0))
            column_total = tl.sum(tl.exp2(logits - column_peak[None, :]), 0)
            g = potential(column_weights, column_peak, column_total)
            tl.store(column_slot + columns, g, columns < m)
            peak, total = _add_terms(peak, total, tl.fma(entries, scale, g[None, :]), 1.0)
    own = after + 2 * own_share(rows, n)
    tl.store(own, peak, rows < n)
    tl.store(own + 1, total, rows < n)


@kernel
def write_plan(
    matrix: tl.tensor,
    factor: tl.tensor,
    a: tl.tensor,
    row_history: tl.tensor,
    column_history: tl.tensor,
    before: tl.tensor,
    plan: tl.tensor,
    reached: tl.tensor,
    slots: tl.tensor,
    n: tl.tensor,
    vectors: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    """Finish the last step, and write the plan and the row potential that it reached."""
    m, rows, index = vectors * VECTOR, tl.arange(0, ROWS), problem()
    matrix += index * n * m
    plan += index * n * m
    scale, slot = tl.load(factor) * LOG2_E, index * slots + slots - 1
    row_weights = tl.load(a + index * n + rows, rows < n, 0.0)
    peak, total = _gather(before, row_weights, rows, n)
    peak = finite(peak)
    _record(row_history, slot, peak, total, rows, n)
    f = finite(potential(row_weights, peak, total))
    tl.store(reached + index * n + rows, f / LOG2_E, (rows < n) & (tl.program_id(1) == 0))
    row_scaling = per_total(row_weights, total)
    for turn in range(tile_count(m, COLUMNS)):
        columns, offsets, inside = tile(turn, rows, n, m, COLUMNS)
        g = tl.load(column_history + slot * m + columns, columns < m, -INFINITY)
        terms = unscaled_plan(tl.load(matrix + offsets, inside, 0.0), scale, g, peak)
        tl.store(plan + offsets, terms * row_scaling[:, None], inside)


@triton.jit
def _no_terms(like: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    return tl.full(like.shape, -INFINITY, like.dtype), tl.full(like.shape, 0.0, like.dtype)


@triton.jit
def _add_terms(
    peak: tl.tensor, total: tl.tensor, logits: tl.tensor, counts: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Add ``counts * 2**logits`` to each row's sum."""
    higher = tl.maximum(peak, tl.max(logits, 1))
    shift = finite(higher)
    added = tl.sum(counts * tl.exp2(logits - shift[:, None]), 1)
    return higher, total * tl.exp2(peak - shift) + added


@triton.jit
def _gather(
    before: tl.tensor, like: tl.tensor, rows: tl.tensor, n: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Add up the parts' shares, which are pairs of a peak and a total."""
    peak, total = _no_terms(like)
    for part in range(0, tl.num_programs(1), PARTS_AT_ONCE):
        offsets, inside = shares(part, rows, n)
        peaks = tl.load(before + 2 * offsets, inside, -INFINITY)
        totals = tl.load(before + 2 * offsets + 1, inside, 0.0)
        peak, total = _add_terms(peak, total, peaks, totals)
    return peak, total


@triton.jit
def _record(
    history: tl.tensor,
    slot: tl.tensor,
    peak: tl.tensor,
    total: tl.tensor,
    rows: tl.tensor,
    n: tl.tensor,
) -> None:
    once = (rows < n) & (tl.program_id(1) == 0)
    tl.store(history + 2 * slot * n + rows, peak, once)
    tl.store(history + (2 * slot + 1) * n + rows, total, once)
