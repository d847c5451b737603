"""Scores a learner on episodes, with an interval."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from kernmeta import losses
from kernmeta.episodes import Episode, Lookup, Tasks
from kernmeta.errors import InputError, NumericalError, at_least, choose
from kernmeta.learners import Learner, Prediction
from kernmeta.learners.base import Model, stages
from kernmeta.training import devices
from kernmeta.training.embedding import embed_episodes, embed_rows, with_table
from kernmeta.training.feeding import Feed, picked
from kernmeta.training.streams import Stream

_BATCH_BYTES = 2**23
_MAX_BATCH = 250


class Evaluation(NamedTuple):
    """Each episode's score, and how many episodes' adaptation did not converge."""

    metric: str
    scores: Float[np.ndarray, " episodes"]
    unconverged: int = 0

    @property
    def episodes(self) -> int:
        return len(self.scores)

    @property
    def mean(self) -> float:
        return float(np.mean(self.scores, dtype=np.float64))

    @property
    def ci95(self) -> float | None:
        """Half the width of the mean's 95% interval, by Student's t. None for one episode."""
        if self.episodes < 2:
            return None
        from scipy import special  # Here, to keep `import kernmeta` quick.

        error = np.std(self.scores, ddof=1, dtype=np.float64) / np.sqrt(self.episodes)
        return float(special.stdtrit(self.episodes - 1, 0.975) * error)

    def minus(self, other: "Evaluation") -> "Evaluation":
        """The paired difference from an evaluation on the same tasks with the same seed."""
        if (self.metric, self.episodes) != (other.metric, other.episodes):
            raise InputError(f"Cannot pair {self} with {other}.")
        return Evaluation(self.metric, self.scores - other.scores)

    def __str__(self) -> str:
        interval = "" if self.ci95 is None else f" +- {self.ci95:.2g}"
        return f"{self.metric} {self.mean:.4g}{interval} over {self.episodes:,} episodes"


def evaluate(
    learner: Learner,
    trained: Model,
    tasks: Tasks,
    *,
    episodes: int = 2000,
    seed: int = 0,
    stream: Stream = Stream.TEST,
) -> Evaluation:
    """Adapts to each episode's support and scores its queries.

    The episodes depend on `tasks` and `seed` alone, so learners can be compared in pairs. They come
    from a random stream that training and validation never use.
    """
    at_least(1, episodes=episodes)
    staged = stages(learner)
    learner, (tasks,) = embedded(learner, trained, [tasks], episodes, stream.origin(seed))
    # A learner that adapts its encoder holds a copy of the weights for each episode.
    held = 0 if staged else sum(4 * np.size(leaf) for leaf in jax.tree.leaves(trained.params))
    drawn = batches(tasks, episodes, seed, stream, held)
    return _evaluate(learner, trained, drawn, episodes, stream)


def evaluate_episodes(learner: Learner, trained: Model, episodes: Episode) -> Evaluation:
    """`evaluate`, on given episodes, which are stacked along a first axis."""
    count = len(episodes.query.y)
    learner, episodes = embed_episodes(learner, trained, episodes)
    batch = devices.replicate(jax.vmap(Episode.cleaned)(episodes))
    keys = jax.random.split(jax.random.key(0), count)
    return _evaluate(learner, trained, [(batch, keys)], count, Stream.TEST)


def embedded(
    learner: Learner, trained: Model, tests: list[Tasks], episodes: int, origin: np.ndarray
) -> tuple[Learner, list[Tasks]]:
    """A learner and tasks that score alike on these episodes, but embed each image only once.

    The tests must share their table.
    """
    parts, (data, sample) = stages(learner), tests[0]
    if not (parts and isinstance(sample, Lookup)) or sample.augment or data[1].ndim < 4:
        return learner, tests
    shapes, wanted = tests[0].shapes(), None
    if episodes * (shapes.support.y.shape[0] + shapes.query.y.shape[0]) < 2 * len(data[1]):
        rows = [picked(t.sample, t.data[0], origin, 0, episodes, 1) for t in tests]
        wanted = np.unique(np.concatenate(rows, axis=None))
    table = embed_rows(learner, trained, data[1], sample.prepare, wanted)
    return parts.head, [with_table(tasks, table) for tasks in tests]


def _evaluate(
    learner: Learner, trained: Model, drawn: Iterable[tuple], episodes: int, stream: Stream
) -> Evaluation:
    variables = devices.replicate((trained.params, trained.state))
    score = devices.jit(_score, static_argnums=0)
    # One program at a time: CPU devices that wait on each other in two at once can deadlock.
    results = [jax.device_get(score(learner, *variables, *batch)) for batch in drawn]
    scores, converged = (np.concatenate(part)[:episodes] for part in zip(*results, strict=True))
    if (bad := np.flatnonzero(~np.isfinite(scores))).size:
        raise NumericalError(
            f"{len(bad)} of {episodes} {stream.name.lower()} episodes have a score that is not "
            f"finite; the first is episode {bad[0]}. {learner.remedy}"
        )
    return Evaluation(learner.metric, scores, int(np.sum(~converged)))


def batches(
    tasks: Tasks, episodes: int, seed: int, stream: Stream, held: int = 0
) -> Iterator[tuple[Episode, PRNGKeyArray]]:
    """At least `episodes` episodes with their keys, in batches of one shape."""
    size = max(min(tasks.episodes_within(_BATCH_BYTES, held), _MAX_BATCH), jax.device_count())
    feed, origin, draw = Feed(tasks), stream.origin(seed), devices.jit(_draw, static_argnums=0)
    for start in range(0, episodes, size):
        data = feed.fetch(feed.rows(origin, start, size, 1))
        yield jax.block_until_ready(draw(feed.draw, data, origin, np.arange(start, start + size)))


def first_episodes(tasks: Tasks, count: int, seed: int) -> PyTree:
    """A few of the episodes that a test begins with, as an `Episode` of NumPy arrays for plots."""
    drawn = [jax.device_get(batch) for batch, _ in batches(tasks, count, seed, Stream.TEST)]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *drawn)


def _draw(
    draw: Callable, data: PyTree, origin: Array, indices: Array
) -> tuple[Episode, PRNGKeyArray]:
    return devices.gather(jax.vmap(partial(draw, data, origin, task=0))(indices))


def _score(
    learner: Learner, params: PyTree, state: PyTree, episodes: Episode, keys: PRNGKeyArray
) -> tuple[Array, Array]:
    def score(episode: Episode, key: PRNGKeyArray) -> tuple[Array, ArrayLike]:
        support, query = episode.support, episode.query
        adapted, info = learner.adapt(params, state, support, key)
        scores = learner.predict(params, state, adapted, query.x).scores
        if scores.shape != query.y.shape:
            raise InputError(f"The scores have shape {scores.shape}, but y has {query.y.shape}.")
        metric = choose("metric", learner.metric, losses.METRICS)
        return query.mean(metric(scores, query.y)), info.converged

    return devices.gather(jax.vmap(score)(*devices.shard((episodes, keys))))


def _predict(learner: Learner, params: PyTree, state: PyTree, episodes: Episode) -> Prediction:
    def predict(episode: Episode) -> Prediction:
        adapted, _ = learner.adapt(params, state, episode.support, jax.random.key(0))
        return learner.predict(params, state, adapted, episode.query.x)

    return jax.vmap(predict)(episodes)


def predictions(learner: Learner, trained: Model, episodes: Episode) -> PyTree:
    """The `Prediction` for the queries of a few episodes, as NumPy arrays for plots."""
    learner, episodes = embed_episodes(learner, trained, episodes)
    # Unoptimised, a convolution would run for longer than it saves.
    predict = devices.jit(_predict, once=episodes.support.x.ndim < 5, static_argnums=0)
    return jax.device_get(predict(learner, trained.params, trained.state, episodes))
