"""Products and positive definite solves at full precision on every device.

Right-hand sides are rows, `[columns, n]`, so that the long axis is the contiguous one.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float, Int

from kernmeta import lapack
from kernmeta.solution import Solution

_FULL = lax.Precision.HIGHEST
# Up to this size, unrolled arithmetic costs less than a call into LAPACK.
_UNROLLED = 5
# From this size, OpenBLAS wakes threads of its own, which then fight XLA's for the cores.
_BLOCK = 32
# Up to this size, the factor is kept inverted, so that a solve is two matrix products.
_INVERTED = 160


def matmul(
    a: Float[Array, "n k"], b: Float[Array, "k m"], precision: lax.Precision | None = _FULL
) -> Float[Array, "n m"]:
    """`a @ b`, at full precision unless told otherwise: a TPU's or GPU's default is lower.

    On a CPU, XLA has a fast product, and a slow one that wakes a thread pool. It takes the slow one
    for tiny matrices and for a transposed left side, so this keeps clear of both.
    """
    sizes = (*a.shape, b.shape[1])
    if min(sizes) <= 1:
        return jnp.matmul(a, b, precision=precision)
    return jnp.sum(a[:, :, None] * b[None], axis=1) if max(sizes) < 8 else _product(precision, a, b)


def inner(
    a: Float[Array, "n d"], b: Float[Array, "m d"], precision: lax.Precision | None = _FULL
) -> Float[Array, "n m"]:
    """The inner product of each row of `a` with each row of `b`."""
    return matmul(a, b.T, precision)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _product(precision: lax.Precision | None, a: Array, b: Array) -> Array:
    return jnp.matmul(lax.optimization_barrier(a), b, precision=precision)


@partial(_product.defjvp, symbolic_zeros=True)
def _product_tangent(precision: lax.Precision | None, primals: tuple, tangents: tuple) -> tuple:
    def product(a: Array, b: Array) -> Array:
        # In reverse mode the cotangent becomes the left side, so the barrier goes on the result.
        return lax.optimization_barrier(jnp.matmul(a, b, precision=precision))

    (a, b), (da, db) = primals, tangents
    terms = [] if isinstance(da, SymbolicZero) else [product(da, b)]
    terms += [] if isinstance(db, SymbolicZero) else [product(db.T, a.T).T]
    return _product(precision, a, b), sum(terms[1:], terms[0])


def divide(a: Float[Array, "..."], b: Float[Array, "..."]) -> Float[Array, "..."]:
    """`a / b`, and 0 with a zero derivative where `b` is 0."""
    return jnp.where(b == 0, 0, a / jnp.where(b == 0, 1, b))


def root(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """The square root, with a zero derivative at 0."""
    return jnp.where(x == 0, 0, jnp.sqrt(jnp.where(x == 0, 1, x)))


def normalize(z: Float[Array, "n d"]) -> Float[Array, "n d"]:
    """Scales rows to unit length. A zero row stays zero."""
    return z * divide(jnp.ones((), z.dtype), root(jnp.sum(z * z, axis=-1, keepdims=True)))


def unit_rows(x: Float[np.ndarray, "*n d"]) -> Float[np.ndarray, "*n d"]:
    """`normalize`, on the host."""
    return x / np.maximum(np.sqrt(np.vecdot(x, x)), 1e-30)[..., None]


def add_diagonal(matrix: Float[Array, "n n"], values: Float[Array, " #n"]) -> Float[Array, "n n"]:
    """`matrix + diag(values)`."""
    return jnp.where(jnp.eye(len(matrix), dtype=bool), matrix + jnp.atleast_2d(values), matrix)


def factorize(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """A Cholesky factor for `solve_factored`; NaN unless `matrix` is positive definite."""
    return _inverse_cholesky(matrix) if len(matrix) <= _INVERTED else lapack.cholesky(matrix)


def solve_factored(factor: Float[Array, "n n"], rows: Float[Array, "c n"]) -> Float[Array, "c n"]:
    """`rows @ inverse(matrix)`, given `factorize(matrix)`."""
    if len(factor) <= _INVERTED:
        return matmul(matmul(rows, factor.T), factor)
    return lapack.solve_factored(factor, rows)


def inverse(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The inverse of a positive definite matrix."""
    factor = _inverse_cholesky(matrix)
    return matmul(factor.T, factor)


@jax.custom_jvp
def whitening(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The lower `B` with `B matrix B' = I`. Unlike an eigenbasis's, its derivative is bounded."""
    return lapack.inverse_cholesky(matrix)


@whitening.defjvp
def _whitening_tangent(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    factor, size = whitening(*primals), len(*primals)
    half = jnp.tri(size, dtype=factor.dtype) - jnp.eye(size, dtype=factor.dtype) / 2
    return factor, -matmul(half * inner(matmul(factor, *tangents), factor), factor)


@jax.custom_jvp
def gaussian_energy(matrix: Float[Array, "n n"], rows: Float[Array, "c n"]) -> Float[Array, ""]:
    """Minus the log density of `rows` under `Normal(0, matrix)`, without the term in `2 pi`."""
    factor = _inverse_cholesky(matrix)
    return jnp.sum(matmul(rows, factor.T) ** 2) / 2 - len(rows) * jnp.log(jnp.diag(factor)).sum()


@gaussian_energy.defjvp
def _energy_tangent(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    (matrix, rows), (dmatrix, drows) = primals, tangents
    factor = _inverse_cholesky(matrix)
    solved = matmul(matmul(rows, factor.T), factor)
    slope = len(rows) * matmul(factor.T, factor) - matmul(solved.T, solved)
    return gaussian_energy(matrix, rows), jnp.sum(slope * dmatrix) / 2 + jnp.sum(solved * drows)


def _inverse_cholesky(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """The inverse of the lower Cholesky factor. Unlike the full inverse, it is stable to apply."""
    n = len(matrix)
    if n <= _UNROLLED:
        return _eliminate(matrix)
    if n < _BLOCK or n > _INVERTED:
        return lapack.inverse_cholesky(matrix)
    half = n // 2
    top = _inverse_cholesky(matrix[:half, :half])
    below = matmul(matrix[half:, :half], top.T)
    bottom = _inverse_cholesky(matrix[half:, half:] - matmul(below, below.T))
    corner = -matmul(bottom, matmul(below, top))
    return jnp.block([[top, jnp.zeros((half, n - half), matrix.dtype)], [corner, bottom]])


def _eliminate(matrix: Float[Array, "n n"]) -> Float[Array, "n n"]:
    """Gaussian elimination in place: each cleared column takes a column of the inverse factor."""
    index = np.arange(len(matrix))
    pivots = []
    for k in index:
        pivot, at = matrix[k, k], index == k
        multiples = jnp.where(index > k, matrix[k] / pivot, 0)
        matrix = jnp.where(at[None], at[:, None], matrix)
        matrix -= multiples[:, None] * matrix[k][None]
        pivots.append(pivot)
    return jnp.tril(matrix) * lax.rsqrt(jnp.stack(pivots))[:, None]


class _Search(NamedTuple):
    x: Float[Array, "..."]
    residual: Float[Array, "..."]
    direction: Float[Array, "..."]
    image: Float[Array, "..."]
    square: Float[Array, ""]
    steps: Int[Array, ""]


def conjugate_gradient(
    operator: Callable[[Array], Array],
    b: Float[Array, "..."],
    *,
    tol: float,
    max_steps: int,
    metric: Callable[[Array], Array] | None = None,
) -> Solution:
    """Solves `operator(x) = b` or, with a `metric`, `x + operator(metric(x)) = b`.

    The second system is self-adjoint in the inner product `<x, metric(y)>`, which is then the one
    used. The search stops early, unconverged, if it meets curvature that is not positive.
    """
    measure = metric or (lambda x: x)
    # Squares of a very small or large right-hand side would leave float32's range.
    size = jnp.abs(b).max()
    b = divide(b, size)
    start = jnp.sum(b * measure(b))

    def step(s: _Search) -> _Search:
        product = operator(s.image) + s.direction if metric else operator(s.direction)
        curvature = jnp.sum((s.image if metric else s.direction) * product)
        length = jnp.where(curvature > 0, s.square / curvature, 0)
        residual = s.residual - length * product
        image = measure(residual)
        square = jnp.sum(residual * image)
        ratio = square / s.square
        return _Search(
            x=s.x + length * s.direction,
            residual=residual,
            direction=residual + ratio * s.direction,
            image=image + ratio * s.image if metric else s.image,
            square=square,
            steps=jnp.where(curvature > 0, s.steps + 1, max_steps),
        )

    first = _Search(jnp.zeros_like(b), b, b, measure(b), start, jnp.int32(0))
    goal = tol**2 * jnp.abs(start)
    last = lax.while_loop(lambda s: (s.square > goal) & (s.steps < max_steps), step, first)
    gap = jnp.sqrt(jnp.abs(divide(last.square, start)))
    return Solution(last.x * size, gap, last.steps, last.square <= goal)
