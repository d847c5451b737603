"""Scores a table's model on whole held-out groups, beside the simple models that might do."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge

from kernmeta.errors import InputError
from kernmeta.models import calibration, ensemble
from kernmeta.models.tables import Labelled, TableModel
from kernmeta.models.targets import Target
from kernmeta.tasks.histories import Rows, histories
from kernmeta.training import Evaluation

OURS = "kernmeta"
RIVALS = ("group mean", "pooled model", "mixed model")
FOLDS = 4
_QUERIES = 64
_WORTH = 0.02  # A smaller gain is not worth a model that is harder to explain.


class Assessment(NamedTuple):
    """A row for each held-out group and number of shots.

    Each model has a column of its mean squared error or log loss. `hits` is the share of values
    within our intervals, or of classes that we got right.
    """

    scores: pd.DataFrame
    classify: bool

    def summary(self) -> pd.DataFrame:
        """Means over groups, by shots. For values, errors are root mean squared."""
        by_shots = self.scores.groupby("shots")
        means = by_shots[[OURS, *RIVALS]].mean() ** (1 if self.classify else 0.5)
        return pd.concat([by_shots.size().rename("groups"), means, by_shots["hits"].mean()], axis=1)

    def as_good(self) -> list[str]:
        """The simple models that we do not clearly beat, in a comparison paired by group."""
        # With no shots there is nothing to adapt to, and the errors would drown the others.
        rows = self.scores[self.scores["shots"] >= min(1, self.scores["shots"].max())]
        means = rows.groupby("group")[[OURS, *RIVALS]].mean()
        gains = {name: Evaluation("", (means[name] - means[OURS]).to_numpy()) for name in RIVALS}
        return [
            name
            for name, gain in gains.items()
            if gain.mean <= max(gain.ci95 or np.inf, _WORTH * means[name].mean())
        ]


def assess(
    rows: Labelled,
    shots: tuple[int, ...],
    level: float,
    steps: int,
    seed: int,
    progress: Callable[[int], object] = lambda fold: None,
) -> Assessment:
    """Fits four times, each without a quarter of the groups. With time, a support is a past."""
    rng = np.random.default_rng(seed)
    index = histories(rows.group, rows.time, rng)
    if not any(index.usable(count).any() for count in shots):
        raise InputError(f"No group has rows left to score after {shots} shots. Lower --shots.")
    # Dealt as in training, so that every fit keeps enough groups that it can learn from.
    fold = np.argsort(np.lexsort((rng.random(len(index.counts)), ~index.usable(1)))) % FOLDS
    parts, classes = [], Target.learn(rows.y, rows.classify).classes
    for number in range(FOLDS):
        progress(number)
        seen = fold[rows.group] != number
        model = TableModel.fit(rows.take(np.flatnonzero(seen)), steps, seed, classes)
        x, y = model.columns.encode(rows.frame), model.target.encode(rows.y)[0]
        pooled = _pooled(x[seen], y[seen])
        for count in shots:
            if len(groups := np.flatnonzero((fold == number) & index.usable(count))):
                _, asked = split = index.split(groups, count, _QUERIES, rng)
                columns = dict(_scores(model, x, y, split, pooled, y[seen].mean(axis=0), level))
                means = pd.DataFrame(columns).groupby(groups[asked.owner]).mean()
                parts.append(means.reset_index(names="group").assign(shots=count))
    return Assessment(pd.concat(parts, ignore_index=True), rows.classify)


def _pooled(x: np.ndarray, y: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Ridge or logistic regression on all rows, blind to their groups."""
    if y.shape[1] == 1:
        ridge = Ridge().fit(x.astype(float), y)
        return lambda x: ridge.predict(x).reshape(-1, 1)
    # One average row for each class, so that a class that these groups lack is still possible.
    x = np.concatenate([x, np.zeros((y.shape[1], x.shape[1]))])
    labels = np.append(y.argmax(axis=1), range(y.shape[1]))
    return LogisticRegression(max_iter=1000).fit(x, labels).predict_proba


def _scores(
    model: TableModel,
    x: np.ndarray,
    y: np.ndarray,
    split: tuple[Rows, Rows],
    pooled: Callable[[np.ndarray], np.ndarray],
    overall: np.ndarray,
    level: float,
) -> Iterator[tuple[str, np.ndarray]]:
    """Each query's loss under each model, and whether it is a hit."""
    known, asked = split
    votes, truth = ensemble.vote_on(model.ensemble.params, x, y, split), y[asked.index]
    ours = model.ensemble.predict(votes)
    sums = y[known.index].reshape(asked.owner[-1] + 1, votes.shots[0], y.shape[1]).sum(axis=1)
    # The overall mean counts as one more row, where classes need that or there is no other.
    extra = bool(model.classes) or not votes.shots[0]
    means = (sums + extra * (overall + 1e-6)) / (votes.shots[0] + extra)
    predictions = ours, means[asked.owner], pooled(x[asked.index]), votes.mixed
    for name, predicted in zip((OURS, *RIVALS), predictions, strict=True):
        yield name, calibration.loss(predicted, truth) * model.target.scale**2
    if model.classes:
        yield "hits", ours.argmax(axis=1) == truth.argmax(axis=1)
    else:
        yield "hits", (np.abs(ours - truth) <= model.ensemble.margin(votes, level))[:, 0]
