"""`minimize` and `moreau_envelope`: from users' arguments to a solver, and back."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from kernmeta.convex import auto, duality
from kernmeta.convex.acceleration import Envelope, catalyst, quickening
from kernmeta.convex.majorization import smm
from kernmeta.convex.penalties import Penalty, Weights, outputs
from kernmeta.convex.problems import Problem, as_weights, problem
from kernmeta.convex.solvers import Callback, Found, Solver, fista, ista, run
from kernmeta.convex.stochastic import miso, saga, svrg
from kernmeta.errors import NumericalError, at_least, choose, positive
from kernmeta.solution import Solution

_BASES = {f.__name__: f() for f in (ista, fista, svrg, saga, miso, smm)}
SOLVERS: dict[str, Solver] = _BASES | {
    f"{wrap.__name__}-{name}": wrap(base)
    for wrap in (catalyst, quickening)
    for name, base in _BASES.items()
}


class Minimum(Solution):
    """A `Solution` in NumPy's float64, whose gap is relative.

    Attributes:
        intercept: One for each output; 0 unless it was asked for.
        objective: At the answer. NaN if the penalty has no value.
        criterion: What `gap` is: "duality gap" or "fixed-point residual".
    """

    intercept: Float[np.ndarray, "..."]
    objective: float
    criterion: str


def minimize(
    x: Any,
    y: Any,
    *,
    loss: str,
    l2: float = 0.0,
    l1: float = 0.0,
    centre: Any = None,
    solver: str | Solver = "auto",
    tol: float = 1e-6,
    penalty: Penalty | None = None,
    intercept: bool = False,
    weights: Any = None,
    start: Any = None,
    max_steps: int | None = None,
    seed: int = 0,
    callback: Callback | None = None,
) -> Minimum:
    """Minimises `mean loss(x w, y) + (l2/2) |w - centre|^2 + l1 |w - centre|_1`.

    Args:
        x: Rows `[n, p]`, dense or SciPy sparse.
        y: `[n]` or `[n, c]`: values for "square", -1 and 1 for "logistic" and "squared_hinge", and
            labels from 0 or one-hot rows for "multinomial".
        loss: One of those four.
        l2: The ridge penalty.
        l1: The Lasso penalty.
        centre: Where the penalties are least. Zero by default.
        solver: "auto", a name in `SOLVERS`, or a `Solver`.
        tol: The duality gap to reach, over the objective.
        penalty: A further `Penalty`, in place of `l1`.
        intercept: Also fit an intercept, which has no penalty.
        weights: Of the rows, in the mean.
        start: Weights or an earlier answer to start from.
        max_steps: The most passes over the data. By default, from 2,000 to 20,000 by its size.
        seed: Fixes the order of the rows.
        callback: Called as `callback(steps, objective, gap)` after each pass. True stops the solve.

    Returns:
        The weights, `[p]` for one output and otherwise `[p, c]`. Check `converged`.

    >>> found = minimize(np.eye(2), [3.0, 0.5], loss="square", l1=0.5)
    >>> found.value.round(5).tolist(), found.converged
    ([2.0, 0.0], True)
    """
    penalties: dict[str, Any] = {"l2": l2, "l1": l1, "centre": centre, "penalty": penalty}
    posed = problem(x, y, loss=loss, intercept=intercept, weights=weights, **penalties)
    w, p = posed.zeros(), posed.regularizer.columns
    centre = w[:p].copy() if centre is None else as_weights("centre", centre, *w[:p].shape)
    if start is not None:
        given = start.value if isinstance(start, Solution) else start
        w[:p] = as_weights("start", given, *centre.shape) - centre
        w[p:] = getattr(start, "intercept", 0)
    found = _solve(posed, w, solver, tol, max_steps, seed, callback)
    shaped = outputs if np.ndim(y) == 1 else np.asarray
    fields = shaped(centre + found.w[:p]), found.gap, found.steps, bool(found.gap <= tol)
    answer = Minimum._make(fields)
    answer.intercept = shaped(found.w[p:].sum(axis=0, keepdims=True))[0]
    answer.objective, answer.criterion = found.objective, duality.criterion(posed)
    return answer


def _solve(
    posed: Problem,
    w: Weights,
    solver: str | Solver,
    tol: float,
    max_steps: int | None = None,
    seed: int = 0,
    callback: Callback | None = None,
) -> Found:
    if max_steps is None:
        max_steps = int(np.clip(1e10 / (posed.data.rows.x.size * w.shape[1] + 1), 2000, 20_000))
    at_least(0, tol=tol, max_steps=max_steps, seed=seed)
    chosen = solver if isinstance(solver, Solver) else choose("solver", solver, _NAMED)
    method: Callable = partial(run, chosen) if chosen else auto.solve
    return method(posed, w, tol, int(max_steps), seed, callback)


_NAMED: dict[str, Solver | None] = {"auto": None, **SOLVERS}


def moreau_envelope(
    posed: Problem, w: Any, smoothing: float, *, solver: str | Solver = "auto", tol: float = 1e-10
) -> Envelope:
    """`min_z objective(z) + (smoothing/2) |z - w|^2`: smooth, and least where the objective is.

    Args:
        posed: What `convex.problem` returns.
        w: The point, as an offset from the centre, with any intercept last.
        smoothing: Positive. The gradient is Lipschitz with this constant.
        solver: As for `minimize`.
        tol: The relative gap of the inner minimisation.
    """
    positive(smoothing=float(smoothing))
    anchor = as_weights("w", w, *posed.zeros().shape)
    found = _solve(posed.around(anchor, smoothing), anchor, solver, tol)
    if not found.gap <= tol:
        raise NumericalError(f"The envelope's gap stopped at {found.gap:.2g}. Raise tol.")
    value, gradient, point = Envelope.of(posed, anchor, smoothing, found.w)
    return Envelope(value, gradient.reshape(np.shape(w)), point.reshape(np.shape(w)))
