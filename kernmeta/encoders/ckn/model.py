"""A fitted kernel network: it encodes a user's items in batches, and goes into a model file."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PyTree

from kernmeta import cpu, storage
from kernmeta.encoders.base import Encoder, flat
from kernmeta.encoders.ckn.items import Items
from kernmeta.encoders.ckn.layers import Network, unit

_CACHED = 2**17  # Responses in a chunk, which then stays in a core's cache.
_CALLED = 2**23  # Responses in a call, which repay its scratch memory and its filters' transform.


@functools.partial(jax.jit, static_argnums=0, compiler_options=cpu.WIDE)
def _maps(
    network: Network, projections: PyTree, whitening: Any, chunks: Array, count: int
) -> Array:
    """The first `count` chunks' maps, so that a short batch needs no program of its own."""

    def apply(index: Array) -> Array:
        return network.apply(projections, network.prepare(chunks[index], whitening))

    def fill(index: Array, found: Array) -> Array:
        return jax.lax.dynamic_update_index_in_dim(found, apply(index), index, 0)

    one = jax.eval_shape(apply, np.int32(0))
    return jax.lax.fori_loop(0, count, fill, jnp.zeros((len(chunks), *one.shape), one.dtype))


project = jax.jit(Network.project, static_argnums=0)


def batched(
    network: Network, projections: PyTree, whitening: Array | None, x: np.ndarray
) -> Iterator[np.ndarray]:
    """The maps of `x`, a batch at a time. On a CPU, each core takes batches of its own."""
    largest = max(map(math.prod, network.shapes(x.shape[1:])))
    on_cpu = jax.default_backend() == "cpu"
    rows = int(np.clip((_CACHED if on_cpu else 2**25) // largest, 1, 64 if on_cpu else 1024))
    size = rows * (int(np.clip(_CALLED // (rows * largest), 1, 64)) if on_cpu else 1)
    # Equal shares, so that no core waits for another's last batch.
    threads = len(cpu.cores()) if on_cpu else 1
    batches = threads * max(math.ceil(len(x) / (size * threads)), 1)
    share = rows * max(math.ceil(len(x) / (rows * batches)), 1)

    def run(start: int) -> np.ndarray:
        part = x[start : start + share]
        batch = np.zeros((size // rows, rows, *x.shape[1:]), x.dtype)
        batch.reshape(size, *x.shape[1:])[: len(part)] = part
        found = _maps(network, projections, whitening, batch, -(-len(part) // rows))
        return np.asarray(found).reshape(size, *found.shape[2:])[: len(part)]

    return cpu.in_parallel(run, range(0, len(x), share))


@dataclasses.dataclass(frozen=True, eq=False)
class CKN:
    """A `Network` with its parameters, for inputs of one `shape`. Call it to get features."""

    network: Network
    params: PyTree
    shape: tuple[int, ...]
    name = "ckn"

    def __call__(self, items: Any) -> Float[np.ndarray, "n d"]:
        """Takes images `[n, height, width, channels]`, pictures' paths, or DNA strings."""
        source, last = Items(self.network, items, self.shape), self.network.layers[-1]
        *sides, width = self.network.shapes(self.shape)[-1]
        width *= math.prod(-(-side // (last.pool or side)) for side in sides)
        found = np.empty((source.count, width), np.float32)
        for rows, x in source.groups(np.arange(source.count)):
            for maps in batched(self.network, self._projections, self.params.get("whitening"), x):
                found[rows[: len(maps)]], rows = maps.reshape(len(maps), -1), rows[len(maps) :]
        return found

    @functools.cached_property
    def _projections(self) -> PyTree:
        return jax.block_until_ready(project(self.network, self.params["filters"]))

    def encoder(self) -> Encoder:
        """For a learner. Meta-training starts from these filters."""
        return as_encoder(self.network, lambda key, x: self.params)

    @property
    def config(self) -> dict[str, Any]:
        layers = [[*map(int, layer[:3]), float(layer.sigma)] for layer in self.network.layers]
        return {"layers": layers, "input": self.network.input, "shape": list(self.shape)}

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return storage.flatten(self.params)

    @classmethod
    def restore(cls, name: str, config: Mapping[str, Any], arrays: Mapping[str, Any]) -> "CKN":
        network = Network(config["layers"], config["input"])
        params = {"filters": [arrays[f"filters/{i}"] for i in range(len(network.layers))]}
        params |= {"whitening": arrays["whitening"]} if network.input == "whitened" else {}
        return cls(network, params, tuple(config["shape"]))


def as_encoder(network: Network, start: Any) -> Encoder:
    """Features share one large direction, so a learned centre is taken off them."""

    def init(key: Array, x: Array) -> tuple[PyTree, PyTree]:
        params = jax.tree.map(jnp.asarray, start(key, jnp.asarray(x)))
        state = {"whitening": params.pop("whitening")} if "whitening" in params else {}
        centre = flat(network(params | state, jnp.asarray(x))).mean(axis=0, keepdims=True)
        size = jnp.sqrt(jnp.mean(centre**2)) + 1e-12  # Adam's steps then suit the centre too.
        return params | {"centre": centre / size}, state | {"size": size}

    def apply(params: PyTree, state: PyTree, x: Array, training: PyTree) -> tuple[Array, PyTree]:
        z = flat(network(params | state, jnp.asarray(x))) / state["size"] - params["centre"]
        return z / z.shape[1] ** 0.5, state

    return Encoder(init, apply)


def on_sphere() -> optax.GradientTransformation:
    """Chained after an optimiser, brings the filters under any key "filters" back to length 1."""

    def move(path: tuple, update: Array, now: Array) -> Array:
        is_filter = len(path) > 1 and getattr(path[-2], "key", None) == "filters"
        return unit(now + update) - now if is_filter else update

    return optax.stateless(lambda updates, params: jax.tree.map_with_path(move, updates, params))
