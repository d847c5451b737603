"""Forecasting episodes, in which nothing known to the learner comes from the future."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from kernmeta.episodes import Episode, Examples, Tasks, sampler, split
from kernmeta.errors import InputError, at_least


def forecasts(
    series: Float[ArrayLike, "tasks time"],
    *,
    lags: int,
    shots: int,
    queries: int,
    history: int = 0,
    min_range: float = 1.0,
) -> Tasks:
    """Each task is one series at a random origin; a row maps `lags` values to the next.

    The support's targets are the `shots` values before the origin. The queries are one-step
    forecasts of the values from the origin on. Everything is scaled by the lowest and highest
    values before the origin.

    Args:
        series: One series a row, all of one length.
        lags: The values that make an input.
        shots: Support rows.
        queries: Query rows.
        history: The fewest values before an origin, so that the scale rests on enough of them.
        min_range: The least range to scale by, for a series whose past is flat.
    """
    at_least(1, lags=lags, shots=shots, queries=queries)
    series, first = np.asarray(series, np.float32), max(history, lags + shots)
    if series.ndim != 2 or series.shape[1] < first + queries or not series.size:
        raise InputError(
            f"{shots} shots and {queries} queries need series of shape [tasks, {first + queries} "
            f"or more], not {series.shape}. Ask for fewer."
        )
    low, high = np.minimum.accumulate(series, axis=1), np.maximum.accumulate(series, axis=1)
    data = series, low, np.maximum(high - low, np.float32(min_range))
    return Tasks(data, sampler(_sample, lags=lags, shots=shots, queries=queries, first=first))


def _sample(
    data: tuple[Array, ...], key: PRNGKeyArray, *, lags: int, shots: int, queries: int, first: int
) -> Episode:
    series, low, span = map(jnp.asarray, data)
    limits = jnp.array([len(series), series.shape[1] - queries + 1])
    task, origin = jax.random.randint(key, (2,), jnp.array([0, first]), limits)
    times = origin + np.arange(-shots, queries)[:, None] + np.arange(-lags, 1)[None]
    windows = (series[task, times] - low[task, origin - 1]) / span[task, origin - 1]
    return split(Examples(windows[:, :-1], windows[:, -1:]), shots)
