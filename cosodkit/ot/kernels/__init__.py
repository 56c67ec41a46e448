"""Sinkhorn's iteration in Triton. Only :func:`cosodkit.ot.fused_sinkhorn` imports these modules.

The iteration runs in the log domain, in base 2, so it needs no overflow check. A *tile* is all
the rows of a few columns. Its columns can therefore be scaled on the spot, and the same registers
then give its share of the row sums: a step reads the matrix once.

The programs of a problem, its *parts*, deal out its tiles. Each leaves its share of the row sums
in ``after``, and in the next launch each adds up all the shares, which it finds in ``before``.
No program waits for another or uses an atomic, so nothing can deadlock and results repeat
exactly. A problem in one part takes all its steps in one launch.

A row's log-sum-exp is held as a *peak* and a *total*, ``peak + log2(total)``. Apart, they give a
softmax that sums to 1 even where the logits are so large that their sum would be rounded.
"""
