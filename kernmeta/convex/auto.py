"""`solver="auto"`: picks a method for the problem, tries it in float32, and certifies in float64."""

import numpy as np

from kernmeta.convex import duality, newton, working
from kernmeta.convex.penalties import Weights
from kernmeta.convex.problems import Problem
from kernmeta.convex.solvers import Callback, Found, fista, run

_WORTH_ROUNDING = 2**17  # Entries of `x`.
_PATIENCE = 12


def solve(
    problem: Problem,
    w: Weights,
    tol: float,
    max_steps: int,
    seed: int = 0,
    callback: Callback | None = None,
) -> Found:
    if problem.regularizer.penalty:
        return run(fista(), problem, w, tol, max_steps, seed, callback)
    method = newton.iterates if problem.regularizer.smooth else working.iterates
    steps, target = 0, tol

    def certified(w: Weights) -> Found:
        bounds = duality.bounds(problem, w)
        return Found(w, duality.relative(problem, bounds), bounds.upper, steps)

    for dtype in [np.float32, float][problem.data.rows.x.size < _WORTH_ROUNDING :]:
        best, level, since = np.inf, np.inf, steps
        for count, now in enumerate(method(problem, w, dtype)):
            (w, estimate, value), steps = now, steps + (count > 0)
            if estimate <= target or steps >= max_steps or callback:
                found = certified(w)
                stop = callback and callback(steps, found.objective, found.gap)
                if stop or found.gap <= tol or steps >= max_steps:
                    return found
                if estimate <= target:
                    target = estimate / 4
                    if dtype is np.float32:
                        break
            if estimate < 0.9 * best or value < level * (1 - 1e-11):
                best, level, since = min(best, estimate), value, steps
            if steps > since + _PATIENCE:
                break
    return certified(w)
