"""`solve_dual`: checks the arguments, removes padding and calls the loss's solver."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from kernmeta.dual import hinge, softmax, square
from kernmeta.dual.problem import Problem
from kernmeta.errors import InputError, choose, positive
from kernmeta.solution import Solution

_SOLVERS = {"square": square.solve, "softmax": softmax.solve, "hinge": hinge.solve}


def solve_dual(
    gram: Float[ArrayLike, "n n"],
    targets: Float[ArrayLike, "n c"],
    *,
    loss: str,
    strength: Float[ArrayLike, ""],
    prior: Float[ArrayLike, "n c"] | None = None,
    weights: Float[ArrayLike, " n"] | None = None,
    tol: float = 1e-5,
    max_steps: int | None = None,
) -> Solution:
    """Fits a kernel model around a prior.

    The scores `prior + gram @ value` minimise

        sum_i weights_i loss(scores_i, targets_i) + (strength / 2) trace(value' gram value).

    It works under `jit`, `vmap`, `grad` and `jvp`. `value` has derivatives in every array argument,
    by implicit differentiation; a derivative whose linear solve fails is NaN.

    Args:
        gram: The kernel between the support rows: symmetric and positive semidefinite.
        targets: Real values for "square"; one-hot labels for "softmax" and "hinge".
        loss: "square", "softmax" or "hinge" (Crammer-Singer).
        strength: How strongly the model is held to the prior. Positive.
        prior: The prior's scores on the support rows. Zero by default.
        weights: Non-negative, and 1 by default. A row of weight 0 is padding and may hold anything.
        tol: The accuracy sought, in units of scores.
        max_steps: The budget: by default 100 Newton steps (softmax) or 4,000 ADMM steps (hinge).

    Returns:
        The dual coefficients `[n, c]`, with the duality gap and whether they can be trusted.

    >>> solution = solve_dual(jnp.eye(2), jnp.array([[2.0], [4.0]]), loss="square", strength=3.0)
    >>> solution.value.tolist(), bool(solution.converged)
    ([[0.5], [1.0]], True)
    """
    choose("loss", loss, _SOLVERS)
    positive(strength=strength)
    if max_steps is not None and max_steps < 1:
        raise InputError(f"max_steps must be at least 1, not {max_steps}.")
    arrays = (gram, targets, strength, prior, weights)
    return _solve(*(x if x is None else jnp.asarray(x) for x in arrays), loss, tol, max_steps)


@partial(jax.jit, static_argnums=(5, 6, 7))
def _solve(
    gram: Array,
    targets: Array,
    strength: Array,
    prior: Array | None,
    weights: Array | None,
    loss: str,
    tol: float,
    max_steps: int | None,
) -> Solution:
    _check_shapes(gram, targets, strength, prior, weights, loss)
    dtype = jnp.result_type(gram, jnp.float32)
    prior = jnp.zeros_like(targets) if prior is None else prior
    gram, targets, prior, strength = (x.astype(dtype) for x in (gram, targets, prior, strength))
    real: Array | bool = True
    if weights is None:
        weights = jnp.ones(len(gram), dtype)
    else:
        # `where`, because a product with 0 would let a NaN in the padding through.
        real = (weights != 0)[:, None]
        gram = jnp.where(real & jnp.transpose(real), gram, 0)
        targets, prior = jnp.where(real, targets, 0), jnp.where(real, prior, 0)
    scaled = weights.astype(dtype)[None] / strength
    found = _SOLVERS[loss](Problem(gram, targets.T, prior.T, scaled), tol, max_steps)

    # Values cannot raise while tracing, so an impossible problem gives NaN.
    valid = (scaled >= 0).all()
    if loss != "square":
        total = targets.sum(axis=1, keepdims=True)
        valid &= (targets >= 0).all() & jnp.where(real, jnp.abs(total - 1) < 0.01, True).all()
    poison = jnp.where(valid, jnp.ones((), dtype), jnp.nan)
    gap = jax.lax.stop_gradient(found.gap * strength * poison)
    return Solution(found.value.T * poison, gap, found.steps, found.converged & jnp.isfinite(gap))


def _check_shapes(
    gram: Array,
    targets: Array,
    strength: Array,
    prior: Array | None,
    weights: Array | None,
    loss: str,
) -> None:
    if gram.ndim != 2 or gram.shape[0] != gram.shape[1] or not gram.size:
        raise InputError(f"gram must have shape [n, n], not {gram.shape}. Use vmap for a batch.")
    n = len(gram)
    if targets.ndim != 2 or len(targets) != n or targets.shape[1] < (1 if loss == "square" else 2):
        columns = "outputs" if loss == "square" else "classes"
        remedy = "Use y[:, None] for one output." if loss == "square" else "Use one-hot labels."
        raise InputError(f"targets must have shape [{n}, {columns}], not {targets.shape}. {remedy}")
    expected = {
        "strength": (strength, ()),
        "prior": (prior, targets.shape),
        "weights": (weights, (n,)),
    }
    for name, (array, shape) in expected.items():
        if array is not None and array.shape != shape:
            raise InputError(f"{name} must have shape {shape}, not {array.shape}.")
