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
    # Newton's error after a step is far below the step's size.
    last = lax.while_loop(
        lambda s: (s.change > 10 * tol) & (s.steps < budget),
        lambda s: _step(s, fixed),
        _Newton(_ridge_start(fixed), jnp.full((), jnp.inf, fixed.gram.dtype), jnp.int32(0)),
    )
    residual = _pull(fixed.scores(last.dual), fixed) - last.dual
    gap = jnp.sum(residual * fixed.correction(residual)) / 2
    # A clearly negative gap means an indefinite Gram, on which the search stalls.
    converged = (last.change <= 10 * tol) & (gap >= -tol * fixed.weights.sum())
    converged &= ~fixed.spoiled(last.dual, _NOISE_LIMIT)
    value = differentiable(_linearize, last.dual, problem)
    return Solution(value, jnp.abs(gap), last.steps, converged)


def _ridge_start(problem: Problem) -> Float[Array, "c n"]:
    """The optimum of the loss's quadratic model at equal scores. From 0, a large prior diverges."""
    ways, real = len(problem.targets), problem.weights != 0
    factor = linalg.factorize(problem.regularized(ways / jnp.where(real, problem.weights, 1)))
    goal = ways * problem.targets - problem.prior
    return linalg.solve_factored(factor, goal - goal.mean(axis=0, keepdims=True))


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
