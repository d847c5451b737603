"""The square loss: kernel ridge regression around the prior, by one Cholesky factor."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from kernmeta import linalg
from kernmeta.dual.implicit import System, differentiable
from kernmeta.dual.problem import Problem
from kernmeta.solution import Solution

# The share of the targets' size that rounding may reach before the answer is called spoiled.
_NOISE_LIMIT = 1e-2


def solve(problem: Problem, tol: float, max_steps: int | None) -> Solution:
    """Solves `dual @ (gram + diag(1 / weights)) = targets - prior`. It is direct: one step."""
    fixed = lax.stop_gradient(problem)
    factor = linalg.factorize(linalg.add_diagonal(fixed.gram, _ridge(fixed)))
    dual = linalg.solve_factored(factor, fixed.targets - fixed.prior)
    gap = jnp.sum(fixed.weights * _residual(dual, fixed) ** 2) / 2
    converged = ~fixed.spoiled(dual, _NOISE_LIMIT)
    value = differentiable(_linearize, dual, (problem, factor))
    return Solution(value, gap, jnp.int32(1), converged)


def _ridge(problem: Problem) -> Float[Array, "1 n"]:
    return 1 / jnp.where(problem.weights == 0, 1, problem.weights)


def _residual(dual: Float[Array, "c n"], problem: Problem) -> Float[Array, "c n"]:
    return problem.scores(dual) - problem.targets + dual * _ridge(problem)


def _linearize(dual: Float[Array, "c n"], args: tuple[Problem, Array]) -> System:
    return System(
        lift=lambda x, _: dual + x,
        condition=lambda x, moved: _residual(dual + x, moved[0]),
        solve=lambda _, b: linalg.solve_factored(args[1], b),
    )
