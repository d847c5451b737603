"""The two kinds of learner in a table's ensemble, and how each is trained."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PyTree

from kernmeta import kernels
from kernmeta.encoders import Encoder, mlp
from kernmeta.errors import NumericalError
from kernmeta.learners import Learner, Prediction, kernel_learner, priors
from kernmeta.tasks.histories import Histories, padded, windows
from kernmeta.training import Plan, Run, devices, train_many
from kernmeta.training.sweeps import Build, Pure

_WIDTH, _FACTORS = 40, 2
_QUERIES = 16
# `linalg` solves up to 5 rows without LAPACK, which suits the kind that takes more steps.
_MIXED_SHOTS, _NEURAL_SHOTS = 8, 5
_EFFECT_VARIANCE = 0.1


class Members(NamedTuple):
    """Something for each kind of member."""

    mixed: PyTree
    neural: PyTree


@functools.cache
def learners(features: int, classify: bool) -> Members:
    """The mixed model, and MetaProx.

    The first has a random intercept, a random slope for each feature, and a few for combinations
    of them, which correlate the rest. Model files hold these learners' parameters, so a change
    here needs a migration.
    """

    def learner(encoder: Encoder, width: int, scale: float, level: float, **more: Any) -> Learner:
        scales: Any = np.repeat([scale, 0.1 / features], [width, features])[None]
        kernel = kernels.linear(scales, per_feature=True) + kernels.constant(level)
        loss = "softmax" if classify else "square"
        made = kernel_learner(_beside(encoder), kernel, priors.linear(), loss, **more)
        # JAX keeps the traces of these, which are much of a second fit's time.
        return made._replace(init=jax.jit(made.init), objective=jax.jit(made.objective))

    mixed = learner(mlp((_FACTORS,)), _FACTORS, 0.1, 0.3, strength=0.5, likelihood=not classify)
    neural = learner(mlp((_WIDTH, _WIDTH), "relu"), _WIDTH, 1.0, 1.0)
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
    meanwhile: Callable[[], object],
) -> Members:
    """One member of each kind for each set of held-out groups, with their parameters stacked.

    `meanwhile` is called if a thread falls idle.
    """
    rows, classify = len(x), y.shape[1] > 1
    data = jax.device_put(padded(x)), jax.device_put(padded(y))
    kept = [np.setdiff1d(np.arange(len(index.counts)), groups) for groups in held_out]
    seeds = [seed * len(kept) + member for member in range(len(kept))]

    # A group's likelihood is the product of each row's given its past, so it has no order to keep.
    source = index if classify else shuffled
    # The fixed effects get a normal prior, whose pull on a mean over rows fades with their number.
    # In time, the slopes stay independent: chance correlations mislead far past a support.
    values = {"decay": 1 / (_EFFECT_VARIANCE * rows), "correlated": float(index.later is None)}
    short = max(1, 2 * steps // 5)
    runs = [
        Run(windows(*data, source, groups, _MIXED_SHOTS, _QUERIES), seed=number, values=values)
        for groups, number in zip(kept, seeds, strict=True)
    ]
    first = Pure(_mixed, (x.shape[1], classify, short)), runs, Plan(short)

    # Groups that chose when to stop would flatter the member, so they are not those that judge it.
    # A lone member has so many that it does not matter.
    stops = [*held_out[1:], held_out[0]]
    runs = [
        Run(
            windows(*data, index, np.setdiff1d(groups, stop), _NEURAL_SHOTS, _QUERIES),
            windows(*data, index, stop, _NEURAL_SHOTS, _QUERIES),
            number,
        )
        for groups, stop, number in zip(kept, stops, seeds, strict=True)
    ]
    second = Pure(_neural, (x.shape[1], classify)), runs, Plan(**stopping(steps))
    # Side by side, each fills the other's gaps. On many devices, their collectives would mix.
    if jax.device_count() > 1:
        return Members(_stacked(*first), _stacked(*second))
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(_stacked, *first)
        pool.submit(meanwhile)
        return Members(neural=_stacked(*second), mixed=other.result())


def stopping(steps: int) -> dict[str, Any]:
    """The fields of a `Plan` that stops early."""
    every = min(steps, max(50, steps // 20))
    return {"steps": steps, "validate_every": every, "validation_episodes": 250, "patience": 6}


def _mixed(features: int, classify: bool, steps: int, **values: Array) -> tuple:
    return learners(features, classify).mixed, _settling(steps, **values)


def _neural(features: int, classify: bool) -> tuple:
    return learners(features, classify).neural, optax.adam(3e-3)


def _settling(steps: int, decay: Array, correlated: Array) -> optax.GradientTransformation:
    """Adam, slowing to a halt at the optimum. Variances are on a steeper scale than effects."""

    def only(part: str) -> Callable[[PyTree], PyTree]:
        return lambda params: jax.tree.map_with_path(lambda path, _: path[0].key == part, params)

    erase = optax.stateless_with_tree_map(lambda update, now: jnp.where(correlated, update, -now))
    return optax.chain(
        optax.add_decayed_weights(decay, only("prior")),
        optax.adam(optax.cosine_decay_schedule(0.01, steps), b2=0.99),
        optax.masked(optax.scale(5.0), only("prior")),
        optax.masked(erase, only("encoder")),
    )


@devices.brief()
def _stacked(build: Build, runs: Sequence[Run], plan: Plan) -> PyTree:
    trained = []
    for outcome in train_many(build, runs, plan):
        if isinstance(outcome, NumericalError):
            raise outcome
        trained.append(outcome.params)
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trained)
