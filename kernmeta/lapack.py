"""Cholesky factors and triangular solves that are safe to batch on a CPU.

jaxlib hands a large batch to XLA's thread pool, and blocks one of that pool's threads until it is
done. Once as many such calls overlap as there are cores, the process hangs for good. A small batch
runs in place, so under `vmap` these functions loop over small batches.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

_IN_PLACE = 200_000  # jaxlib's limit, in matrices times their cost, which is at most `n n m`.


def _in_small_batches(function: Callable[..., Array]) -> Callable[..., Array]:
    @jax.custom_batching.custom_vmap
    def batched(*arrays: Array) -> Array:
        batch, n = arrays[0].shape[:-2], arrays[0].shape[-1]
        size = max((_IN_PLACE - 1) // max(n * n * max(n, arrays[-1].shape[-2]), 1), 1)
        if (count := math.prod(batch)) <= size:
            return function(*arrays)

        def looped(*arrays: Array) -> Array:
            rows = jnp.minimum(jnp.arange(-(-count // size) * size), count - 1).reshape(-1, size)
            found = lax.map(lambda a: function(*a), [lax.collapse(a, 0, -2)[rows] for a in arrays])
            return lax.collapse(found, 0, 2)[:count].reshape(*batch, *found.shape[2:])

        return lax.platform_dependent(*arrays, cpu=looped, default=function)

    @batched.def_vmap
    def widen(size: int, mapped: list[bool], *arrays: Array) -> tuple[Array, bool]:
        pairs = zip(arrays, mapped, strict=True)
        return batched(*(a if has else lax.broadcast(a, (size,)) for a, has in pairs)), True

    # `custom_vmap` has no reverse mode. The solvers' own rules never ask for this derivative.
    safe = jax.custom_jvp(functools.wraps(function)(lambda *arrays: batched(*arrays)))
    safe.defjvp(lambda primals, tangents: (safe(*primals), jax.jvp(function, primals, tangents)[1]))
    return safe


def _cholesky(matrix: Float[Array, "*b n n"]) -> Float[Array, "*b n n"]:
    """The lower factor of a symmetric matrix; NaN unless it is positive definite."""
    # LAPACK is column-major, so the transpose saves a copy.
    return lax.linalg.cholesky(matrix.mT, symmetrize_input=False)


cholesky = _in_small_batches(_cholesky)


@_in_small_batches
def inverse_cholesky(matrix: Float[Array, "*b n n"]) -> Float[Array, "*b n n"]:
    """The inverse of `cholesky(matrix)`."""
    eye = jnp.broadcast_to(jnp.eye(matrix.shape[-1], dtype=matrix.dtype), matrix.shape)
    return lax.linalg.triangular_solve(_cholesky(matrix), eye, lower=True, transpose_a=True).mT


@_in_small_batches
def solve_factored(factor: Float[Array, "*b n n"], rows: Float[Array, "*b c n"]) -> Array:
    """`rows @ inverse(matrix)`, given `cholesky(matrix)`."""
    solve = functools.partial(lax.linalg.triangular_solve, factor, left_side=True, lower=True)
    return solve(solve(rows.mT), transpose_a=True).mT
