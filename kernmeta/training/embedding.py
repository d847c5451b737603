"""Embeds every row of a table once, so that a head can be trained or tested without the encoder."""

import math
from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree, Shaped

from kernmeta.episodes import Lookup, Tasks
from kernmeta.training import devices

_BATCH_VALUES = 2**18  # Of the input, on one device. An encoder's activations are far larger.
_BATCHES_A_CALL = 16


def embed_rows(
    embed: Callable[[PyTree, PyTree, Array], Array],
    params: PyTree,
    state: PyTree,
    table: Shaped[np.ndarray, "n ..."],
    prepare: Callable[[Array], Array],
) -> Float[np.ndarray, "n d"]:
    """`embed(params, state, prepare(table))`, in batches of one shape, on all devices."""
    table, lanes = np.asarray(table), jax.device_count()
    rows = min(_BATCH_VALUES // math.prod(table.shape[1:]) + 1, 128, len(table) // lanes + 1)
    shape = min(_BATCHES_A_CALL, len(table) // (lanes * rows) + 1), lanes, rows
    variables, run = devices.replicate((params, state)), devices.jit(_embed, static_argnums=(0, 1))
    parts = []
    for start in range(0, len(table), math.prod(shape)):
        chosen = np.minimum(start + np.arange(math.prod(shape)), len(table) - 1).reshape(shape)
        z = np.asarray(run(embed, prepare, *variables, devices.replicate(table[chosen])))
        parts.append(z.reshape(-1, z.shape[-1])[: len(table) - start])
    return np.concatenate(parts)


def _embed(embed: Callable, prepare: Callable, params: PyTree, state: PyTree, x: Array) -> Array:
    lanes = jax.vmap(lambda rows: embed(params, state, prepare(rows)))
    return devices.gather(jax.lax.map(lanes, devices.shard(x, axis=1)))


def with_table(tasks: Tasks, table: Float[np.ndarray, "n d"]) -> Tasks:
    """The same episodes as `tasks`, whose sampler is a `Lookup`, with other rows as their inputs."""
    assert isinstance(tasks.sample, Lookup)
    return Tasks((tasks.data[0], table), Lookup(tasks.sample.pick))
