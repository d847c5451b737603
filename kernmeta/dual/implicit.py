"""Implicit differentiation: the one rule that every solver's answer is differentiated by.

jaxopt's `custom_root` is reverse-mode only and solves the normal equations, which float32 cannot
afford. So its `root_jvp` is called from a `custom_jvp`, with a solver that suits each system.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float, PyTree

from kernmeta import linalg

Operator = Callable[[Array], Array]


class System(NamedTuple):
    """The optimality condition near a solution, in coordinates `x` that are zero there.

    Attributes:
        lift: `lift(x, args)` is the point that `x` stands for.
        condition: `condition(x, args)` stays constant as the solution follows `args`. Its Jacobian
            in `x` must be symmetric.
        solve: `solve(jacobian, b)` inverts that Jacobian.
    """

    lift: Callable[[Array, Any], Array]
    condition: Callable[[Array, Any], Array]
    solve: Callable[[Operator, Array], Array]


def solve_by_cg(jacobian: Operator, b: Float[Array, "..."]) -> Float[Array, "..."]:
    """Conjugate gradients. A derivative has no flag to carry, so a failed solve gives NaN."""
    tol = 100 * float(jnp.finfo(b.dtype).eps)
    found = linalg.conjugate_gradient(jacobian, b, tol=tol, max_steps=max(500, b.size))
    return jnp.where(found.gap <= 1e-3, found.value, jnp.nan)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def differentiable(linearize: Callable[[Array, Any], System], value: Array, args: PyTree) -> Array:
    """Returns `value`, a solution for `args`, with the derivative that `linearize` implies."""
    return value


@partial(differentiable.defjvp, symbolic_zeros=True)
def _tangent(
    linearize: Callable[[Array, Any], System], primals: PyTree, tangents: PyTree
) -> tuple[Array, Array]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "JAXopt is no longer maintained")
        # Imported here because it takes half a second, and only derivatives need it.
        from jaxopt.implicit_diff import root_jvp

    # Going through the wrapper again makes this rule differentiable in its turn.
    value, args = differentiable(linearize, *primals), primals[1]
    system = linearize(value, args)
    leaves, tree = jax.tree.flatten(args)
    dots = {
        index: dot
        for index, dot in enumerate(jax.tree.leaves(tangents[1]))
        if not isinstance(dot, SymbolicZero)
    }
    moving = {index: leaves[index] for index in dots}

    def of_moving(function: Callable[[Array, Any], Array]) -> Callable[[Array, PyTree], Array]:
        def merged(new: PyTree) -> PyTree:
            return jax.tree.unflatten(tree, [new.get(i, leaf) for i, leaf in enumerate(leaves)])

        return lambda x, new: function(x, merged(new))

    def solve(jacobian: Operator, b: Array) -> Array:
        return lax.custom_linear_solve(jacobian, b, system.solve, symmetric=True)

    zero = jnp.zeros_like(value)
    dx = root_jvp(of_moving(system.condition), zero, (moving,), (dots,), solve)
    return value, jax.jvp(of_moving(system.lift), (zero, moving), (dx, dots))[1]
