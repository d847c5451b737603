"""The softmax loss, by damped Newton steps, each found by conjugate gradients.

The optimum is the fixed point `dual = weights (targets - softmax(scores))`. There is no
preconditioner: on centred or low-rank Grams it stops the search early, far from the answer.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from kernmeta import linalg
from kernmeta.dual.implicit import System, differentiable, solve_by_cg
from kernmeta.dual.problem import Problem
from kernmeta.solution import Solution

_MAX_STEPS = 100
_NOISE_LIMIT = 1e-3


class _Newton(NamedTuple):
    dual: Float[Array, "c n"]
    change: Float[Array, ""]
    steps: Int[Array, ""]


def solve(problem: Problem, tol: float, max_steps: int | None) -> Solution:
    """Stops when a full Newton step would move no score by more than `10 tol`, or by rounding."""
    fixed = lax.stop_gradient(problem)
    budget = _MAX_STEPS if max_steps is None else max_steps
    ridge = _ridge(fixed)
    factor = linalg.factorize(fixed.regularized(ridge))
    # Start at the optimum of the loss's quadratic model. From 0, a large prior diverges.
    goal = len(fixed.targets) * fixed.targets - fixed.prior
    start = linalg.solve_factored(factor, goal - goal.mean(axis=0, keepdims=True))
    last = lax.while_loop(
        lambda s: (s.change > 10 * tol) & (s.steps < budget),
        lambda s: _step(s, fixed),
        _Newton(start, jnp.full((), jnp.inf, fixed.gram.dtype), jnp.int32(0)),
    )
    # The search is blind to a singular Gram's null space, which gradients see. One step with the
    # model's curvature settles that part of the dual, and barely moves the rest.
    dual = last.dual + linalg.solve_factored(factor, ridge * _residual(last.dual, fixed))
    residual = _residual(dual, fixed)
    gap = jnp.sum(residual * fixed.correction(residual)) / 2
    # A clearly negative gap means an indefinite Gram, on which the search stalls.
    converged = (last.change <= 10 * tol) & (gap >= -tol * fixed.weights.sum())
    converged &= ~fixed.spoiled(dual, _NOISE_LIMIT)
    value = differentiable(_linearize, dual, problem)
    return Solution(value, jnp.abs(gap), last.steps, converged)


def _ridge(problem: Problem) -> Float[Array, "1 n"]:
    """One over the weighted loss's curvature where all scores are equal."""
    return len(problem.targets) / jnp.where(problem.weights == 0, 1, problem.weights)


def _residual(dual: Float[Array, "c n"], problem: Problem) -> Float[Array, "c n"]:
    return _pull(problem.scores(dual), problem) - dual


def _top(scores: Float[Array, "c n"]) -> Bool[Array, "c n"]:
    return jnp.arange(len(scores))[:, None] == scores.argmax(axis=0, keepdims=True)


def _sum(x: Float[Array, "c n"]) -> Float[Array, "1 n"]:
    return x.sum(axis=0, keepdims=True)


def _pull(scores: Float[Array, "c n"], problem: Problem) -> Float[Array, "c n"]:
    """Minus the weighted loss's gradient. `1 - probability` would cancel, so it is a sum."""
    probability = jax.nn.softmax(scores, axis=0)
    sure = probability > 0.6
    rest = _sum(jnp.where(sure, 0, probability))
    targets = problem.targets
    return problem.weights * jnp.where(sure, targets - 1 + rest, targets - probability)


def _step(state: _Newton, problem: Problem) -> _Newton:
    scores = problem.scores(state.dual)
    probability, top = jax.nn.softmax(scores, axis=0), _top(scores)
    residual = _pull(scores, problem) - state.dual

    def hessian(v: Array) -> Array:
        v -= _sum(
            jnp.where(top, v, 0)
        )  # A shift changes nothing, and this one avoids cancellation.
        return problem.weights * probability * (v - _sum(probability * v))

    direction = linalg.conjugate_gradient(
        hessian, residual, tol=0.1, max_steps=50, metric=problem.correction
    ).value
    move = problem.correction(direction)

    # The search reads slopes only: differences of objective values are lost in float32.
    def overshoots(t: Array) -> Array:
        slope = jnp.sum(move * (state.dual + t * direction - _pull(scores + t * move, problem)))
        return (slope > jnp.sum(move * residual) / 2) & (t > 1e-9)

    t = lax.while_loop(overshoots, lambda t: t / 2, jnp.ones((), scores.dtype))
    dual = state.dual + t * direction
    return _Newton(dual, jnp.abs(move).max() - 16 * problem.noise(dual), state.steps + 1)


def _linearize(dual: Float[Array, "c n"], problem: Problem) -> System:
    """With `R R'` the loss's Hessian, a move `R x` makes the Jacobian `I + R' gram R`."""
    scores = problem.scores(dual)
    top, roots = _top(scores), jnp.exp(jax.nn.log_softmax(scores, axis=0) / 2)
    others = jnp.where(top, 0, roots)
    mix = others / (1 + _sum(jnp.where(top, roots, 0)))
    scale = linalg.root(problem.weights) * others

    def spread(x: Array) -> Array:
        x = scale * (x - mix * _sum(others * x))
        return jnp.where(top, -_sum(x), x)

    def lift(x: Array, moved: Problem) -> Array:
        pulled = dual + problem.weights * (moved.targets - problem.targets)
        return pulled * linalg.divide(moved.weights, problem.weights) + spread(x)

    def condition(x: Array, moved: Problem) -> Array:
        return x + jax.linear_transpose(spread, dual)(moved.scores(lift(x, moved)))[0]

    return System(lift, condition, solve_by_cg)
