"""`auto` for a smooth problem: L-BFGS around a sampled Hessian, with a search on cached scores."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float
from scipy import linalg

from kernmeta.convex import duality
from kernmeta.convex.penalties import Weights
from kernmeta.convex.problems import Problem
from kernmeta.convex.rows import Rows
from kernmeta.convex.secants import Secants
from kernmeta.convex.solvers import Progress
from kernmeta.convex.terms import TERMS, Scores
from kernmeta.errors import NumericalError

MAX_HESSIAN = 10_000  # Past this many columns and rows, only the Hessian's diagonal is used.
_ALL_HESSIANS = 2**25  # Past this many numbers, the outputs share one.


def factorize(matrix: Float[np.ndarray, "p p"], dtype: type) -> Callable[[np.ndarray], np.ndarray]:
    """Solves with a semidefinite matrix from `dtype`'s products. It alters the matrix."""
    diagonal = np.where(np.diagonal(matrix) > 0, np.diagonal(matrix), 1)
    jitter = 4 * float(np.finfo(dtype).eps)  # Relative, so the columns' scales do not matter.
    while True:
        np.fill_diagonal(matrix, diagonal * (1 + jitter))
        try:
            # NumPy's, as in the products: SciPy's BLAS has other threads, which would fight them.
            factor = np.linalg.cholesky(matrix.T).T, False
            return lambda b: linalg.cho_solve(factor, b, check_finite=False)
        except np.linalg.LinAlgError:
            if (jitter := 10 * jitter) > 1e6:
                raise NumericalError("A Hessian is not finite. Look for huge values.") from None


class _Preconditioner:
    """Inverts each output's Hessian or, if there are too many columns, its diagonal."""

    def __init__(self, problem: Problem, dtype: type):
        self.problem, self.dtype, self.rng = problem, dtype, np.random.default_rng(0)
        data, self.seen = problem.data, np.zeros((1, 1))
        (n, p), self.exact = data.rows.shape, dataclasses.replace(data.rows, rough=False)
        # With few rows, Woodbury's identity inverts it, unless that would cancel every digit.
        self.wide = (
            n < p
            and not data.rows.sparse
            and data.curves.sum() < 1e9 * problem.regularizer.ridge[0, 0]
        )
        side = n if self.wide else p
        trifle = 1e7 if data.rows.sparse else 1e8  # A sparse pass costs next to nothing.
        self.full = side <= MAX_HESSIAN and side**3 < 3000 * data.rows.x.size + trifle
        if self.full and self.wide:
            self.gram = (
                Rows(data.rows.x.T).gram(np.ones(data.rows.x.shape[1])) + data.rows.intercept
            )
        elif self.full:
            self.gram = data.rows.gram(data.weight[:, 0], dtype)
        # Rows to sample: fewer for each column as the Gram grows dearer than a pass.
        self.size = min(max(12 * p, 4096), 3 * p + 8000) if dtype is np.float32 else n

    def renew(self, h: Scores) -> bool:
        """Takes the rows' curvatures, if they have moved enough to be worth it."""
        if np.abs(h - self.seen).sum() <= 0.25 * h.sum():
            return False
        self.seen, (data, regularizer) = h, self.problem
        if not self.full:
            diagonal = data.rows.diagonal(h) + regularizer.ridge
            self.scale = 1 / np.where(diagonal > 0, diagonal, 1)
            return True
        if h.shape[1] * self.gram.size > _ALL_HESSIANS or (h == h[:, :1]).all():
            h = h.mean(axis=1, keepdims=True)
        self.solves = [(self._by_rows if self.wide else self._by_columns)(part) for part in h.T]
        return True

    def _by_columns(self, h: Float[np.ndarray, " n"]) -> Callable[[Weights], Weights]:
        hessian = self._hessian(h)
        hessian[np.diag_indices_from(hessian)] += self.problem.regularizer.ridge[:, 0]
        return factorize(hessian, self.dtype)

    def _by_rows(self, h: Float[np.ndarray, " n"]) -> Callable[[Weights], Weights]:
        rows, ridge = self.exact, self.problem.regularizer.ridge[0, 0]
        root = np.sqrt(h)[:, None]
        solve = factorize(root * self.gram * root.T + ridge * np.eye(len(h)), float)
        return lambda v: (v - rows.back(root * solve(root * rows.dot(v)))) / ridge

    def _hessian(self, h: Float[np.ndarray, " n"]) -> Float[np.ndarray, "p p"]:
        """A sample would miss rare columns, so a multiple of the whole Gram stands for a floor."""
        weight = self.problem.data.weight[:, 0]
        if np.abs(h - h.sum() * weight).sum() <= 1e-9 * h.sum():
            return h.sum() * self.gram
        floor = (0.03 if self.size < len(h) else 0) * h.sum()
        rest = np.maximum(h - floor * weight, 0)
        chance = np.minimum(rest * self.size / rest.sum(), 1) if floor else rest > 0
        rows = np.flatnonzero(self.rng.random(len(h)) < chance)
        return floor * self.gram + self.problem.data.rows.gram(
            rest[rows] / chance[rows], self.dtype, rows
        )

    def __call__(self, v: Weights) -> Weights:
        # Adding to all of a row's scores changes no probability, so only the penalty curves there.
        coupled, ridge = self.problem.data.term.coupled, self.problem.regularizer.ridge
        mean = v.mean(axis=1, keepdims=True) if coupled else 0
        if self.full:
            parts = zip(self.solves, np.hsplit(v - mean, len(self.solves)), strict=True)
            found = np.hstack([solve(part) for solve, part in parts])
        else:
            found = self.scale * (v - mean)
        if not coupled:
            return found
        return found - found.mean(axis=1, keepdims=True) + mean / np.where(ridge, ridge, np.inf)


def iterates(problem: Problem, w: Weights, dtype: type) -> Iterator[Progress]:
    # The square loss takes too few passes to repay a copy.
    n, p = problem.data.rows.shape
    if dtype is np.float32 and problem.data.term is not TERMS["square"] and n >= p:
        problem = problem._replace(
            data=dataclasses.replace(problem.data, rows=problem.data.rows.rounded())
        )
    (data, regularizer), free = problem, duality.unpenalised(problem)
    precondition = _Preconditioner(problem, dtype)
    secants = Secants(20 if precondition.full else 6)
    scores = data.scores(w)
    u, value = data.slope(scores), problem.objective(w, scores)
    gradient = data.back(u) + regularizer.ridge * w - regularizer.pull

    def progress(gap: float) -> Progress:
        gap = duality.relative(problem, duality.Bounds(value, max(value - gap, 0)))
        return Progress(w, gap, value, problem.convexity > 0 and not data.rows.rough)

    while True:
        if not free:  # Without an intercept, this is the duality gap.
            yield progress(np.vdot(gradient, gradient) / (2 * regularizer.ridge[0, 0]))
        if precondition.renew(data.curvature(u)):
            secants = secants._replace(pairs=secants.pairs[-2:])
        direction = -secants.solve(gradient, precondition)
        fall = -np.vdot(gradient, direction)
        if free:
            yield progress(fall)
        if not fall > 0 or (free and not data.term.attained and _separated(u, data.weight)):
            return
        change = data.rows.dot(direction)
        length, u, value = _search(problem, w, scores, direction, change, value, fall)
        w, scores, old = w + length * direction, scores + length * change, gradient
        gradient = data.back(u) + regularizer.ridge * w - regularizer.pull
        secants = secants.add(length * direction, gradient - old)


def _separated(u: Scores, weight: Scores) -> bool:
    """Every row is surely right, so with no penalty there is no minimum."""
    return bool((np.abs(u[weight[:, 0] > 0]) < 1e-6).all())


def _search(
    problem: Problem,
    w: Weights,
    scores: Scores,
    direction: Weights,
    change: Scores,
    start: float,
    fall: float,
) -> tuple[float, Scores, float]:
    """A length that nearly flattens the slope, with the loss's slopes and the objective there.

    Slopes guide it, since they keep their accuracy long after the objective has stopped changing.
    """
    data, regularizer = problem
    weighted = data.weight * change
    (low, below), (high, above), length = (0.0, -fall), (np.inf, 0.0), 1.0
    for _ in range(40):
        moved, tried = w + length * direction, length
        u = data.slope(at := scores + length * change)
        slope = np.vdot(u, weighted) + np.vdot(
            regularizer.ridge * moved - regularizer.pull, direction
        )
        if abs(slope) <= 0.1 * fall:
            value = problem.objective(moved, at)
            if slope <= 0 or value <= start + 1e-12 * abs(start):
                return length, u, value
        if slope > 0:
            high, above = length, slope
        else:
            low, below = length, slope
        if high == np.inf:
            length *= np.clip(fall / max(fall + slope, 1e-300), 1.3, 4)
        else:
            length = low + (high - low) * np.clip(below / (below - above), 0.1, 0.9)
    return tried, u, problem.objective(moved, at)
