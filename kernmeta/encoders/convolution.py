"""Convolution and pooling: native on a GPU or TPU, and matrix products on a CPU.

XLA's own CPU convolution uses one core, and its weight gradient is up to 100 times too slow.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int8

from kernmeta.encoders import bilinear, winograd
from kernmeta.encoders.bilinear import Filters, Groups, Maps

_FEW_CHANNELS = 16  # Below this, Winograd's transforms cost more than they save.
_CACHE_BYTES = 2**20


class Moments(NamedTuple):
    """Each channel's sum and sum of squares, over images and positions."""

    total: Float[Array, " c"]
    squares: Float[Array, " c"]


def convolve(x: Maps, w: Filters, stride: int = 1, border: int = 0) -> Maps:
    """Correlates `x`, with `border` zeros around it, with the filters `w`."""
    options: dict[str, Any] = {"stride": stride, "border": border}
    return lax.platform_dependent(
        x, w, cpu=partial(_by_products, **options), default=partial(native, **options)
    )


def native(x: Maps, w: Filters, stride: int = 1, border: int = 0) -> Maps:
    """`convolve`, by XLA's own operation."""
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, w, (stride,) * 2, [(border,) * 2] * 2, None, None, layout)


def _by_products(x: Maps, w: Filters, stride: int, border: int) -> Maps:
    if (*w.shape[:2], stride, border) == (3, 3, 1, 1) and w.shape[2] >= _FEW_CHANNELS:
        wide = jnp.result_type(x, jnp.float32)  # The transforms cancel too much for bfloat16.
        return winograd.convolve(x.astype(wide), w.astype(wide)).astype(x.dtype)
    return _pointwise(patches(x, w.shape[:2], stride, border), w.reshape(1, 1, -1, w.shape[3]))


def _mixed(x: Groups, w: Float[Array, "g 1 1 c o"]) -> Groups:
    return (lax.collapse(x, 1, 4) @ w[:, 0, 0]).reshape(*x.shape[:4], -1)


def _mixing_gradient(x: Groups, g: Groups) -> Float[Array, "g 1 1 c o"]:
    """XLA copies the left side to transpose it. JAX would put `g` there, however wide it is."""
    left, right = (lax.collapse(a, 1, 4) for a in sorted((x, g), key=jnp.size))
    found = lax.optimization_barrier(lax.optimization_barrier(left).mT) @ right
    return (found if x.size <= g.size else lax.optimization_barrier(found).mT)[:, None, None]


_pointwise = bilinear.convolution("pointwise", 1, _mixed, _mixing_gradient)


def patches(
    x: Maps, window: tuple[int, ...], stride: int = 1, border: int = 0
) -> Float[Array, "n h2 w2 kh*kw*c"]:
    """The window of `x` at each position, as one vector."""
    x = jnp.pad(x, [(0, 0), (border, border), (border, border), (0, 0)])
    for axis in (2, 1):
        size = window[axis - 1]
        ends = [(i, x.shape[axis] - size + i + 1) for i in range(size)]
        x = jnp.concatenate([lax.slice_in_dim(x, *span, stride, axis) for span in ends], axis=3)
    return x


def max_pool(x: Maps) -> Maps:
    """The largest of each 2x2 square. An odd last row or column is dropped."""
    n, h, w, c = x.shape
    return _largest(x[:, : h - h % 2, : w - w % 2].reshape(n, h // 2, 2, w // 2, 2, c))


def _corners(squares: Float[Array, "n h 2 w 2 c"]) -> list[Maps]:
    return [squares[:, :, i, :, j] for i in (0, 1) for j in (0, 1)]


@jax.custom_jvp
def _largest(squares: Float[Array, "n h 2 w 2 c"]) -> Maps:
    a, b, c, d = _corners(squares)
    return jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d))


@_largest.defjvp
def _largest_tangent(primals: tuple, tangents: tuple) -> tuple[Maps, Maps]:
    top, (a, b, c, _) = _largest(*primals), _corners(*primals)
    winner = jnp.where(a == top, 0, jnp.where(b == top, 1, jnp.where(c == top, 2, 3)))
    return top, _pick(winner.astype(jnp.int8), *tangents)


@partial(jax.checkpoint, prevent_cse=False)  # The backward pass then keeps one byte a square.
def _pick(winner: Int8[Array, "n h w c"], squares: Float[Array, "n h 2 w 2 c"]) -> Maps:
    corner = np.arange(4, dtype=np.int8).reshape(1, 1, 2, 1, 2, *[1] * (winner.ndim - 3))
    chosen = winner[:, :, None, :, None] == corner
    return jnp.where(chosen, squares, 0).sum(axis=(2, 4))


def moments(y: Maps) -> Moments:
    y = y.astype(jnp.result_type(y, jnp.float32))
    return Moments(y.sum(axis=(0, 1, 2)), jnp.square(y).sum(axis=(0, 1, 2)))


def convolve_and_pool(x: Maps, w: Float[Array, "3 3 c o"]) -> tuple[Maps, Moments]:
    """`max_pool(y)` and `moments(y)`, where `y = convolve(x, w, border=1)`."""

    def plainly(x: Maps, w: Filters) -> tuple[Maps, Moments]:
        y = convolve(x, w, border=1)
        return max_pool(y), moments(y)

    if w.shape[2] >= _FEW_CHANNELS or x.shape[1] % 2 or x.shape[2] % 2:
        return plainly(x, w)
    return lax.platform_dependent(x, w, cpu=_without_storing, default=plainly)


def _without_storing(x: Maps, w: Filters) -> tuple[Maps, Moments]:
    """A first layer's output is the largest array by far, so it never leaves the cache here.

    The four outputs of a pooled square are linear in one 4x4 patch. So their moments follow from
    the patches' own, which need no gradient.
    """
    (n, height, width, _), wide, channels = x.shape, jnp.result_type(x, jnp.float32), w.shape[3]
    shifted = [jnp.pad(w, [(i, 1 - i), (j, 1 - j), (0, 0), (0, 0)]) for i in (0, 1) for j in (0, 1)]
    matrix = jnp.stack(shifted).transpose(0, 4, 1, 2, 3).reshape(4 * channels, -1).astype(wide)
    # The zero gives each task its own copy, so devices add up gradients once and not in the loop.
    own = matrix + 0 * lax.stop_gradient(x[0, 0, 0, 0])

    def step(sums: tuple[Array, Array], chunk: Maps) -> tuple[tuple[Array, Array], Array]:
        columns = _columns(chunk.astype(wide))
        y = jax.checkpoint(lambda m, c: m @ _columns(c), prevent_cse=False)(own, chunk.astype(wide))
        pooled = _largest(y.reshape(1, 1, 2, 1, 2, channels, -1))[0, 0, 0].T.astype(x.dtype)
        return (sums[0] + columns.sum(axis=1), sums[1] + columns @ columns.T), pooled

    size = winograd.chunk_size(n, _CACHE_BYTES // (4 * height * width * channels))
    start = jnp.zeros(matrix.shape[1], wide), jnp.zeros((matrix.shape[1],) * 2, wide)
    (total, products), pooled = lax.scan(step, start, x.reshape(-1, size, *x.shape[1:]))
    found = matrix @ total, jnp.sum(matrix @ products * matrix, axis=1)
    pooled = pooled.reshape(n, height // 2, width // 2, channels)
    return pooled, Moments(*(sums.reshape(4, -1).sum(axis=0) for sums in found))


def _columns(x: Maps) -> Float[Array, "16*c squares"]:
    """The 4x4 patch around each 2x2 square. With so few channels, positions must come last."""
    x = jnp.pad(x.transpose(3, 0, 1, 2), [(0, 0), (0, 0), (1, 1), (1, 1)])
    for axis in (-1, -2):
        ends = [(i, x.shape[axis] - 3 + i) for i in range(4)]
        x = jnp.stack([lax.slice_in_dim(x, *span, 2, axis) for span in ends])
    return x.reshape(math.prod(x.shape[:3]), -1)
