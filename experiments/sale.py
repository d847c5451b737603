"""Forecasts a new product's weekly sales from a few weeks: python -m experiments.sale --shots=1"""

import dataclasses
import functools
from typing import TYPE_CHECKING

import numpy as np

from kernmeta import InputError, Tasks, datasets, tasks
from kernmeta.cli import running
from kernmeta.cli.experiment import Experiment, Models, Study
from kernmeta.cli.flags import option
from kernmeta.cli.settings import Settings
from kernmeta.learners import baselines
from kernmeta.reports import poster
from kernmeta.training.evaluation import batches, first_episodes, predictions
from kernmeta.training.streams import Stream

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LAGS = 5
NOTES = {
    "forecast": "This is a forecast: the support and the scaling come from before the queries.",
    "paper": "The paper's protocol leaks, so this is no forecast: support inputs can hold query "
    "targets, and the scaling uses the whole year. --protocol=forecast does neither.",
}


@dataclasses.dataclass(frozen=True)
class SaleSettings(Settings):
    protocol: str = option("forecast", "How episodes are drawn and scaled.", choices=NOTES)


def episodes(sales: datasets.Sales, protocol: str, shots: int, queries: int) -> Tasks:
    if protocol == "forecast":
        return tasks.forecasts(sales.counts, lags=LAGS, shots=shots, queries=queries, history=13)
    windows = np.lib.stride_tricks.sliding_window_view(sales.normalized, LAGS + 1, axis=1)
    if shots + queries > windows.shape[1]:
        raise InputError(
            f"A product has {windows.shape[1]} windows, too few for {shots} shots and {queries} "
            "queries. Lower --shots or --queries."
        )
    rows, product = windows.reshape(-1, LAGS + 1), np.indices(windows.shape[:2])[0].ravel()
    return tasks.groups(rows[:, :-1], rows[:, -1:], product, shots=shots, queries=queries)


def study(s: SaleSettings) -> Study:
    sales, queries = datasets.read_sales(s.data_dir), s.queries or poster.queries(s.shots)
    order = np.random.default_rng(s.seed).permutation(len(sales.counts))
    train, validation, test = (
        functools.partial(episodes, datasets.Sales(*(table[part] for table in sales)), s.protocol)
        for part in np.split(order, [600, 700])
    )
    seen = [
        batch.query
        for batch, _ in batches(train(s.shots, queries), 20_000, s.seed, Stream.TRAINING)
    ]
    x, y = np.concatenate([rows.x for rows in seen]), np.concatenate([rows.y for rows in seen])
    return Study(
        train(s.train_shots or s.shots, s.train_queries or queries),
        validation(s.shots, queries),
        test(s.shots, queries),
        {
            "pooled linear regression": baselines.pooled_linear(
                x.reshape(-1, LAGS), y.reshape(-1, 1)
            )
        },
        NOTES[s.protocol],
    )


def plot(s: SaleSettings, study: Study, models: Models) -> "Figure":
    from kernmeta.reports import plots

    shown = first_episodes(study.test, 3, s.seed)
    fitted = {name: predictions(*model, shown) for name, model in models.items()}
    support, truths = (np.arange(-s.shots, 0), shown.support.y[..., 0]), shown.query.y[..., 0]
    axis = "weeks from the origin" if s.protocol == "forecast" else "window, in the order drawn"
    return plots.fits(np.arange(truths.shape[1]), truths, support, fitted, (axis, "scaled sales"))


EXPERIMENT = Experiment(
    __file__,
    __doc__,
    SaleSettings,
    study,
    plot,
    published=lambda s: (
        poster.table1(s.method, f"sale {s.shots}") if s.protocol == "paper" else None
    ),
)

if __name__ == "__main__":
    running.main(EXPERIMENT)
