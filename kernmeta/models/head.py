"""The head over frozen features: kernel logistic regression around class prototypes.

Untrained, every parameter is 0. Meta-training learns a metric, the prior's weight and the rest.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from kernmeta import kernels, linalg, tasks
from kernmeta.encoders import Encoder
from kernmeta.episodes import Episode, Examples
from kernmeta.errors import InputError, NumericalError
from kernmeta.learners import kernel_learner, priors
from kernmeta.learners.base import Info
from kernmeta.models import calibration
from kernmeta.models.members import in_probabilities, stopping
from kernmeta.training import devices, evaluation, train
from kernmeta.training.streams import Stream

MIN_CLASSES = 6
_RANK = 32
_FOLDS = 5


def _init_metric(key: PRNGKeyArray, x: Array) -> tuple[PyTree, PyTree]:
    size = x.shape[1]
    down = jax.random.normal(key, (_RANK, size))
    return {"stretch": jnp.zeros((1, size)), "down": down, "up": jnp.zeros((size, _RANK))}, {}


def _metric(params: PyTree, state: PyTree, x: Array, training: PyTree) -> tuple[Array, PyTree]:
    """Stretches each feature, and adds a linear map of low rank."""
    turned = linalg.inner(linalg.inner(x, params["down"]), params["up"]) / _RANK
    return x * jnp.exp(params["stretch"]) + turned, state


# Model files hold this learner's parameters, so a change here needs a migration.
LEARNER = kernel_learner(
    Encoder(_init_metric, _metric),
    kernels.rbf(),
    priors.prototypes(),
    "softmax",
    strength=0.01,
    landmarks=2048,
)
_VALIDATED = in_probabilities(LEARNER)


@functools.cache
def untrained(features: int) -> PyTree:
    """The parameters that need no other classes."""
    rows: Any = Examples._make([np.zeros((2, features)), np.eye(2), None])
    shapes, _ = jax.eval_shape(lambda: LEARNER.init(jax.random.key(0), Episode(rows, rows)))
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, np.float32), shapes)


@devices.brief()
def meta_train(
    x: Float[np.ndarray, "n d"], labels: Int[np.ndarray, " n"], steps: int, seed: int
) -> tuple[PyTree, float]:
    """The parameters that do best on a held-out quarter of the classes, and the power there."""
    counts = np.bincount(labels)
    size = int(np.clip(np.median(counts), 2, 6))
    classes = np.random.default_rng(seed).permutation(np.flatnonzero(counts >= size))
    if len(classes) < MIN_CLASSES:
        raise InputError(
            f"Too few classes: {len(classes)} have {size} or more examples, and training needs "
            f"{MIN_CLASSES}. To classify these very classes, use adapt (kernmeta classify)."
        )
    shots = max(1, size // 3)
    validation, training = (
        tasks.classes(
            x[rows], labels[rows], ways=min(8, len(part)), shots=shots, queries=size - shots
        )
        for part in np.split(classes, [max(2, len(classes) // 4)])
        for rows in [np.isin(labels, part)]
    )
    trained = train(
        _VALIDATED,
        training,
        validation=validation,
        seed=seed,
        batch_size=8,
        **stopping(steps),
    )
    episodes, _ = next(evaluation.batches(validation, 1, seed, Stream.TEST))
    scores: Any = evaluation.predictions(LEARNER, trained, episodes).scores
    scores, y = (np.reshape(a, (-1, a.shape[-1])) for a in (scores, np.asarray(episodes.query.y)))
    return jax.device_get(trained.params), calibration.power(scores, y, len(x) / 4)


@functools.cache
@devices.brief()
def _compiled() -> tuple:
    return devices.jit(LEARNER.adapt), devices.jit(LEARNER.predict)


def solve(
    params: PyTree, x: np.ndarray, labels: np.ndarray, used: np.ndarray | bool = True
) -> tuple[PyTree, Info]:
    """Adapts to the `used` rows. Classes weigh alike: how many photos a user took says nothing."""
    counts = np.bincount(labels, np.broadcast_to(used, labels.shape))
    weight = used * counts.mean() / counts[labels]
    step = max(32, 1 << (len(x).bit_length() - 3)) if len(x) > 32 else 32
    extra = -len(x) % step
    fields = x, np.eye(len(counts))[labels], weight
    support = (np.pad(np.float32(a), [(0, extra)] + [(0, 0)] * (a.ndim - 1)) for a in fields)
    adapted, info = _compiled()[0](params, {}, Examples._make(support))
    if not np.isfinite(info.gap):
        raise NumericalError("The examples could not be fitted. Look for huge features.")
    return adapted, info


def logits(
    params: PyTree, adapted: PyTree, x: Float[np.ndarray, "m d"]
) -> Float[np.ndarray, "m c"]:
    """Scores queries in batches of one shape."""
    size = 32 if len(x) <= 128 else 512
    padded = np.pad(x, [(0, size - len(x) % size), (0, 0)]).reshape(-1, size, x.shape[1])
    scores = [_compiled()[1](params, {}, adapted, batch).scores for batch in padded]
    return np.concatenate(scores, dtype=float)[: len(x)]


def power(params: PyTree, x: np.ndarray, labels: np.ndarray, start: float) -> float:
    """Calibrates by leaving out a fifth of each class in turn. A lone example is never left out."""
    order, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
    fold = np.empty(len(x), int)
    fold[order] = np.arange(len(x)) % _FOLDS
    fold[counts[labels] == 1] = -1
    if not (held := fold >= 0).any():
        return start
    scores = np.empty((len(x), len(counts)))
    for number in np.unique(fold[held]):
        out = fold == number
        scores[out] = logits(params, solve(params, x, labels, ~out)[0], x[out])
    return calibration.power(scores[held], np.eye(len(counts))[labels[held]], held.sum(), start)
