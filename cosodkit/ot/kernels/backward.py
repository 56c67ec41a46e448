"""The kernels of the backward pass.

A half-step is ``g = log b - logsumexp(logits + f)``, so the gradient of ``g`` passes to ``log b``
whole, and to ``f`` and the logits through that half-step's softmax. Both softmaxes of a step are
scalings of one matrix, ``E = unscaled_plan``. With ``df`` and ``dg`` the potentials' gradients::

    pull = df / total                   the rows' softmax is E / total
    dg   = -E^T pull
    push = dg / (E^T lift)              the columns' softmax is lift * E / (E^T lift)
    df   = -lift * (E push)             for the step before
    the logits' gradient gains -E * (pull + lift push^T)

The steps are undone on vectors alone, which ``row_grads`` (problems, slots, 2, n: pull, lift) and
``column_grads`` (problems, slots, 2, m: push, dg) keep. The matrix's gradient is written once.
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
def undo_plan(
    matrix: tl.tensor,
    factor: tl.tensor,
    a: tl.tensor,
    row_history: tl.tensor,
    column_history: tl.tensor,
    after: tl.tensor,
    plan_grad: tl.tensor,
    reached_grad: tl.tensor,
    direct_grad: tl.tensor,
    slots: tl.tensor,
    n: tl.tensor,
    vectors: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    """Pass the results' gradients to the last potentials; the columns' go to ``direct_grad``."""
    m, rows, index = vectors * VECTOR, tl.arange(0, ROWS), problem()
    matrix += index * n * m
    plan_grad += index * n * m
    scale, slot = tl.load(factor) * LOG2_E, index * slots + slots - 1
    peak, total = _recall(row_history, slot, rows, n)
    row_scaling = per_total(tl.load(a + index * n + rows, rows < n, 0.0), total)
    once = (rows < n) & (row_scaling != 0) & (tl.program_id(1) == 0)
    df = tl.load(reached_grad + index * n + rows, once, 0.0)
    for turn in range(tile_count(m, COLUMNS)):
        columns, offsets, inside = tile(turn, rows, n, m, COLUMNS)
        g = tl.load(column_history + slot * m + columns, columns < m, -INFINITY)
        terms = unscaled_plan(tl.load(matrix + offsets, inside, 0.0), scale, g, peak)
        weighted = terms * row_scaling[:, None] * tl.load(plan_grad + offsets, inside, 0.0)
        tl.store(direct_grad + index * m + columns, tl.sum(weighted, 0), columns < m)
        df += tl.sum(weighted, 1)
    tl.store(after + own_share(rows, n), df, rows < n)


@kernel
def undo_steps(
    matrix: tl.tensor,
    factor: tl.tensor,
    a: tl.tensor,
    row_history: tl.tensor,
    column_history: tl.tensor,
    before: tl.tensor,
    after: tl.tensor,
    direct_grad: tl.tensor,
    row_grads: tl.tensor,
    column_grads: tl.tensor,
    slots: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    n: tl.tensor,
    vectors: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    VECTOR: tl.constexpr,
    TINY: tl.constexpr,
) -> None:
    """Go back from step ``last`` to step ``first``. A column sum under ``TINY`` passes nothing."""
    m, rows, index = vectors * VECTOR, tl.arange(0, ROWS), problem()
    matrix += index * n * m
    scale, count = tl.load(factor) * LOG2_E, tile_count(m, COLUMNS)
    row_weights = tl.load(a + index * n + rows, rows < n, 0.0)
    once = (rows < n) & (tl.program_id(1) == 0)
    df = _gather(before, rows, n)
    for undone in range(last - first):
        step = last - undone
        slot = index * slots + step
        peak, total = _recall(row_history, slot, rows, n)
        earlier_peak, earlier_total = _recall(row_history, slot - 1, rows, n)
        f = potential(row_weights, earlier_peak, earlier_total)
        height = tl.where(total == 0, -INFINITY, f + peak)
        pull, lift = per_total(df, total), tl.exp2(height - finite(tl.max(height, 0)))
        tl.store(row_grads + 2 * slot * n + rows, pull, once)
        tl.store(row_grads + (2 * slot + 1) * n + rows, lift, once)
        pushed = tl.full(df.shape, 0.0, df.dtype)
        for turn in range(count):
            columns, offsets, inside = tile(to_and_fro(turn, count, step), rows, n, m, COLUMNS)
            g = tl.load(column_history + slot * m + columns, columns < m, -INFINITY)
            dg = tl.load(
                direct_grad + index * m + columns, (columns < m) & (step == slots - 1), 0.0
            )
            terms = unscaled_plan(tl.load(matrix + offsets, inside, 0.0), scale, g, peak)
            dg -= tl.sum(terms * pull[:, None], 0)
            column_total = tl.sum(terms * lift[:, None], 0)
            push = tl.where(column_total < TINY, 0.0, dg / column_total)
            tl.store(column_grads + 2 * slot * m + columns, push, columns < m)
            tl.store(column_grads + (2 * slot + 1) * m + columns, dg, columns < m)
            pushed += tl.sum(terms * push[None, :], 1)
        df = -lift * pushed
    tl.store(after + own_share(rows, n), df, rows < n)


@kernel
def write_gradients(
    matrix: tl.tensor,
    factor: tl.tensor,
    a: tl.tensor,
    row_history: tl.tensor,
    column_history: tl.tensor,
    before: tl.tensor,
    plan_grad: tl.tensor,
    row_grads: tl.tensor,
    column_grads: tl.tensor,
    matrix_grad: tl.tensor,
    start_grad: tl.tensor,
    slots: tl.tensor,
    n: tl.tensor,
    vectors: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    """Add up every step's share of the matrix's gradient, while its tile stays in registers."""
    m, rows, index = vectors * VECTOR, tl.arange(0, ROWS), problem()
    matrix += index * n * m
    plan_grad += index * n * m
    matrix_grad += index * n * m
    if tl.program_id(1) == 0:
        tl.store(start_grad + index * n + rows, _gather(before, rows, n), rows < n)
    scale, last_slot = tl.load(factor) * LOG2_E, index * slots + slots - 1
    last_peak, last_total = _recall(row_history, last_slot, rows, n)
    row_scaling = per_total(tl.load(a + index * n + rows, rows < n, 0.0), last_total)
    for turn in range(tile_count(m, COLUMNS)):
        columns, offsets, inside = tile(turn, rows, n, m, COLUMNS)
        entries = tl.load(matrix + offsets, inside, 0.0)
        g = tl.load(column_history + last_slot * m + columns, columns < m, -INFINITY)
        plan = unscaled_plan(entries, scale, g, last_peak) * row_scaling[:, None]
        grad = plan * tl.load(plan_grad + offsets, inside, 0.0)
        for undone in tl.range(slots - 1, num_stages=2):
            slot = last_slot - undone
            peak, _ = _recall(row_history, slot, rows, n)
            g = tl.load(column_history + slot * m + columns, columns < m, -INFINITY)
            pull = tl.load(row_grads + 2 * slot * n + rows, rows < n, 0.0)
            lift = tl.load(row_grads + (2 * slot + 1) * n + rows, rows < n, 0.0)
            push = tl.load(column_grads + 2 * slot * m + columns, columns < m, 0.0)
            weights = pull[:, None] + lift[:, None] * push[None, :]
            grad -= unscaled_plan(entries, scale, g, peak) * weights
        tl.store(matrix_grad + offsets, grad * tl.load(factor), inside)


@triton.jit
def _recall(
    history: tl.tensor, slot: tl.tensor, rows: tl.tensor, n: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return a step's peaks and totals. An infinite peak zeroes the rows past the edge."""
    peak = tl.load(history + 2 * slot * n + rows, rows < n, INFINITY)
    return peak, tl.load(history + (2 * slot + 1) * n + rows, rows < n, 0.0)


@triton.jit
def _gather(before: tl.tensor, rows: tl.tensor, n: tl.tensor) -> tl.tensor:
    """Add up the parts' shares of the row potential's gradient."""
    df = tl.full((rows.shape[0], PARTS_AT_ONCE), 0.0, before.dtype.element_ty)
    for part in range(0, tl.num_programs(1), PARTS_AT_ONCE):
        offsets, inside = shares(part, rows, n)
        df += tl.load(before + offsets, inside, 0.0)
    return tl.sum(df, 1)
