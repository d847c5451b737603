"""The Crammer-Singer hinge loss, by ADMM with an adaptive penalty.

The dual minimises `<dual, dual @ gram> / 2 + <dual, prior - targets>` over the feasible set:
`dual <= weights targets`, with each example's entries summing to 0.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from kernmeta import linalg
from kernmeta.dual.implicit import System, differentiable, solve_by_cg
from kernmeta.dual.problem import Problem
from kernmeta.solution import Solution

_MAX_STEPS = 4000
_NOISE_LIMIT = 1e-4
_BLOCK = 20  # Steps that share one inverse.
_RELAXATION = 1.6


class _Admm(NamedTuple):
    dual: Float[Array, "c n"]
    slope: Float[Array, "c n"]
    multiplier: Float[Array, "c n"]
    free: Bool[Array, "c n"]
    penalty: Float[Array, ""]
    error: Float[Array, ""]
    steps: Int[Array, ""]


def solve(problem: Problem, tol: float, max_steps: int | None) -> Solution:
    """Stops when a projected gradient step, in units of scores, is within `tol` or rounding."""
    fixed = lax.stop_gradient(problem)
    budget = _MAX_STEPS if max_steps is None else max_steps
    block = min(_BLOCK, budget)
    penalty = _first_penalty(fixed)
    zero = jnp.zeros_like(fixed.targets)
    first = _Admm(
        zero, _slope(zero, fixed), zero, zero == 0, penalty, penalty + jnp.inf, jnp.int32(0)
    )
    last = lax.while_loop(
        lambda s: (s.error > tol) & (s.steps + block <= budget),
        lambda s: _run_block(s, fixed, penalty, block),
        first,
    )
    slack = fixed.weights * fixed.targets - last.dual
    gap = jnp.sum(slack * (last.slope.max(axis=0, keepdims=True) - last.slope))
    converged = (last.error <= tol) & ~fixed.spoiled(last.dual, _NOISE_LIMIT)
    dual = jnp.where(jnp.isnan(gap), jnp.nan, last.dual)
    return Solution(differentiable(_linearize, dual, problem), gap, last.steps, converged)


def _slope(dual: Float[Array, "c n"], problem: Problem) -> Float[Array, "c n"]:
    slope = problem.scores(dual) - problem.targets
    return slope - slope.mean(axis=0, keepdims=True)


def _first_penalty(problem: Problem) -> Float[Array, ""]:
    """About the harmonic mean of the Gram's eigenvalues, which ignores the few large ones."""
    real = problem.weights[0] != 0
    count = jnp.maximum(real.sum(), 1)
    size = jnp.trace(problem.gram) / count + 1e-6 / jnp.where(real.any(), problem.weights.max(), 1)
    diagonal = jnp.diagonal(linalg.inverse(problem.regularized(0.01 * size)))
    return linalg.divide(count, jnp.where(real, diagonal, 0).sum()) + 1e-3 * size


def _refine(v: Array, bound: Array, free: Array) -> tuple[Array, Array]:
    """One Newton step of the projection onto the feasible set, from a guess at the free entries.

    It works in the dual's own units. Projecting `bound - v` onto a simplex is the same in exact
    arithmetic, but loses a dual that is small beside its bound.
    """
    total, count, lowest = lax.reduce(
        (jnp.where(free, v, bound), free.astype(v.dtype), v - bound),
        tuple(jnp.array(start, v.dtype) for start in (0, 0, jnp.inf)),
        lambda a, b: (a[0] + b[0], a[1] + b[1], jnp.minimum(a[2], b[2])),
        dimensions=(0,),
    )
    shift = (total / count)[None]
    return jnp.minimum(v - shift, bound), (v - shift < bound) | ~(v - bound > lowest[None])


def _project(v: Array, bound: Array, free: Array) -> Array:
    """The exact projection. After one step the free set only shrinks, so the loop ends."""
    v -= v.min(axis=0, keepdims=True)  # A shift changes nothing, and this one avoids cancellation.

    def step(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        point, free = _refine(v, bound, carry[1])
        return point, free & carry[1], (carry[1] & ~free).any()

    return lax.while_loop(lambda c: c[2], step, (*_refine(v, bound, free), jnp.bool_(True)))[0]


def _run_block(state: _Admm, problem: Problem, first_penalty: Array, steps: int) -> _Admm:
    bound, rho = problem.weights * problem.targets, state.penalty
    inverse = linalg.inverse(problem.regularized(rho))

    def step(_: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        dual, multiplier, free = carry[:3]
        # Solving for the change since the block began keeps the inverse's error out of the answer.
        push = rho * (dual - state.dual) - multiplier - state.slope
        x = state.dual + linalg.matmul(push, inverse.T)
        v = dual + _RELAXATION * (x - dual) + multiplier / rho
        # The free set rarely changes, so one step of the projection keeps up with it.
        new, free = _refine(v, bound, free)
        return new, rho * (v - new), free, x, dual

    carry = (state.dual, state.multiplier, state.free, state.dual, state.dual)
    dual, multiplier, free, x, before = lax.fori_loop(0, steps, step, carry)
    balance = (jnp.sum((x - dual) ** 2) + 1e-30) / (jnp.sum((dual - before) ** 2) + 1e-30)
    penalty = rho * jnp.clip(balance**0.25, 1 / 3, 3)
    penalty = jnp.clip(penalty, 1e-3 * first_penalty, 1e2 * first_penalty)

    dual = _project(dual + multiplier / rho, bound, free)
    slope = _slope(dual, problem)
    # A longer step would let entries rest near their bounds, in the wrong active set.
    unit = jnp.maximum(first_penalty, linalg.divide(jnp.ones_like(rho), problem.weights.max()))
    error = unit * jnp.abs(dual - _project(dual - slope / unit, bound, free)).max()
    error -= 16 * problem.noise(dual)
    return _Admm(dual, slope, multiplier, free, penalty, error, state.steps + steps)


def _linearize(dual: Float[Array, "c n"], problem: Problem) -> System:
    """Entries at their bound follow it, and the free ones keep their slopes level."""
    bound = problem.weights * problem.targets
    # The allowance covers the rounding of `bound`, which the compiler may fuse in another way.
    free = (dual < bound * (1 - 4 * problem.eps)) & (problem.weights != 0)
    share = linalg.divide(
        free.astype(dual.dtype), free.sum(axis=0, keepdims=True).astype(dual.dtype)
    )
    damping = lax.stop_gradient(problem.eps * jnp.diagonal(problem.gram).max() + 1e-20)

    def level(x: Array) -> Array:
        x = jnp.where(free, x, 0)
        return x - share * x.sum(axis=0, keepdims=True)

    def lift(x: Array, moved: Problem) -> Array:
        shift = jnp.where(free, x, moved.weights * moved.targets - bound)
        return dual + shift - share * shift.sum(axis=0, keepdims=True)

    def condition(x: Array, moved: Problem) -> Array:
        # Duplicate rows make the system singular; damping at rounding's size picks a solution.
        return level(moved.scores(lift(x, moved)) - moved.targets + damping * x)

    return System(lift, condition, lambda jacobian, b: solve_by_cg(jacobian, level(level(b))))
