"""Sine: each task is `y = amplitude sin(x + phase)`."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from kernmeta.episodes import Episode, Examples, Tasks, sampler, split
from kernmeta.errors import at_least

X_RANGE = (-5.0, 5.0)


def sine(
    shots: int,
    queries: int = 10,
    *,
    noisy: bool = False,
    pool: Float[ArrayLike, "f 2"] | None = None,
) -> Tasks:
    """Sinusoids with amplitude in [0.1, 5] and phase in [0, 3.14], at new inputs in each episode.

    Args:
        shots: Support points.
        queries: Query points.
        noisy: Adds noise, uniform in [0, 1), to support and query targets alike.
        pool: Points of the unit square, each naming a function as in `function`. By default every
            episode has a new function.
    """
    at_least(1, shots=shots, queries=queries)
    data = None if pool is None else np.asarray(pool, np.float32)
    return Tasks(data, sampler(_sample, shots=shots, queries=queries, noisy=noisy))


def function(point: Float[Array, "2"], x: Float[Array, "..."]) -> Float[Array, "..."]:
    """The sinusoid that a point of the unit square names."""
    return (0.1 + 4.9 * point[0]) * jnp.sin(x + 3.14 * point[1])


def _sample(
    pool: Float[Array, "f 2"] | None, key: PRNGKeyArray, *, shots: int, queries: int, noisy: bool
) -> Episode:
    # One draw serves everything: each call of the generator costs compilation time.
    draws = jax.random.uniform(key, (1 + shots + queries, 2))
    point = draws[0] if pool is None else pool[(draws[0, 0] * len(pool)).astype(int)]
    x = X_RANGE[0] + (X_RANGE[1] - X_RANGE[0]) * draws[1:, :1]
    y = function(point, x)
    return split(Examples(x, y + draws[1:, 1:] if noisy else y), shots)
