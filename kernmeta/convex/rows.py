"""The rows of a problem, dense or sparse, and every product that the host takes with them."""

import dataclasses
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from kernmeta.convex.lines import Lines

BLOCK = 2**20  # Numbers that are copied, or made dense, at a time; or else twice a Gram's.
_NARROW = 256
_DENSE_ENOUGH = 0.03  # From this share of non-zeros, a dense product is the quicker Gram.


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """A matrix `x` and, with `intercept`, a last column of ones that is never stored.

    Products are in float64 unless `rough`, and then in the precision of `x`.
    """

    x: Any
    intercept: bool = False
    rough: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.x.shape[0], self.x.shape[1] + self.intercept

    @property
    def sparse(self) -> bool:
        return sparse.issparse(self.x)

    def rounded(self) -> "Rows":
        """In float32, which halves the traffic that bounds a dense product."""
        return self if self.sparse else Rows(np.asarray(self.x, np.float32), self.intercept, True)

    def take(self, rows: Int[np.ndarray, " m"] | slice) -> "Rows":
        return dataclasses.replace(self, x=self.x[rows])

    def columns(self, chosen: Int[np.ndarray, " k"]) -> "Rows":
        """Some columns, in rising order."""
        if len(chosen) == self.shape[1]:
            return self
        stored = chosen[chosen < self.x.shape[1]]
        by_rows = not self.sparse and self.x.flags.c_contiguous  # `take` copies any other whole.
        x = self.x.take(stored, axis=1) if by_rows else self.x[:, stored]
        return Rows(x, len(stored) < len(chosen), self.rough)

    def _spans(self, numbers: int = BLOCK) -> Iterator[slice]:
        step = max(numbers // max(self.x.shape[1], 1), 1)
        return (slice(start, start + step) for start in range(0, self.shape[0], step))

    @property
    def _whole(self) -> bool:
        return self.rough or self.x.dtype == float

    def dot(self, w: Float[np.ndarray, "p c"]) -> Float[np.ndarray, "n c"]:
        stored = w[: self.x.shape[1]]
        if self._whole:
            scores = np.asarray(self.x @ stored.astype(self.x.dtype, copy=False), float)
        else:
            scores = np.concatenate([self.x[span] @ stored for span in self._spans(BLOCK // 8)])
        return scores + w[-1:] if self.intercept else scores

    def back(self, u: Float[np.ndarray, "n c"]) -> Float[np.ndarray, "p c"]:
        """The product with the transpose."""
        if self._whole:
            found = np.asarray(u.astype(self.x.dtype, copy=False).T @ self.x, float).T
        else:
            found = np.sum([u[span].T @ self.x[span] for span in self._spans(BLOCK // 8)], 0).T
        return np.concatenate([found, u.sum(axis=0, keepdims=True)]) if self.intercept else found

    def gram(
        self, h: Float[np.ndarray, " n"], dtype: Any = float, rows: np.ndarray | None = None
    ) -> Float[np.ndarray, "p p"]:
        """`x' diag(h) x`, over the chosen `rows` if given. Blocks are multiplied in `dtype`."""
        count, (n, p) = len(h), self.shape
        if self.sparse and self.x.nnz < _DENSE_ENOUGH * n * p:
            x = self.joined() if rows is None else self.joined()[rows]
            return (x.T @ (sparse.diags_array(h) @ x)).toarray()
        top, even = h.max(initial=0) or 1.0, not count or h.min() == h.max() > 0
        # With few columns, rounding a block takes as long as it saves.
        direct = self.x.dtype == dtype or (self.x.dtype == float and p <= _NARROW)
        if even and count and rows is None and direct and self._plain:
            return top * (self.x.T @ self.x).astype(float)
        step, total = max(BLOCK // 4 // p, 2 * p), np.zeros((p, p))
        scratch = np.empty((min(step, count), p), dtype)
        for start in range(0, count, step):
            span = slice(start, start + step)
            x = self.x[span if rows is None else rows[span]]
            block = scratch[: x.shape[0]]
            block[:, : x.shape[1]], block[:, x.shape[1] :] = x.toarray() if self.sparse else x, 1
            if not even:
                block *= np.sqrt(h[span, None] / top).astype(dtype)
            total += block.T @ block
        return top * total

    @property
    def _plain(self) -> bool:
        return not self.sparse and not self.intercept

    def diagonal(self, h: Float[np.ndarray, "n c"]) -> Float[np.ndarray, "p c"]:
        """The diagonal of `gram`, for each column of `h`."""
        if self.sparse:
            return self._squares.back(h)
        parts = (Rows(np.square(self.x[s], dtype=float), self.intercept) for s in self._spans())
        return np.sum([x.back(h[s]) for x, s in zip(parts, self._spans(), strict=True)], axis=0)

    @cached_property
    def _squares(self) -> "Rows":
        return Rows(self.x.power(2), self.intercept)

    @cached_property
    def norms(self) -> Float[np.ndarray, " n"]:
        """Each row's squared length."""
        if self.sparse:
            return self._squares.dot(np.ones((self.shape[1], 1)))[:, 0]
        return np.vecdot(self.x, self.x).astype(float) + self.intercept

    def joined(self) -> Any:
        """The matrix with its column of ones."""
        if not self.intercept:
            return self.x
        parts = [self.x, np.ones((self.shape[0], 1))]
        return sparse.hstack(parts, "csr") if self.sparse else np.hstack(parts)

    @cached_property
    def lines(self) -> Lines:
        """The rows, for compiled loops."""
        return Lines.of(self.joined())

    @cached_property
    def across(self) -> Lines:
        """The columns, for compiled loops."""
        return Lines.of(self.joined().T)
