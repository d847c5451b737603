"""The interface of a solver, the two full-gradient ones, and the loop that runs any of them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernmeta.convex import duality
from kernmeta.convex.duality import Bounds
from kernmeta.convex.penalties import Weights
from kernmeta.convex.problems import Problem

Callback = Callable[[int, float, float], object]


class Solver(NamedTuple):
    """An iterative method. Its state is anything with the present weights as its field `w`.

    Attributes:
        init: `init(problem, w, old)` returns a state that starts from `w`. A wrapper passes the
            `old` state of a problem with the same data, whose tables may be kept; otherwise None.
        step: `step(problem, state, rng)` makes one pass over the data.
        smoothing: `smoothing(problem)` is the strength of the proximal term that suits it best.
        restarts: False if, given an `old` state, it ignores `w`. Wrappers then skip choosing one.
    """

    init: Callable[[Problem, Weights, Any], Any]
    step: Callable[[Problem, Any, np.random.Generator], Any]
    smoothing: Callable[[Problem], float] = lambda problem: problem.data.smoothness
    restarts: bool = True


class Found(NamedTuple):
    """The best weights, their relative gap or residual, their objective, and the passes spent."""

    w: Weights
    gap: float
    objective: float
    steps: int


class Progress(NamedTuple):
    """An iterate of `auto`, with its relative gap, which may be `certain` or an estimate."""

    w: Weights
    gap: float
    objective: float
    certain: bool


class Iterate(NamedTuple):
    w: Weights


class _Momentum(NamedTuple):
    w: Weights
    ahead: Weights
    steps: int


def ista() -> Solver:
    """Proximal gradient descent."""
    return Solver(
        lambda problem, w, old: Iterate(w),
        lambda problem, state, rng: Iterate(problem.descend(state.w)),
    )


def fista() -> Solver:
    """With momentum (Beck and Teboulle 2009), which is dropped whenever it points uphill."""

    def step(problem: Problem, state: _Momentum, rng: np.random.Generator) -> _Momentum:
        w = problem.descend(state.ahead)
        count = 0 if np.vdot(state.ahead - w, w - state.w) > 0 else state.steps
        return _Momentum(w, w + count / (count + 3) * (w - state.w), count + 1)

    return Solver(lambda problem, w, old: _Momentum(w, w, 0), step)


def run(
    solver: Solver,
    problem: Problem,
    w: Weights,
    tol: float,
    max_steps: int,
    seed: int = 0,
    callback: Callback | None = None,
) -> Found:
    """Steps until the gap, from the best of all bounds so far, is within `tol`."""
    if problem.regularizer.penalty:  # The start must obey a constraint.
        w = problem.prox(w, 1e-15 / problem.data.smoothness)
    state, rng = solver.init(problem, w, None), np.random.default_rng(seed)
    best, due = Bounds(np.inf, 0.0), 0
    for steps in range(max_steps + 1):
        # A check costs as much as a pass, so they thin out unless someone is watching.
        if callback or steps in (due, max_steps):
            due = steps + 1 + int(steps**0.5)
            if duality.criterion(problem) == duality.GAP:
                now = duality.bounds(problem, state.w)
                w = state.w if now.upper <= best.upper else w
                best = Bounds(min(best.upper, now.upper), max(best.lower, now.lower))
                gap = duality.relative(problem, best)
            else:
                w, gap = state.w, duality.residual(problem, state.w)
                best = Bounds(problem.objective(w), 0.0)
            stop = callback and callback(steps, best.upper, gap)
            if stop or gap <= tol or steps == max_steps or not np.isfinite(state.w).all():
                break
        state = solver.step(problem, state, rng)
    return Found(w, gap, best.upper, steps)
