"""The quadratic part of a Gromov-Wasserstein problem.

With structures ``C1`` and ``C2`` and a plan ``P`` whose row and column sums are ``p`` and ``q``::

    L(P)[i, j] = sum_kl (C1[i, k] - C2[j, l])**2 P[k, l]
               = (C1**2 p)[i] + (C2**2 q)[j] - 2 (C1 P C2^T)[i, j]
"""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import Protocol

import torch
from torch import Tensor

from cosodkit.matmul import matmul


class Structure(Protocol):
    """A batch of square matrices ``C``, known through their products."""

    def times(self, matrix: Tensor) -> Tensor:
        """Return ``C @ matrix``."""

    def squares_times(self, weights: Tensor) -> Tensor:
        """Return ``C**2 @ weights``, the square taken entrywise."""

    def after(self, left: Callable[[Tensor], Tensor], plan: Tensor) -> Tensor:
        """Return ``left(plan) @ C^T`` for a linear map ``left``, in the cheapest order."""


class Dense:
    """A structure given as matrices (B, n, n)."""

    def __init__(self, matrices: Tensor) -> None:
        self.matrices = matrices

    def times(self, matrix: Tensor) -> Tensor:
        return matmul(self.matrices, matrix)

    def squares_times(self, weights: Tensor) -> Tensor:
        return (weights[:, None] @ self._squares.mT)[:, 0]

    def after(self, left: Callable[[Tensor], Tensor], plan: Tensor) -> Tensor:
        return matmul(left(plan), self.matrices.mT)

    @cached_property
    def _squares(self) -> Tensor:
        return self.matrices * self.matrices


class Gram:
    """The structure ``X X^T`` of points ``X`` (B, n, C), which is never formed."""

    def __init__(self, points: Tensor) -> None:
        self.points = points

    def times(self, matrix: Tensor) -> Tensor:
        return matmul(self.points, matmul(self.points.mT, matrix))

    def squares_times(self, weights: Tensor) -> Tensor:
        moments = matmul(self.points.mT, self.points * weights[..., None])
        return (matmul(self.points, moments) * self.points).sum(2)

    def after(self, left: Callable[[Tensor], Tensor], plan: Tensor) -> Tensor:
        return matmul(left(matmul(plan, self.points)), self.points.mT)


class Geometry:
    """The terms of ``L``, summed over pairs of a target and a source structure."""

    def __init__(self, pairs: Sequence[tuple[Structure, Structure]]) -> None:
        self.pairs = pairs

    @classmethod
    def of_matrices(cls, c1: Tensor, c2: Tensor, a: Tensor, b: Tensor) -> "Geometry":
        """Average ``L`` with that of the transposes, as the objective's gradient does.

        That average is ``L`` of the symmetric parts plus ``L`` of the antisymmetric parts. The
        second is quadratic in the asymmetry, so it is skipped where that is mere rounding.
        """
        c1, c2 = _without_padding(c1, a, axes=2), _without_padding(c2, b, axes=2)
        means = _weighted_mean(c1, a), _weighted_mean(c2, b)
        # L sees only differences, but in float32 an offset that both share would swamp them.
        offset = (means[0] + means[1]) / 2 if c1.dtype == torch.float32 else None
        symmetric, antisymmetric = [], []
        for matrices in (c1, c2):
            transposed = matrices.mT.contiguous()
            antisymmetric.append(matrices - transposed)
            middle = torch.lerp(matrices, transposed, 0.5)
            symmetric.append(middle if offset is None else middle.sub_(offset))
        pairs = [(Dense(symmetric[0]), Dense(symmetric[1]))]
        if not all(map(_is_rounding, antisymmetric, symmetric)):
            pairs.append((Dense(antisymmetric[0] / 2), Dense(antisymmetric[1] / 2)))
        return cls(pairs)

    @classmethod
    def of_features(
        cls, x: Tensor, y: Tensor, a: Tensor | None = None, b: Tensor | None = None
    ) -> "Geometry":
        """Use the inner products within ``x`` (B, n, C) and within ``y`` (B, m, D)."""
        x, y = _without_padding(x, a, axes=1), _without_padding(y, b, axes=1)
        return cls([(_inner_products(x), _inner_products(y))])

    def row_term(self, row_sums: Tensor) -> Tensor:
        """Return ``C1**2 p``."""
        return reduce(torch.add, (target.squares_times(row_sums) for target, _ in self.pairs))

    def column_term(self, column_sums: Tensor) -> Tensor:
        """Return ``C2**2 q``."""
        return reduce(torch.add, (source.squares_times(column_sums) for _, source in self.pairs))

    def cross_term(self, plan: Tensor) -> Tensor:
        """Return ``C1 P C2^T``."""
        terms = (source.after(target.times, plan) for target, source in self.pairs)
        return reduce(torch.add, terms)

    def independent_cross_term(self, a: Tensor, b: Tensor) -> Tensor:
        """Return the cross term of the plan ``a b^T``, which needs no matrix product."""
        terms = (
            target.times(a[..., None]) * source.times(b[..., None]).mT
            for target, source in self.pairs
        )
        return reduce(torch.add, terms)

    def distortion(self, plan: Tensor) -> Tensor:
        """Return ``<L(P), P>``, a sum of squares that only rounding could take below zero."""
        p, q = plan.sum(2), plan.sum(1)
        squares = (self.row_term(p) * p).sum(1) + (self.column_term(q) * q).sum(1)
        return (squares - 2 * (self.cross_term(plan) * plan).sum((1, 2))).clamp(min=0)


def _inner_products(points: Tensor) -> Structure:
    _, count, channels = points.shape
    return Dense(matmul(points, points.mT)) if count <= channels else Gram(points)


def _without_padding(matrices: Tensor, weights: Tensor | None, axes: int) -> Tensor:
    """Zero the rows, or rows and columns, of points with no weight: they may hold anything."""
    # Asking whether any point is padded would stall a GPU.
    if weights is None or (weights.is_cpu and weights.all()):
        return matrices
    padded = (weights == 0)[:, :, None]
    return matrices.masked_fill(padded | padded.mT if axes == 2 else padded, 0.0)


def _weighted_mean(matrices: Tensor, weights: Tensor) -> Tensor:
    shares = (weights / weights.sum(1, keepdim=True)).detach()[:, None]
    return shares @ matrices.detach() @ shares.mT


def _is_rounding(asymmetry: Tensor, symmetric: Tensor) -> bool:
    typical = symmetric.detach().abs().mean((1, 2))
    bound = 256 * torch.finfo(symmetric.dtype).eps * typical
    return bool((asymmetry.detach().amax((1, 2)) <= bound).all())
