"""The alternative to implicit differentiation: autodiff through a solver's own steps."""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from kernmeta import linalg


def _simplex(v: Float[Array, "n c"]) -> Float[Array, "n c"]:
    sums = jnp.cumsum(jnp.sort(v, axis=1, descending=True), axis=1)
    shift = jnp.max((sums - 1) / jnp.arange(1, v.shape[1] + 1)[None], axis=1, keepdims=True)
    return jax.nn.relu(v - shift)


def solve(
    gram: Float[Array, "n n"],
    prior: Float[Array, "n c"],
    targets: Float[Array, "n c"],
    *,
    loss: str,
    strength: float,
    steps: int,
) -> Float[Array, "n c"]:
    """The dual, by Cholesky (square), Boehning's bound (softmax) or ADMM (hinge).

    The iterations are preconditioned by one inverse, so that they are few.
    """

    def inverse(ridge: Array | float, right: Array | None = None) -> Array:
        factor = jax.scipy.linalg.cho_factor(linalg.add_diagonal(gram, jnp.asarray(ridge)))
        return jax.scipy.linalg.cho_solve(factor, jnp.eye(len(gram)) if right is None else right)

    if loss == "square":
        return inverse(strength, targets - prior)
    if loss == "softmax":
        matrix = 2 * inverse(2 * strength)

        def bound(dual: Array, _: None) -> tuple[Array, None]:
            pull = targets - jax.nn.softmax(prior + linalg.matmul(gram, dual))
            return dual + linalg.matmul(matrix, pull - strength * dual), None

        return jax.lax.scan(bound, jnp.zeros_like(prior), length=steps)[0]

    rho = jax.lax.stop_gradient(len(gram) / jnp.trace(inverse(0.01 * jnp.diag(gram).mean())))
    matrix = inverse(rho)

    def admm(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        dual, scaled = carry
        x = linalg.matmul(matrix, rho * (dual - scaled) + targets - prior)
        v = dual + 1.6 * (x - dual) + scaled
        dual = (targets - _simplex(targets - strength * v)) / strength
        return (dual, v - dual), None

    return jax.lax.scan(admm, (jnp.zeros_like(prior),) * 2, length=steps)[0][0]


def matching(
    loss: str, strength: float, arrays: Sequence[Array], dual: np.ndarray
) -> tuple[Callable[[Array, Array, Array], Array], int]:
    """The solver with the fewest steps, by doubling from 10 to 640, within 1e-3 of `dual`."""
    for steps in (10 * 2**k for k in range(7)):
        candidate = partial(solve, loss=loss, strength=strength, steps=steps)
        error = np.linalg.norm(jax.jit(jax.vmap(candidate))(*arrays) - dual)
        if error <= 1e-3 * np.linalg.norm(dual):
            break
    return candidate, steps
