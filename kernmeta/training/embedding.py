"""Embeds each image once, so that a head can be trained or tested without the encoder."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, Shaped

from kernmeta.episodes import Episode, Lookup, Tasks
from kernmeta.learners import Learner
from kernmeta.learners.base import Model, stages
from kernmeta.training import devices

_BATCH_VALUES = 2**18  # Of the input, on one device. An encoder's activations are far larger.
_BATCHES_A_CALL = 8


def embed_rows(
    learner: Learner,
    trained: Model,
    table: Shaped[np.ndarray, "n ..."],
    prepare: Callable[[Any], Array] = jnp.asarray,
    wanted: Int[np.ndarray, " m"] | None = None,
) -> Float[np.ndarray, "n d"]:
    """The embeddings of `prepare(table)`, or zeros for rows that are not `wanted`.

    Batches have one shape for any number of rows, so the encoder is compiled once.
    """
    parts, table = stages(learner), np.asarray(table)
    assert parts
    wanted = np.arange(len(table)) if wanted is None else wanted
    rows = min(_BATCH_VALUES // math.prod(table.shape[1:]) + 1, 32)
    shape = _BATCHES_A_CALL, jax.device_count(), rows
    variables = devices.replicate((trained.params, trained.state))
    run, found = devices.jit(_embed, static_argnums=0), None
    for start in range(0, len(wanted), math.prod(shape)):
        chosen = np.resize(wanted[start : start + math.prod(shape)], shape)
        z = np.asarray(run(parts.embed, *variables, devices.replicate(prepare(table[chosen]))))
        found = np.zeros((len(table), z.shape[-1]), z.dtype) if found is None else found
        found[chosen] = z
    assert found is not None
    return found


def _embed(embed: Callable, params: PyTree, state: PyTree, x: Array) -> Array:
    lanes = jax.vmap(lambda rows: embed(params, state, rows))
    return devices.gather(jax.lax.map(lanes, devices.shard(x, axis=1)))


def embed_episodes(learner: Learner, trained: Model, episodes: Episode) -> tuple[Learner, Episode]:
    """For stacked episodes of images, the head and their embeddings. Others stay as they are."""
    parts, (support, query, _) = stages(learner), episodes
    if parts is None or support.x.ndim < 5:
        return learner, episodes
    x = np.concatenate([support.x, query.x], axis=1)
    z = embed_rows(learner, trained, x.reshape(-1, *x.shape[2:])).reshape(*x.shape[:2], -1)
    seen, unseen = jnp.split(z, [support.x.shape[1]], axis=1)
    return parts.head, Episode(support._replace(x=seen), query._replace(x=unseen))


def with_table(tasks: Tasks, table: Float[np.ndarray, "n d"]) -> Tasks:
    """The episodes of `tasks`, whose sampler is a `Lookup`, with other rows as their inputs."""
    assert isinstance(tasks.sample, Lookup)
    return Tasks((tasks.data[0], table), Lookup(tasks.sample.pick))
