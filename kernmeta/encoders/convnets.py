"""The convolutional encoders of few-shot papers. Images are `[n, height, width, channels]`."""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from kernmeta.encoders import convolution
from kernmeta.encoders.base import Encoder, from_flax
from kernmeta.encoders.convolution import Maps, Moments
from kernmeta.episodes import TASK_AXIS
from kernmeta.errors import InputError, at_least

_MOMENTUM = 0.1
_DROP_RAMP = 40_000  # DropBlock reaches its full rate after this many steps.
_AS_PYTORCH = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
_KAIMING = nn.initializers.variance_scaling(2 / 1.01, "fan_out", "normal")


def _over_tasks(tree: Any) -> Any:
    with contextlib.suppress(NameError):  # Outside the trainer, there is only one task.
        return lax.psum(tree, TASK_AXIS)
    return tree


def _channels(values: Array, like: Maps) -> Array:
    return values.astype(like.dtype)[None, None, None]


def _checked(x: Array, smallest: int, dtype: Any) -> Maps:
    if x.ndim != 4 or min(x.shape[1:3]) < smallest:
        raise InputError(
            f"This encoder needs images [n, height, width, channels] of at least {smallest} "
            f"pixels a side, but x has shape {x.shape}."
        )
    # Bytes mean what they mean in an image file, wherever they come from.
    return (x / 255 if x.dtype == jnp.uint8 else x).astype(dtype)


class _Normalized(nn.Module):
    """A convolution and BatchNorm, and with `pool` a max-pool.

    In training, the statistics are those of all tasks' real rows. Otherwise they are the running
    ones, so that no row's embedding depends on another row. With `own`, they are these rows'.
    """

    width: int
    window: int = 3
    pool: bool = False
    start: nn.initializers.Initializer = _AS_PYTORCH

    @nn.compact
    def __call__(self, x: Maps, train: bool, mask: Bool[Array, " n"], own: bool) -> Maps:
        shape = (self.window, self.window, x.shape[3], self.width)
        w = _filters(self, "filters", self.start, shape).astype(x.dtype)
        scale = self.param("scale", nn.initializers.ones, (self.width,))
        shift = self.param("shift", nn.initializers.zeros, (self.width,))
        x = jnp.where(mask[:, None, None, None], x, 0)  # Padding then adds 0 to the moments.
        # Pooling first leaves a quarter of the work. Under a negative scale, the least value wins.
        sign = jnp.where(self.pool & (scale < 0), -1.0, 1.0)
        if self.pool:
            y, found = convolution.convolve_and_pool(x, w * _channels(sign, w))
        else:
            y = convolution.convolve(x, w, border=self.window // 2)
            found = convolution.moments(y)
        count = mask.sum() * x.shape[1] * x.shape[2]
        found = found._replace(total=sign * found.total)
        mean, variance = self.statistics(found, count, train, own)
        scale *= lax.rsqrt(variance + 1e-5)
        return y * _channels(sign * scale, y) + _channels(shift - mean * scale, y)

    def statistics(
        self, found: Moments, count: Array, train: bool, own: bool
    ) -> tuple[Array, Array]:
        kept = self.variable(
            "batch_stats",
            "running",
            lambda: {"mean": jnp.zeros(self.width), "variance": jnp.ones(self.width)},
        )
        if not (train or own):
            return kept.value["mean"], kept.value["variance"]
        found, count = (found, count) if own else _over_tasks((found, count))
        mean = found.total / jnp.maximum(count, 1)
        variance = jnp.maximum(found.squares / jnp.maximum(count, 1) - mean**2, 0)
        batch = {"mean": mean, "variance": variance}
        moved = jax.tree.map(lambda old, new: old + _MOMENTUM * (new - old), kept.value, batch)
        kept.value = batch if own else moved
        return mean, variance


def _filters(module: nn.Module, name: str, start: Any, shape: tuple[int, ...]) -> Array:
    # `param` would trace the initialiser again in every call, just to check a shape.
    w: Array | None = module.get_variable("params", name)
    if w is not None and w.shape != shape:
        raise InputError(f"The encoder takes {w.shape[2]} channels, but x has {shape[2]}.")
    return module.param(name, start, shape) if w is None else w


class _Network(nn.Module):
    widths: Sequence[int]
    average: bool
    dtype: Any

    def __post_init__(self) -> None:
        at_least(1, widths=min(self.widths, default=0))
        super().__post_init__()

    def embedding(self, x: Maps) -> Array:
        x = x.astype(jnp.result_type(x, jnp.float32))
        return x.mean(axis=(1, 2)) if self.average else x


class _Conv3(_Network):
    @nn.compact
    def __call__(self, x: Array) -> Array:
        # At stride 2 and dilation 2, a layer reads only every other row and column. Computing
        # just those gives the same result for a quarter of the work.
        x = _checked(x, 2 ** (len(self.widths) + 2) - 3, self.dtype)[:, ::2, ::2]
        for depth, width in enumerate(self.widths, 1):
            w = _filters(self, f"filters{depth}", _AS_PYTORCH, (3, 3, x.shape[3], width))
            bound = (9 * x.shape[3]) ** -0.5
            start = partial(jax.random.uniform, minval=-bound, maxval=bound)
            bias = self.param(f"bias{depth}", start, (width,))
            x = convolution.convolve(x, w.astype(x.dtype), 1 + (depth < len(self.widths)))
            x = nn.relu(x + _channels(bias, x))
        return self.embedding(x)


class _Conv4(_Network):
    @nn.compact
    def __call__(self, x: Array, train: bool, mask: Bool[Array, " n"], own: bool) -> Array:
        x = _checked(x, 2 ** len(self.widths), self.dtype)
        for depth, width in enumerate(self.widths, 1):
            x = nn.relu(_Normalized(width, pool=True, name=f"block{depth}")(x, train, mask, own))
        return self.embedding(x)


class _ResNet(_Network):
    drop_rate: float
    drop_size: int

    @nn.compact
    def __call__(self, x: Array, train: bool, mask: Bool[Array, " n"], own: bool) -> Array:
        x = _checked(x, 2 ** len(self.widths), self.dtype)
        steps = self.variable("batch_stats", "steps", jnp.zeros, ())
        if train:
            steps.value = steps.value + 1  # `+=` would write into a NumPy state.
        for depth, width in enumerate(self.widths, 1):
            shortcut = _Normalized(width, 1, start=_KAIMING, name=f"shortcut{depth}")(
                x, train, mask, own
            )
            for layer in "abc":
                x = _Normalized(width, start=_KAIMING, name=f"block{depth}{layer}")(
                    x, train, mask, own
                )
                x = nn.leaky_relu(convolution.max_pool(x + shortcut) if layer == "c" else x, 0.1)
            if train and self.drop_rate and depth <= 2:
                x = nn.Dropout(self.drop_rate, deterministic=False)(x)
            elif train and self.drop_rate:
                rate = self.drop_rate * jnp.minimum(steps.value / _DROP_RAMP, 1)
                x = drop_block(self.make_rng("dropout"), x, rate, self.drop_size)
        return self.embedding(x)


def drop_block(key: Array, x: Maps, rate: Array | float, size: int) -> Maps:
    """Zeroes random squares that cover about `rate` of each map (Ghiasi, Lin and Le 2018)."""
    n, h, w, c = x.shape
    size = min(size, h, w)
    places = (h - size + 1, w - size + 1)
    chance = rate * h * w / (size**2 * places[0] * places[1])
    seeds = jax.random.bernoulli(key, chance, (n, *places, c))
    border = [(0, 0), (size - 1, size - 1), (size - 1, size - 1), (0, 0)]
    kept = ~lax.reduce_window(seeds, False, lax.bitwise_or, (1, size, size, 1), (1,) * 4, border)
    return jnp.where(kept, x * (kept.size / jnp.maximum(kept.sum(), 1)).astype(x.dtype), 0)


def conv3(
    widths: Sequence[int] = (36, 36, 36), *, average: bool = False, dtype: Any = "float32"
) -> Encoder:
    """3x3 convolutions of stride 2 and dilation 2, with ReLU: 2,916 features at 100 pixels.

    Args:
        widths: The channels of each layer.
        average: Average the last maps over their positions, and do not flatten them.
        dtype: What the layers compute in. Parameters, statistics and embeddings stay float32.
    """
    return from_flax(_Conv3(tuple(widths), average, dtype))


def conv4(
    widths: Sequence[int] = (64, 64, 64, 64), *, average: bool = False, dtype: Any = "float32"
) -> Encoder:
    """Blocks of convolution, BatchNorm, ReLU and max-pool: 1,600 features at 84 pixels."""
    return from_flax(_Conv4(tuple(widths), average, dtype))


def resnet12(
    widths: Sequence[int] = (64, 160, 320, 640),
    *,
    average: bool = False,
    dtype: Any = "float32",
    drop_rate: float = 0.1,
    drop_size: int = 5,
) -> Encoder:
    """MetaOptNet's ResNet-12: 16,000 features at 84 pixels.

    The first two blocks end in dropout, and the others in DropBlock with squares of `drop_size`.
    """
    return from_flax(_ResNet(tuple(widths), average, dtype, drop_rate, drop_size))


CONVNETS = {"conv3": conv3, "conv4": conv4, "resnet12": resnet12}
