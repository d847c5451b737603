"""The layer: patches, the kernel `|a| |b| k(cos(a, b))`, Gaussian pooling, Nystrom's projection.

Signals are `[n, height, width, channels]`. A sequence has height 1, and zeros after its end.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PyTree

from kernmeta import kernels, linalg
from kernmeta.encoders import convolution
from kernmeta.encoders.convolution import Filters, Maps
from kernmeta.errors import InputError, at_least, choose

INPUTS = ("raw", "whitened", "gradients", "sequence")
_RIDGE = 1e-3  # Keeps the projection and its derivative bounded when filters coincide.
_FAINT = 1e-8  # Added to a patch's squared length.


class Layer(NamedTuple):
    """One layer's settings.

    Attributes:
        filters: The landmarks that stand for the kernel.
        size: The side of a patch.
        pool: The factor by which the maps shrink; 0 for the mean over all positions.
        sigma: The width in `k(u) = exp((u - 1) / sigma^2)`; 0 for `k(u) = u^2`.
    """

    filters: int
    size: int = 3
    pool: int = 1
    sigma: float = 0.6

    def kernel(self, cosine: Array) -> Array:
        if not self.sigma:
            return cosine**2
        # Rounding beside a far larger patch can push a faint one's cosine past 1.
        excess = lax.stop_gradient(jnp.maximum(cosine - 1.01, 0))
        return jnp.exp((cosine - excess - 1) * self.sigma**-2)


class Projection(NamedTuple):
    """A layer's unit filters, and the basis that whitens their Gram."""

    filters: Filters
    basis: Float[Array, "k k"]


def unit(filters: Filters) -> Filters:
    return filters * lax.rsqrt(jnp.sum(filters**2, axis=(0, 1, 2), keepdims=True) + 1e-30)


@functools.cache
def pooling(side: int, factor: int) -> Float[np.ndarray, "pooled side"]:
    """Gaussians of deviation `factor / sqrt(2)`, cut off past `factor`, on a centred grid."""
    if factor <= 1:
        return (
            np.eye(side, dtype=np.float32) if factor else np.full((1, side), 1 / side, np.float32)
        )
    count = -(-side // factor)
    centres = (side - 1) / 2 + factor * (np.arange(count) - (count - 1) / 2)
    away = (np.arange(-factor, side + factor) - centres[:, None]) / factor
    weights = np.exp(-(away**2)) * (np.abs(away) <= 1)
    return (weights / weights.sum(axis=1, keepdims=True))[:, factor:-factor].astype(np.float32)


def pool(x: Maps, factor: int) -> Maps:
    n, h, w, c = x.shape
    if factor == 1:
        return x
    down, across = pooling(h, factor if h > 1 else 1), pooling(w, factor)

    def mix(matrix: np.ndarray, x: Array) -> Array:
        return jnp.broadcast_to(matrix, (len(x), *matrix.shape)) @ x

    if len(down) * len(across) <= 16:  # One product then costs less than two.
        x = mix(np.kron(down, across), x.reshape(n, h * w, c))
    else:
        x = mix(across, mix(down, x.reshape(n, h, w * c)).reshape(-1, w, c))
    return x.reshape(n, len(down), len(across), c)


@dataclasses.dataclass(frozen=True)
class Network:
    """Layers, and what the first of them sees.

    Attributes:
        layers: From the input on.
        input: "raw" pixels; patches that are centred and "whitened"; the grey image's "gradients";
            or a one-hot "sequence".
    """

    layers: Sequence[Layer]
    input: str = "raw"

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", tuple(Layer(*layer) for layer in self.layers))
        choose("input", self.input, dict.fromkeys(INPUTS))
        at_least(1, layers=len(self.layers))
        for layer in self.layers:
            at_least(1, filters=layer.filters, size=layer.size)
            at_least(0, pool=layer.pool, sigma=layer.sigma)

    def window(self, depth: int) -> tuple[int, int, int]:
        """The height and width of a layer's patches, and the zeros around its input."""
        size = 1 if self.input == "whitened" and not depth else self.layers[depth].size
        return (1, size, 0) if self.input == "sequence" else (size, size, (size - 1) // 2)

    def shapes(self, shape: Sequence[int]) -> list[tuple[int, int, int]]:
        """Each layer's responses, before pooling. Refuses an input that is too small."""
        (h, w), found = shape[:2], []
        for depth, layer in enumerate(self.layers):
            down, across, border = self.window(depth)
            h, w = h + 2 * border - down + 1, w + 2 * border - across + 1
            if min(w, w if self.input == "sequence" else h) < max(layer.pool, 1):
                raise InputError(
                    f"An input of {shape[0]} by {shape[1]} is too small: layer {depth + 1} would "
                    f"pool {max(h, 0)} by {max(w, 0)} positions by {layer.pool}. Use less pooling, "
                    "smaller patches or larger inputs."
                )
            found.append((h, w, layer.filters))
            h, w = (-(-side // (layer.pool or side)) for side in (h, w))
        return found

    def prepare(self, x: Any, whitening: Array | None = None) -> Maps:
        """What the first layer sees. Bytes are read as values from 0 to 1."""
        if x.ndim != 4:
            raise InputError(f"A kernel network needs [n, height, width, channels], not {x.shape}.")
        self.shapes(x.shape[1:])
        x = (x / 255 if x.dtype == jnp.uint8 else x).astype(jnp.result_type(x, jnp.float32))
        if self.input == "gradients":
            grey = jnp.pad(x.mean(axis=3), [(0, 0), (1, 1), (1, 1)], "edge")
            down, across = (
                grey[:, 2:, 1:-1] - grey[:, :-2, 1:-1],
                grey[:, 1:-1, 2:] - grey[:, 1:-1, :-2],
            )
            return jnp.stack([across, down], axis=3)
        if self.input != "whitened":
            return x
        size = self.layers[0].size
        x = jnp.pad(x, [(0, 0), *[((size - 1) // 2, size // 2)] * 2, (0, 0)], "edge")
        x = convolution.patches(x, (size, size))
        return x if whitening is None else x @ whitening

    def project(self, filters: Sequence[Filters]) -> list[Projection]:
        found = []
        for layer, w in zip(self.layers, map(unit, filters), strict=False):
            rows = w.reshape(-1, w.shape[3]).T
            gram = layer.kernel(linalg.inner(rows, rows))
            found.append(Projection(w, kernels.nystrom(gram, _RIDGE).T))
        return found

    def apply(self, projections: Sequence[Projection], x: Maps) -> Maps:
        """The maps of prepared inputs, after as many layers as there are projections."""
        for depth, (w, basis) in enumerate(projections):
            layer, (*window, border) = self.layers[depth], self.window(depth)
            if x.shape[3] != w.shape[2]:
                raise InputError("The inputs have other channels than those that it was fitted to.")
            squares = jnp.sum(x * x, axis=3, keepdims=True)
            around = convolution.patches(squares, tuple(window), border=border)
            energy = around.sum(axis=3, keepdims=True)
            # The scale is exactly 0 for a zero patch, and smooth there.
            scale = energy * (inverse := lax.rsqrt(energy + _FAINT))
            if self.input == "sequence":
                real = around[..., -1:] > 0
                share = real.mean(axis=2, keepdims=True) if not layer.pool else 1
                scale = jnp.where(real, scale / jnp.maximum(share, 1e-9), 0)
            # Unlike a broadcast's, this gradient is a product, which XLA schedules far better.
            ones = jnp.ones((1, w.shape[3]), x.dtype)
            scale, inverse = (jnp.matmul(a, ones, precision="highest") for a in (scale, inverse))
            x = scale * layer.kernel(convolution.convolve(x, w, border=border) * inverse)
            x = convolution.convolve(pool(x, layer.pool), basis[None, None])
        return x

    def __call__(self, params: PyTree, x: Array) -> Maps:
        """`params` holds the list "filters" and, for whitened patches, the matrix "whitening"."""
        fixed = lax.stop_gradient(params.get("whitening"))
        return self.apply(self.project(params["filters"]), self.prepare(x, fixed))
