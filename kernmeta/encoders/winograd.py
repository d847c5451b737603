"""3x3 convolutions for the CPU, by Winograd's minimal filtering (Lavin and Gray 2016).

A tile of `m x m` outputs costs `(m + 2)^2` products and not `9 m^2`, and a loop over a few images
at a time keeps the tiles in the cache.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from kernmeta.encoders import bilinear
from kernmeta.encoders.bilinear import Groups

_POINTS = (0, 1, -1, 0.5, -2, 2)  # Where the polynomials are evaluated. These round least.


def chunk_size(rows: int, most: int) -> int:
    """The largest divisor of `rows` that is at most `most`, or 1."""
    return max(size for size in range(1, max(most, 1) + 1) if rows % size == 0)


class _Tiling:
    """Cuts maps of one shape into tiles, and holds the three transforms."""

    def __init__(self, shape: Sequence[int]):
        _, images, self.height, self.width, channels = shape
        self.m = min(range(2, 6), key=lambda m: math.prod(self._count(m)) * (m + 2) ** 2)
        self.rows, self.columns = self._count(self.m)
        # Enough tiles to repay packing the weights, and no more.
        self.chunk = chunk_size(images, 2 * channels // (self.rows * self.columns))
        self.chunks = images // self.chunk

        def powers(count: int) -> np.ndarray:
            finite = np.vander(_POINTS[: self.m + 1], count, increasing=True)
            return np.vstack([finite, np.eye(count)[-1]])

        self.outputs, self.filters = powers(self.m).T, powers(3)
        self.inputs = np.linalg.inv(powers(self.m + 2)).T.round(12)

    def _count(self, m: int) -> tuple[int, int]:
        return -(-self.height // m), -(-self.width // m)

    def frame(self, x: Groups, border: int) -> Groups:
        """Zeros to hold a chunk of `x` in whole tiles, with `border` all round."""
        sides = (count * self.m + 2 * border for count in (self.rows, self.columns))
        return jnp.zeros((len(x), self.chunk, *sides, x.shape[4]), x.dtype)

    def fill(self, frame: Groups, x: Groups, index: Array, border: int) -> Groups:
        """Copies a chunk into its frame, which is several times quicker than XLA's padding."""
        chunk = lax.dynamic_slice_in_dim(x, index * self.chunk, self.chunk, axis=1)
        return lax.dynamic_update_slice(frame, chunk, (0, 0, border, border, 0))

    def transformed(self, x: Groups, matrix: np.ndarray) -> Float[Array, "g points tiles c"]:
        """Applies `matrix` down and across each tile of a frame. Input tiles overlap by 2."""
        m, size = self.m, matrix.shape[1]
        for axis, count in [(2, self.rows), (4, self.columns)]:
            ends = [(i, i + m * (count - 1) + 1) for i in range(size)]
            x = _mix(matrix, [lax.slice_in_dim(x, *span, m, axis) for span in ends])
        return x.reshape(len(x), (m + 2) ** 2, -1, x.shape[-1])

    def assembled(self, products: Float[Array, "g points tiles o"]) -> Groups:
        m, (groups, *_, channels) = self.m, products.shape
        y = products.reshape(groups, m + 2, m + 2, -1, self.rows, self.columns, channels)
        y = _mix(self.outputs, [y[:, i] for i in range(m + 2)])
        y = _mix(self.outputs, [y[:, :, i] for i in range(m + 2)]).transpose(0, 3, 4, 1, 5, 2, 6)
        y = y.reshape(groups, -1, self.rows * m, self.columns * m, channels)
        return y[:, :, : self.height, : self.width]

    def of_filters(self) -> Float[np.ndarray, "points 9"]:
        """Across comes before down, as in `transformed`."""
        both = np.einsum("ai,bj->baij", self.filters, self.filters)
        return both.reshape(-1, 9).astype(np.float32)


def _mix(matrix: np.ndarray, parts: Sequence[Array]) -> Array:
    terms = [[float(c) * part for c, part in zip(row, parts, strict=True) if c] for row in matrix]
    return jnp.stack([functools.reduce(jnp.add, row) for row in terms], axis=1)


def _across_groups(matrix: np.ndarray, w: Float[Array, "g k c o"]) -> Float[Array, "g p c o"]:
    """`einsum` would compute the transpose of this, and then copy it."""
    mixed = jnp.broadcast_to(matrix, (len(w), *matrix.shape)) @ lax.collapse(w, 2, 4)
    return mixed.reshape(len(w), -1, *w.shape[2:])


def _lanes(x: Groups) -> Groups:
    """Makes a lone group one for each device, since a loop along a sharded axis would gather it."""
    lanes = math.gcd(x.shape[1], jax.device_count())
    return x if len(x) > 1 else x.reshape(lanes, -1, *x.shape[2:])


def _forward(x: Groups, w: Float[Array, "g 3 3 c o"]) -> Groups:
    shape, x = (*x.shape[:4], w.shape[4]), _lanes(x)
    tiling = _Tiling(x.shape)
    filters = _across_groups(tiling.of_filters(), lax.collapse(w, 1, 3))
    filters = jnp.broadcast_to(filters, (len(x), *filters.shape[1:]))

    def step(index: Array, carry: tuple[Groups, Groups]) -> tuple[Groups, Groups]:
        frame = tiling.fill(carry[0], x, index, 1)
        y = tiling.assembled(tiling.transformed(frame, tiling.inputs) @ filters)
        return frame, lax.dynamic_update_slice_in_dim(carry[1], y, index * tiling.chunk, axis=1)

    start = tiling.frame(x, 1), jnp.zeros((*x.shape[:4], w.shape[4]), x.dtype)
    return lax.fori_loop(0, tiling.chunks, step, start)[1].reshape(shape)


def _weights(x: Groups, g: Groups) -> Float[Array, "g 3 3 c o"]:
    groups, x, g = len(x), _lanes(x), _lanes(g)
    tiling, channels = _Tiling(x.shape), (x.shape[4], g.shape[4])

    def step(index: Array, carry: tuple[Groups, Groups, Array]) -> tuple[Groups, Groups, Array]:
        frames = tiling.fill(carry[0], x, index, 1), tiling.fill(carry[1], g, index, 0)
        both = map(tiling.transformed, frames, (tiling.inputs, tiling.outputs.T))
        return *frames, carry[2] + jnp.einsum("gptc,gpto->gpco", *both)

    total = jnp.zeros((len(x), (tiling.m + 2) ** 2, *channels), x.dtype)
    start = tiling.frame(x, 1), tiling.frame(g, 0), total
    total = lax.fori_loop(0, tiling.chunks, step, start)[2]
    w = _across_groups(tiling.of_filters().T, total)
    return w.reshape(groups, -1, 3, 3, *channels).sum(axis=1)


# With stride 1 and a border of zeros.
convolve = bilinear.convolution("winograd", 3, _forward, _weights)
