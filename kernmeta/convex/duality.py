"""Certificates: how far a point is from the optimum, whatever solver found it."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from kernmeta.convex.penalties import Weights, outputs
from kernmeta.convex.problems import Data, Problem
from kernmeta.convex.rows import Rows
from kernmeta.convex.terms import Scores

GAP, RESIDUAL = "duality gap", "fixed-point residual"
_EXACT_FIT = 1e-14  # Below this share of the loss at the centre, an objective counts as 0.


class Bounds(NamedTuple):
    """The objective at a point, and a number that the least objective is not below."""

    upper: float
    lower: float


def criterion(problem: Problem) -> str:
    """A gap needs the penalty's conjugate: from its dual norm or, with a ridge, from its prox."""
    penalty, ridge = problem.regularizer.penalty, problem.regularizer.ridge
    return GAP if not penalty or (penalty.value and (penalty.dual_norm or ridge[0])) else RESIDUAL


def unpenalised(problem: Problem) -> bool:
    return problem.regularizer.smooth and not problem.regularizer.ridge.any()


def relative(problem: Problem, found: Bounds) -> float:
    """The gap over the objective."""
    data = problem.data
    if data.term.attained:
        size = max(found.upper, _EXACT_FIT * data.initial_loss)
        return max(found.upper - found.lower, 0) / size if size else 0.0
    return max(1 - found.lower / found.upper, 0) if found.upper > 0 else 1.0


def residual(problem: Problem, w: Weights) -> float:
    """The length of a proximal gradient step, over that of the first step from the centre."""
    start = problem.prox(problem.zeros(), 1 / problem.data.smoothness)
    first, now = (np.linalg.norm(problem.descend(v) - v) for v in (start, w))
    return float(now / (first or 1.0))


def bounds(
    problem: Problem, w: Weights, scores: Scores | None = None, gradient: Weights | None = None
) -> Bounds:
    """Takes the loss's slopes at `w` as the dual point, once they are made feasible."""
    data, regularizer = problem
    scores = data.scores(w) if scores is None else scores
    upper, u = problem.objective(w, scores), data.slope(scores)
    if unpenalised(problem):
        return Bounds(upper, _lower(data, _orthogonal(data, u, data.rows), 0.0))
    if free := (data.rows.intercept and not regularizer.ridge[-1, 0]):
        u = _orthogonal(data, u, Rows(np.empty((len(u), 0)), True))
    v = -(data.back(u) if free or gradient is None else gradient)
    if regularizer.ridge[0, 0]:
        # A free intercept has no slope left, and the stand-in ridge keeps it at 0.
        v[len(v) - free :] = 0
        best = regularizer.minimiser(v, 1.0 * (regularizer.ridge == 0))
        return Bounds(upper, _lower(data, u, np.vdot(v, best) - regularizer.value(best)))
    v = v[: regularizer.columns]
    if regularizer.l1 is not None:
        size = np.abs(v).max() / regularizer.l1[0, 0]
    else:
        assert regularizer.penalty and regularizer.penalty.dual_norm
        size = regularizer.penalty.dual_norm(outputs(v))
    return Bounds(upper, _lower(data, u / max(size, 1), 0.0))


def _lower(data: Data, u: Scores, conjugate: float) -> float:
    with np.errstate(invalid="ignore"):
        terms = np.where(data.weight > 0, data.term.conjugate(u, data.y) - u * data.offset, 0)
    value = -float((data.weight * terms).sum()) - conjugate
    return value if value > 0 else 0.0  # No loss or penalty is negative.


def _orthogonal(data: Data, u: Scores, free: Rows) -> Scores:
    """The slopes after a Newton step in unpenalised columns, which leaves those no gradient.

    Moving along the curvature keeps a slope in its conjugate's domain if the step is short.
    """
    diagonal = free.diagonal(data.curvature(u))
    scale = np.divide(1, np.sqrt(diagonal), np.zeros_like(diagonal), where=diagonal > 0)

    def change(x: np.ndarray) -> Scores:
        return data.term.bend(u, data.y, free.dot(scale * x.reshape(scale.shape)))

    def back(u: Scores) -> np.ndarray:
        return (scale * free.back(data.weight * u)).ravel()

    # By Cauchy-Schwarz, the largest that a column's gradient could be.
    most = np.sqrt(free.diagonal(data.weight) * (data.weight * u * u).sum(axis=0, keepdims=True))
    hessian = LinearOperator((scale.size,) * 2, lambda x: back(change(x)), dtype=float)
    floor = 1e-14 * (scale * most).max()
    with np.errstate(all="ignore"):
        step = cg(hessian, back(u), rtol=0, atol=floor, maxiter=min(20 * scale.size, 2000))[0]
        moved = u - change(step)
        feasible = (np.abs(free.back(data.weight * moved)) <= 1e-11 * most).all()
    return moved if feasible else np.zeros_like(u)
