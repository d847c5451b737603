"""`solver="auto"`: picks a method, tries it in float32, and certifies in float64."""

import numpy as np

from kernmeta.convex import duality, newton, working
from kernmeta.convex.penalties import Weights
from kernmeta.convex.problems import Problem
from kernmeta.convex.solvers import Callback, Found, Progress, fista, run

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

    def certified(now: Progress) -> Found:
        if now.certain:
            return Found(now.w, now.gap, now.objective, steps)
        bounds = duality.bounds(problem, now.w)
        return Found(now.w, duality.relative(problem, bounds), bounds.upper, steps)

    for dtype in [np.float32, float][problem.data.rows.x.size < _WORTH_ROUNDING :]:
        best, level, since = np.inf, np.inf, steps
        for count, now in enumerate(method(problem, w, dtype)):
            w, steps = now.w, steps + (count > 0)
            if now.gap <= target or steps >= max_steps or callback:
                found = certified(now)
                stop = callback and callback(steps, found.objective, found.gap)
                if stop or found.gap <= tol or steps >= max_steps:
                    return found
                if now.gap <= target:
                    target = now.gap / 4
                    if dtype is np.float32:
                        break
            if now.gap < 0.9 * best or now.objective < level * (1 - 1e-11):
                best, level, since = min(best, now.gap), now.objective, steps
            if steps > since + _PATIENCE:  # Rounding has halted it.
                break
    return certified(now)
