"""Plain supervised training, by the meta-trainer: a task is a share of a batch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray, PyTree

from kernmeta.episodes import Episode, Examples, Tasks, sampler
from kernmeta.learners import Learner, Prediction
from kernmeta.learners.base import Info
from kernmeta.losses import Loss
from kernmeta.training.loop import train

Network = Callable[[PyTree, Array], Array]
LANES = 2  # Tasks in a step, for devices to share.


def _rows(data: tuple[Array, Array], key: PRNGKeyArray, *, size: int) -> Episode:
    chosen = jax.random.randint(key, (size,), 0, len(data[0]))
    rows = Examples(*(jnp.asarray(a)[chosen] for a in data))
    return Episode(jax.tree.map(lambda a: a[:1], rows), rows)


def posed(
    network: Network, params: PyTree, data: tuple[Any, Any], loss: Loss, batch_size: int
) -> tuple[Learner, Tasks]:
    """A learner that starts from `params` and never adapts, and its batches."""

    def objective(params: PyTree, state: PyTree, episode: Episode, key: PRNGKeyArray) -> tuple:
        return loss(network(params, episode.query.x), episode.query.y).mean(), (state, Info())

    learner = Learner(
        lambda key, episode: (params, {}),
        lambda params, state, support, key: (None, Info()),
        lambda params, state, adapted, x: Prediction(network(params, x)),
        objective,
    )
    return learner, Tasks(data, sampler(_rows, size=-(-batch_size // LANES)))


def fit(
    network: Network,
    params: PyTree,
    data: tuple[Any, Any],
    loss: Loss,
    optimizer: optax.GradientTransformation,
    *,
    steps: int,
    batch_size: int,
    seed: int = 0,
) -> PyTree:
    """The parameters after minimising the mean of `loss(network(params, x), y)` over `data`."""
    learner, tasks = posed(network, params, data, loss, batch_size)
    return train(learner, tasks, optimizer, steps=steps, batch_size=LANES, seed=seed).params
