"""Fits a kernel network without labels: layer by layer, by spherical k-means on its patches."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from kernmeta import linalg
from kernmeta.encoders import convolution
from kernmeta.encoders.base import Encoder
from kernmeta.encoders.ckn import model
from kernmeta.encoders.ckn.items import Items
from kernmeta.encoders.ckn.kmeans import lloyd, spherical_kmeans
from kernmeta.encoders.ckn.layers import Layer, Network
from kernmeta.errors import InputError, at_least

Patches = Float[Array, "n d"]
_IMAGES = 4000  # The most that patches are drawn from.


@partial(jax.jit, static_argnums=1)
def _whitening(x: Patches, positions: int) -> Float[Array, "d d"]:
    """Takes each channel's mean off a patch, and then evens out its spectrum."""
    centring = np.kron(np.eye(positions) - 1 / positions, np.eye(x.shape[1] // positions))
    x = linalg.matmul(x, jnp.asarray(centring, x.dtype))
    values, vectors = jnp.linalg.eigh(linalg.matmul(x.T, x) / len(x))
    scale = lax.rsqrt(jnp.maximum(values, 0) + 0.01 * values.mean() + 1e-12)[None]
    return linalg.matmul(jnp.asarray(centring, x.dtype), linalg.inner(vectors * scale, vectors))


def _clustered(network: Network, depth: int, x: Any, start: Any, steps: int) -> Array:
    """The filters, in the shape of a convolution's."""
    count, (*window, _) = len(start), network.window(depth)
    if network.input == "gradients" and x.shape[1] == 2 and not depth:  # Even orientations.
        angles = 2 * np.pi * np.arange(count) / count
        return jnp.array([np.cos(angles), np.sin(angles)], x.dtype)[None, None]
    return spherical_kmeans(x, start, steps).T.reshape(*window, -1, count)


def _drawn(network: Network, depth: int, maps: np.ndarray, each: float, rng: Any) -> np.ndarray:
    """About `each` random patches of each map, without those that are all but zero."""
    down, across, border = network.window(depth)
    maps = np.pad(maps, [(0, 0), (border, border), (border, border), (0, 0)])
    views = np.lib.stride_tricks.sliding_window_view(maps, (down, across), (1, 2))
    count = math.prod(views.shape[:3])
    chosen = rng.choice(count, min(count, math.ceil(each * len(maps))), replace=False)
    found = np.moveaxis(views[np.unravel_index(chosen, views.shape[:3])], 1, 3)
    if network.input == "sequence":
        found = found[found[:, 0, -1].any(axis=1)]
    return found.reshape(len(found), math.prod(found.shape[1:]))


def learn_ckn(
    items: Any,
    layers: Sequence[Layer] | None = None,
    *,
    input: str = "gradients",
    size: int = 32,
    patches: int = 100_000,
    steps: int = 20,
    seed: int = 0,
) -> model.CKN:
    """Fits a kernel network to unlabelled items.

    Args:
        items: Images `[n, height, width, channels]`, pictures' paths, or DNA strings.
        layers: By default, two that pool an image to 4 by 4 positions, or one over a sequence.
        input: "gradients", "whitened" or "raw" for images, and "sequence" for DNA.
        size: The side that pictures from files are shrunk to.
        patches: How many each layer learns from.
        steps: Of k-means.
        seed: Fixes the patches.
    """
    at_least(1, patches=patches, steps=steps, size=size)
    network = Network(layers or [Layer(128, 8, 0, 0.4)], input)
    source, rng = Items(network, items, None, size), np.random.default_rng(seed)
    at_least(1, items=source.count)
    if layers is None and input != "sequence":
        first = Layer(12, 1, 2) if input == "gradients" else Layer(64, 3, 2)
        network = Network([first, Layer(256, 3, -(-min(source.shape[:2]) // 8))], input)
    rows = np.sort(rng.permutation(source.count)[:_IMAGES])
    params: PyTree = {"filters": []}
    for depth, layer in enumerate(network.layers):
        earlier = model.project(network, params["filters"]), params.get("whitening")
        batches = (m for _, x in source.groups(rows) for m in model.batched(network, *earlier, x))
        x = np.concatenate([_drawn(network, depth, m, patches / len(rows), rng) for m in batches])
        if input == "whitened" and not depth:
            params["whitening"] = np.asarray(_whitening(x, layer.size**2))
            x = x @ params["whitening"]
        lengths = np.linalg.norm(x, axis=1, keepdims=True)
        x = rng.permutation(
            np.divide(x, lengths, 0 * x, where=lengths > max(0.02 * lengths.mean(), 1e-4))
        )
        marks = np.round(x @ rng.normal(size=(x.shape[1], 2)).astype(np.float32), 4) @ [1, 1j]
        firsts = np.sort(np.unique(marks, return_index=True)[1])
        if len(firsts := firsts[marks[firsts] != 0]) < layer.filters and x.shape[1] > 2:
            raise InputError(
                f"Layer {depth + 1} has {layer.filters} filters, but the data gave only "
                f"{len(firsts)} distinct patches. Use fewer filters, larger patches or more data."
            )
        start = x[np.resize(firsts, layer.filters)]
        params["filters"].append(np.asarray(_clustered(network, depth, x, start, steps)))
    return model.CKN(network, params, source.shape)


def for_images(widths: Sequence[int] = (32, 64, 128), *, average: bool = False) -> Encoder:
    """3x3 layers that each pool by 2. They start from k-means on the first episode's images."""
    pools = [2] * (len(widths) - 1) + [0 if average else 2]
    network = Network([Layer(width, 3, pool) for width, pool in zip(widths, pools, strict=True)])

    def start(key: PRNGKeyArray, x: Array) -> PyTree:
        maps, filters = network.prepare(x), list[Array]()
        for depth, layer in enumerate(network.layers):
            seen = convolution.patches(network.apply(network.project(filters), maps), (3, 3), 1, 1)
            seen, keys = (
                seen.reshape(-1, seen.shape[3]),
                jax.random.split(jax.random.fold_in(key, depth)),
            )
            chance = jnp.linalg.norm(seen, axis=1) + 1e-9
            drawn = linalg.normalize(
                jax.random.choice(keys[0], seen, (50 * layer.filters,), p=chance)
            )
            noise = 1e-3 * jax.random.normal(keys[1], (layer.filters, seen.shape[1]))
            first = linalg.normalize(drawn[: layer.filters] + noise)
            filters.append(lloyd(drawn, first, 10).T.reshape(3, 3, -1, layer.filters))
        return {"filters": filters}

    return model.as_encoder(network, start)
