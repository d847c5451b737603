"""The two kinds of learner in a table's ensemble, and how each is trained."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PyTree

from kernmeta import kernels
from kernmeta.encoders import Encoder, identity, mlp
from kernmeta.errors import NumericalError
from kernmeta.learners import Learner, Prediction, kernel_learner, priors
from kernmeta.tasks.histories import Histories, padded, windows
from kernmeta.training import Plan, Run, devices, train_many
from kernmeta.training.sweeps import Build

import os, json

K = json.loads(os.environ.get("K", "{}"))
_WIDTH = 40
_SIZES = {"shots": K.get("shots", 10), "queries": 16}


class Members(NamedTuple):
    """Something for each kind of member."""

    mixed: PyTree
    neural: PyTree


@functools.cache
def learners(features: int, classify: bool) -> Members:
    """The mixed model, with an independent random slope for each feature, and MetaProx.

    Model files hold these learners' parameters, so a change here needs a migration.
    """
    loss = "softmax" if classify else "square"
    rank = K.get("rank", 0)
    slopes = kernels.linear(
        np.repeat([0.1, 0.1 / features], [rank, features])[None], per_feature=True
    ) + kernels.constant(0.3)
    mixed = kernel_learner(
        _beside(mlp((rank,))) if rank else identity(),
        slopes,
        priors.linear(),
        loss,
        strength=0.5,
        likelihood=not classify,
    )
    scales = np.repeat([K.get("z", 1.0), 0.1 / features], [_WIDTH, features])[None]
    kernel = kernels.linear(scales, per_feature=True) + kernels.constant()
    neural = kernel_learner(
        _beside(mlp((_WIDTH, _WIDTH), K.get("act", "relu"))), kernel, priors.linear(), loss
    )
    return Members(*map(in_probabilities, (mixed, neural))) if classify else Members(mixed, neural)


def _beside(encoder: Encoder) -> Encoder:
    """The embedding, then the inputs themselves."""

    def apply(params: PyTree, state: PyTree, x: Array, training: PyTree) -> tuple[Array, PyTree]:
        z, state = encoder.apply(params, state, x, training)
        return jnp.concatenate([z, x], axis=1), state

    return encoder._replace(apply=apply)


def in_probabilities(learner: Learner) -> Learner:
    """Validation then reads the Brier score, which is far steadier than the accuracy."""

    def predict(*arguments: PyTree) -> Prediction:
        return Prediction(jax.nn.softmax(learner.predict(*arguments).scores))

    return learner._replace(predict=predict, metric="mse")


def train(
    x: Float[np.ndarray, "n d"],
    y: Float[np.ndarray, "n c"],
    index: Histories,
    shuffled: Histories,
    held_out: Sequence[Int[np.ndarray, " groups"]],
    steps: int,
    seed: int,
) -> Members:
    """One member of each kind for each set of held-out groups, with their parameters stacked."""
    rows, classify = len(x), y.shape[1] > 1
    mixed, neural = learners(x.shape[1], classify)
    data = jax.device_put((padded(x), padded(y)))
    kept = [np.setdiff1d(np.arange(len(index.counts)), groups) for groups in held_out]
    seeds = [seed * len(kept) + member for member in range(len(kept))]

    # A group's likelihood is the product of each row's given its past, so it has no order to keep.
    source = index if classify else shuffled
    # The fixed effects get a normal prior, whose pull on a mean over rows fades with their number.
    values = {"decay": K.get("decay", 10) / rows}
    short = max(1, steps // K.get("div", 3))
    runs = [
        Run(windows(*data, source, groups, **_SIZES), seed=number, values=values)
        for groups, number in zip(kept, seeds, strict=True)
    ]
    first = (lambda decay: (mixed, _settling(short, decay)), runs, Plan(short))

    runs = [
        Run(*(windows(*data, index, groups, **_SIZES) for groups in parts), number)
        for *parts, number in zip(kept, held_out, seeds, strict=True)
    ]
    plan = Plan(steps, validate_every=max(1, steps // 30), validation_episodes=250, patience=8)
    second = (lambda: (neural, optax.adam(K.get("lr", 1e-3))), runs, plan)
    # Side by side, each fills the other's gaps. Two programs on many devices could deadlock.
    if jax.device_count() > 1:
        return Members(_stacked(*first), _stacked(*second))
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(_stacked, *first)
        return Members(neural=_stacked(*second), mixed=other.result())


def _settling(steps: int, decay: Array) -> optax.GradientTransformation:
    """Adam, slowing to a halt at the optimum. Variances are on a steeper scale than effects."""

    def effects(params: PyTree) -> PyTree:
        return jax.tree.map_with_path(lambda path, _: path[0].key == "prior", params)

    return optax.chain(
        optax.add_decayed_weights(decay, effects),
        optax.adam(optax.cosine_decay_schedule(0.01, steps), b2=0.99),
        optax.masked(optax.scale(5.0), effects),
    )


@devices.brief()
def _stacked(build: Build, runs: Sequence[Run], plan: Plan) -> PyTree:
    trained = []
    for outcome in train_many(build, runs, plan):
        if isinstance(outcome, NumericalError):
            raise outcome
        trained.append(outcome.params)
        if K.get("v"):
            print(
                outcome.history.best_step,
                outcome.history.steps,
                round(outcome.history.compile_seconds * 5, 1),
                round(outcome.history.train_seconds * 5, 1),
                end="; ",
            )
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trained)
