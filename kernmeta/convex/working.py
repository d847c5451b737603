"""`auto` under an l1 penalty: proximal Newton steps on a working set of columns."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from kernmeta.convex import duality, quadratic
from kernmeta.convex.penalties import Weights
from kernmeta.convex.problems import Problem
from kernmeta.convex.solvers import Progress
from kernmeta.convex.terms import TERMS

_MAX_PIVOTED = 2048  # Columns of a dense working set. A sparse one is pivoted only if it is all.
_FEW = 256


class _Hessians:
    """Keeps the last one, since a square loss asks for the same again."""

    def __init__(self, problem: Problem, dtype: type):
        self.problem, self.dtype = problem, dtype
        self.key: tuple[np.ndarray, np.ndarray] = np.empty(0), np.empty(0)
        self.weights = np.empty(0)

    def __call__(self, h: np.ndarray, chosen: np.ndarray) -> Float[np.ndarray, "k k"]:
        old, columns = self.key
        if not np.array_equal(chosen, columns) or np.abs(h - old).sum() > 0.02 * h.sum():
            data, regularizer = self.problem
            self.key, self.matrix = (h, chosen), data.rows.columns(chosen).gram(h, self.dtype)
            # Rounding must not leave a singular matrix indefinite.
            rounding = 8 * np.finfo(self.dtype).eps * np.diagonal(self.matrix)
            self.matrix += np.diag(regularizer.ridge[chosen, 0] + rounding)
        return self.matrix

    def diagonal(self, h: Float[np.ndarray, "n 1"]) -> Float[np.ndarray, "p 1"]:
        if not np.array_equal(h, self.weights):
            found = self.problem.data.rows.diagonal(h) + self.problem.regularizer.ridge
            self.weights, self.entries = h, np.where(found > 0, found, 1)
        return self.entries


def iterates(problem: Problem, w: Weights, dtype: type) -> Iterator[Progress]:
    (data, regularizer), hessians = problem, _Hessians(problem, dtype)
    assert regularizer.l1 is not None
    (n, p), l1, ridge = data.rows.shape, regularizer.l1, regularizer.ridge
    quadratic_loss = data.term is TERMS["square"]
    # One product of all the columns costs less than gathering some of them again and again.
    whole = p <= _FEW or (quadratic_loss and not data.rows.sparse and p <= min(n, _MAX_PIVOTED))
    scores = data.scores(w)
    while True:
        u = data.slope(scores)
        gradient = data.back(u)
        found = duality.bounds(problem, w, scores, gradient)
        yield Progress(w, duality.relative(problem, found), found.upper, True)
        gradient = gradient + ridge * w - regularizer.pull
        wrong = quadratic.violation(w, gradient, l1)
        # A row that does not curve now may do so after the step.
        h = np.maximum(data.curvature(u), 1e-8 * data.weight)
        goal, tol = w.copy(), wrong.max() * (1e-9 if whole and quadratic_loss else 0.25)
        for c in range(w.shape[1]):
            chosen = np.arange(p) if whole else _working_set(w[:, c], wrong[:, c], l1[:, 0])
            if whole or (not data.rows.sparse and len(chosen) <= _MAX_PIVOTED):
                arguments = gradient[chosen, c], w[chosen, c], l1[chosen, 0]
                goal[chosen, c] = quadratic.by_pivoting(hessians(h[:, c], chosen), *arguments, tol)
            else:
                diagonal = hessians.diagonal(h[:, c, None])
                padded = np.resize(chosen, p).astype(np.uint32), np.uint32(len(chosen))
                fields = h[:, c, None], gradient[:, c, None], w[:, c, None], ridge, l1, diagonal
                model = quadratic.Model(data.rows.across, *fields, *padded)
                goal[:, c] = quadratic.by_coordinates(model, tol, 200)[:, 0]
        change = data.rows.dot(goal - w)
        for length in 0.5 ** np.arange(40):
            moved = goal if length == 1 else w + length * (goal - w)
            if problem.objective(moved, scores + length * change) <= found.upper * (1 + 1e-14):
                break
        else:
            return
        w, scores = moved, scores + length * change


def _working_set(w: np.ndarray, wrong: np.ndarray, l1: np.ndarray) -> np.ndarray:
    """The support, and as many again of the columns that most want to join it."""
    chosen = (w != 0) | (l1 == 0)
    outside = np.flatnonzero(~chosen & (wrong > 0))
    chosen[outside[np.argsort(-wrong[outside])[: max(_FEW // 2, chosen.sum())]]] = True
    chosen[0] |= not chosen.any()
    return np.flatnonzero(chosen)
