"""The kernel that a network approximates. It holds every pair of positions: keep inputs small."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from kernmeta import linalg
from kernmeta.encoders.ckn.layers import Network, pooling

Pairs = Float[Array, "h w h w"]


def _patch_products(network: Network, depth: int, pairs: Pairs) -> Pairs:
    *window, border = network.window(depth)
    pairs = jnp.pad(pairs, border)
    h, w = (side - size + 1 for side, size in zip(pairs.shape, window, strict=False))
    pairs = sum(pairs[i : i + h, :, i : i + h] for i in range(window[0]))  # type: ignore[assignment]
    return sum(pairs[:, j : j + w, :, j : j + w] for j in range(window[1]))  # type: ignore[return-value]


def compare(network: Network, a: Array, b: Array) -> tuple[Array, list[Float[Array, "h w"]]]:
    """The kernel between two prepared inputs, and the lengths of `a`'s patches in each layer."""
    exact, lengths = partial(jnp.einsum, precision="highest"), []
    three = [exact("hwc,ijc->hwij", *pair) for pair in [(a, a), (b, b), (a, b)]]
    for depth, layer in enumerate(network.layers):
        three = [_patch_products(network, depth, pairs) for pairs in three]
        own = [linalg.root(jnp.maximum(jnp.einsum("hwhw->hw", pairs), 0)) for pairs in three[:2]]
        down, across = (pooling(side, layer.pool if side > 1 else 1) for side in own[0].shape)
        lengths.append(own[0])
        for index, (left, right) in enumerate([(0, 0), (1, 1), (0, 1)]):
            scale = own[left][:, :, None, None] * own[right][None, None]
            values = scale * layer.kernel(linalg.divide(three[index], scale))
            three[index] = exact("ah,bw,hwij,ci,dj->abcd", down, across, values, down, across)
    return jnp.einsum("hwhw->", three[2]), lengths


@partial(jax.jit, static_argnums=0)
def exact_kernel(
    network: Network, a: Array, b: Array, whitening: Array | None = None
) -> Float[Array, " n"]:
    """The kernel between each input of `a` and the one in the same place in `b`.

    Inner products of the network's features tend to it as the filters grow in number.
    """
    pairs = network.prepare(a, whitening), network.prepare(b, whitening)
    return jax.lax.map(lambda pair: compare(network, *pair)[0], pairs)
