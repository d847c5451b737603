"""Stochastic majorisation-minimisation (Mairal 2013): minimise a running mean of upper bounds."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from kernmeta.convex.penalties import Weights
from kernmeta.convex.problems import Problem
from kernmeta.convex.solvers import Solver

_BATCHES = 64


class Surrogate(NamedTuple):
    """A family of upper bounds that is linear in its parameters, so that they can be averaged.

    Attributes:
        at: `at(batch, w)` gives the parameters of a bound on the batch's loss that is tight at `w`.
        minimize: `minimize(parameters, w)` minimises that bound plus any penalty, from `w`.
    """

    at: Callable[[Any, Any], PyTree]
    minimize: Callable[[PyTree, Any], Any]


class Averaged(NamedTuple):
    w: Any
    parameters: PyTree
    count: Any


def advance(surrogate: Surrogate, state: Averaged, batch: Any, share: Any) -> Averaged:
    """One step, in which the batch's bound gets `share` of the mean. It works under `jit`."""
    new = surrogate.at(batch, state.w)
    old = new if state.parameters is None else state.parameters
    mean = jax.tree.map(lambda old, new: old + share * (new - old), old, new)
    return Averaged(surrogate.minimize(mean, state.w), mean, state.count + 1)


def proximal_gradient(problem: Problem) -> Surrogate:
    """The tangent plus a quadratic, whose parameter is its own minimiser."""
    # What a batch can be expected to curve.
    step = 1 / (problem.data.smoothness + _BATCHES * problem.data.curves.max())
    return Surrogate(
        lambda batch, w: w - step * batch.gradient(w), lambda v, w: problem.prox(v, step)
    )


def smm(surrogate: Callable[[Problem], Surrogate] = proximal_gradient) -> Solver:
    """Its error falls as a power of the passes, where the other solvers' falls exponentially.

    Args:
        surrogate: Makes the `Surrogate` of a problem. Its batches are problems too.
    """

    def init(problem: Problem, w: Weights, old: Averaged | None) -> Averaged:
        return Averaged(w, None, 0) if old is None else old

    def step(problem: Problem, state: Averaged, rng: np.random.Generator) -> Averaged:
        bounds, order = surrogate(problem), rng.permutation(len(problem.data.y))
        for index in np.array_split(order, min(_BATCHES, len(order))):
            share = (1 + state.count / _BATCHES) ** -0.5
            state = advance(bounds, state, problem._replace(data=problem.data.take(index)), share)
        return state

    # A wrapper gains nothing without a linear rate, so its term is too weak to slow the solver.
    return Solver(init, step, lambda problem: problem.data.smoothness / _BATCHES, restarts=False)
