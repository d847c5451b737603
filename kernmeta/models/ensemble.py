"""The model for tables: mixed and neural members, weighted and calibrated on held-out groups."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from kernmeta.episodes import Episode, Examples
from kernmeta.errors import InputError, NumericalError
from kernmeta.models import batches, calibration, members
from kernmeta.models.batches import Supports
from kernmeta.models.calibration import Calibration
from kernmeta.models.members import Members
from kernmeta.tasks.histories import Histories, Rows, histories
from kernmeta.training import devices

FOLDS = 5
# Each member gets a copy of the table. Past this size one member, trained longer, does as well.
_ONE_MEMBER = 2**23
_SHOTS = (0, 1, 2, 3, 5, 10, 24, 56)
_EPISODES, _MAX_EPISODES, _QUERIES = 300, 2000, 32


class Votes(NamedTuple):
    """Each kind's values or probabilities, the mixed model's deviation, and the shots."""

    mixed: Float[np.ndarray, "m c"]
    neural: Float[np.ndarray, "m c"]
    deviation: Float[np.ndarray, "m 1"]
    shots: Int[np.ndarray, " m"]

    def blend(self, weight: float | np.ndarray) -> Float[np.ndarray, "m c"]:
        return self.mixed + weight * (self.neural - self.mixed)

    def logits(self, weight: float | np.ndarray) -> Float[np.ndarray, "m c"]:
        return np.log(np.maximum(self.blend(weight), 1e-12))


class Ensemble(NamedTuple):
    """Works on encoded rows: standardised values `[n, 1]`, or one-hot classes."""

    params: Members
    calibration: Calibration

    def predict(self, votes: Votes) -> Float[np.ndarray, "m c"]:
        """Values or probabilities."""
        weight = self.calibration.at(votes.shots, self.calibration.weight)
        if votes.mixed.shape[1] == 1:
            return votes.blend(weight)
        power = self.calibration.at(votes.shots, self.calibration.spread[:, 0])
        return calibration.tempered(votes.logits(weight), power)

    def margin(self, votes: Votes, level: float) -> Float[np.ndarray, "m 1"]:
        """Half the width of each value's interval."""
        if not 0 < level < 1:
            raise InputError(f"level must be between 0 and 1, such as 0.9, not {level}.")
        return votes.deviation * self.calibration.at(votes.shots, self.calibration.widths(level))


def vote(
    params: Members, support: Supports, x: np.ndarray, owner: np.ndarray, only: int | None = None
) -> Votes:
    """The mean answer of all members, or `only` one's, to queries of the groups `owner`."""
    outputs, count = support.y.shape[1], len(params.mixed["strength"])
    span = np.array((0, count) if only is None else (only, only + 1), np.int32)
    function = functools.partial(_compiled(x.shape[1], outputs), params, span)
    found = batches.answer(function, support, x, owner) if len(x) else np.ones((0, 2 * outputs + 1))
    if not np.isfinite(found).all():
        raise NumericalError(
            "A prediction is not finite. Look for values far outside those of the training table."
        )
    found = found.astype(float)
    deviation = np.sqrt(found[:, -1:])
    return Votes(found[:, :outputs], found[:, outputs:-1], deviation, support.counts[owner])


@functools.cache
@devices.brief()
def _compiled(features: int, outputs: int) -> Callable:
    learners = members.learners(features, outputs > 1)

    def one(params: Members, support: Examples, x: Array) -> Float[Array, "m k"]:
        mixed, neural = (
            learner.predict(p, {}, learner.adapt(p, {}, support, None)[0], x)
            for learner, p in zip(learners, params, strict=True)
        )
        variance = jnp.ones((len(x), 1)) if mixed.variance is None else mixed.variance
        return jnp.concatenate([mixed.scores, neural.scores, variance], axis=1)

    def mean(params: Members, span: Array, support: Examples, x: Array, count: Array) -> Array:
        def add(member: Array, total: Array) -> Array:
            solve = functools.partial(one, jax.tree.map(lambda leaf: leaf[member], params))
            if jax.default_backend() != "cpu":
                return total + jax.vmap(solve)(support, x)

            # On a CPU a loop is as quick, and it skips the padding.
            def piece(index: Array, total: Array) -> Array:
                return total.at[index].add(solve(*jax.tree.map(lambda a: a[index], (support, x))))

            return jax.lax.fori_loop(0, count, piece, total)

        zero = jnp.zeros((*x.shape[:2], 2 * outputs + 1))
        return jax.lax.fori_loop(span[0], span[1], add, zero) / (span[1] - span[0])

    return devices.jit(mean)


def vote_on(
    params: Members, x: np.ndarray, y: np.ndarray, split: tuple[Rows, Rows], only: int | None = None
) -> Votes:
    """`vote`, for episodes from `Histories.split`."""
    known, asked = split
    support = batches.supports(x[known.index], y[known.index], known.owner, asked.owner[-1] + 1)
    return vote(params, support, x[asked.index], asked.owner, only)


def fit(
    x: Float[np.ndarray, "n d"],
    y: Float[np.ndarray, "n c"],
    group: Int[np.ndarray, " n"],
    time: np.ndarray | None,
    steps: int,
    seed: int,
) -> Ensemble:
    """Each member leaves out a fifth of the groups, which then judge it."""
    rng = np.random.default_rng(seed)
    shuffled = histories(group, None, rng)
    index = shuffled if time is None else histories(group, time, rng)
    # Dealt by size, so that every fold has groups with rows enough to judge by.
    dealt = np.lexsort((rng.random(len(index.counts)), -index.counts, ~index.usable(1)))
    folds = [dealt[fold::FOLDS] for fold in range(FOLDS)]
    if x.size > _ONE_MEMBER:
        folds, steps = folds[:1], FOLDS * steps
    judges = np.concatenate(folds)
    levels = [shots for shots in _SHOTS if not shots or index.usable(shots)[judges].sum() >= FOLDS]

    def compile_votes() -> None:
        shapes = template(x.shape[1], y.shape[1], len(folds))
        blank = jax.device_put(jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), shapes))
        for shots in (0, levels[-1]):
            support = batches.supports(x[:shots], y[:shots], np.zeros(shots, int), FOLDS)
            vote(blank, support, x[:1], np.zeros(1, int), only=0)

    trained = members.train(x, y, index, shuffled, folds, steps, seed, compile_votes)
    params = jax.device_put(trained)
    rows = [(shots, *_calibrate(params, x, y, index, folds, shots, rng)) for shots in levels]
    return Ensemble(params, Calibration._make(map(np.float32, zip(*rows, strict=True))))


def _calibrate(
    params: Members,
    x: np.ndarray,
    y: np.ndarray,
    index: Histories,
    folds: list[np.ndarray],
    shots: int,
    rng: np.random.Generator,
) -> tuple[float, np.ndarray]:
    """The weight and the spread at one number of shots."""
    usable, parts = index.usable(shots), []
    for member, fold in enumerate(folds):
        if len(groups := rng.permutation(fold[usable[fold]])[: _MAX_EPISODES // len(folds)]):
            # A group has one past, but many shuffles.
            repeats = _EPISODES // max(1, shots // 8) // usable.sum() if index.later is None else 0
            groups = np.tile(groups, np.clip(repeats, 1, 16))
            _, asked = split = index.split(groups, shots, _QUERIES, rng)
            votes = vote_on(params, x, y, split, member)
            parts.append((*votes, y[asked.index], groups[asked.owner]))
    *fields, truth, group = map(np.concatenate, zip(*parts, strict=True))
    votes = Votes(*fields)
    weight = calibration.weight(votes.mixed, votes.neural, truth, group, shots)
    if y.shape[1] > 1:
        return weight, np.array([calibration.power(votes.logits(weight), truth, usable.sum())])
    errors = np.abs(votes.blend(weight) - truth) / votes.deviation
    return weight, calibration.quantiles(errors[:, 0], group)


def template(features: int, outputs: int, count: int) -> Members:
    """The shapes of the parameters of `count` members of each kind."""
    rows = Examples._make([np.zeros((1, features)), np.zeros((1, outputs)), None])

    def init(keys: Array) -> Members:
        learners = members.learners(features, outputs > 1)
        starts = (jax.vmap(learner.init, (0, None)) for learner in learners)
        return Members(*(start(keys, Episode(rows, rows))[0] for start in starts))

    return jax.eval_shape(lambda: init(jax.random.split(jax.random.key(0), count)))
