"""Episodes from labelled rows: one group is a task, or a few classes are."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray, Shaped

from kernmeta.episodes import Episode, Examples, Tasks, sampler, split
from kernmeta.errors import InputError, at_least


class _Index(NamedTuple):
    """Row numbers in order of group, with each group's start and size in that order."""

    order: Int[ArrayLike, " n"]
    starts: Int[ArrayLike, " g"]
    counts: Int[ArrayLike, " g"]


def _index(labels: ArrayLike, **columns: np.ndarray) -> tuple[np.ndarray, _Index]:
    labels = np.asarray(labels)
    if labels.ndim != 1 or not labels.size:
        raise InputError(
            f"There must be one label a row, and some rows; the shape is {labels.shape}."
        )
    if (missing := np.flatnonzero((labels != labels) | (labels == np.array(None)))).size:
        raise InputError(f"Row {missing[0]} has no label. Give it one, or leave it out.")
    for name, column in columns.items():
        if column.shape[:1] != labels.shape:
            raise InputError(
                f"{name} has shape {column.shape}, but there are {len(labels)} labels."
            )
        if column.dtype.kind not in "biuf":
            raise InputError(f"{name} must hold numbers, not {column.dtype}.")
        if column.dtype.kind == "f" and not (finite := np.isfinite(column)).all():
            raise InputError(f"Row {np.argwhere(~finite)[0, 0]} of {name} is NaN or infinite.")
    names, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return names, _Index(np.argsort(codes, kind="stable"), np.cumsum(counts) - counts, counts)


def _distinct(key: PRNGKeyArray, count: Int[Array, ""] | int, size: int) -> Int[Array, " size"]:
    """`size` different numbers below `count` in random order, in time independent of `count`.

    Draw `i` picks among the `count - i` numbers left. Entries from `count` on are meaningless.
    """
    place = jnp.arange(size)
    draws = jax.random.randint(key, (size,), 0, jnp.maximum(count - place, 1))

    def skip_over(step: Array, picks: Array) -> Array:
        i = size - 2 - step
        return picks + ((place > i) & (place < count) & (picks >= picks[i]))

    return jax.lax.fori_loop(0, size - 1, skip_over, draws)


def _rows(index: _Index, key: PRNGKeyArray, group: Array, size: int) -> Int[Array, " size"]:
    order, starts, counts = map(jnp.asarray, index)
    return order[starts[group] + _distinct(key, counts[group], size)]


def groups(
    x: Shaped[ArrayLike, "n ..."],
    y: Shaped[ArrayLike, "n ..."],
    group: Shaped[ArrayLike, " n"],
    *,
    shots: int,
    queries: int,
) -> Tasks:
    """Each task is one group's rows, drawn without replacement and regardless of their order.

    A group with too few rows gives a padded episode, with at least one query.
    """
    at_least(1, shots=shots, queries=queries)
    x, y = np.asarray(x), np.asarray(y)
    _, index = _index(group, x=x, y=y)
    padded = bool(np.min(index.counts) < shots + queries)
    return Tasks((x, y, index), sampler(_sample_group, shots=shots, queries=queries, padded=padded))


def _sample_group(
    data: tuple[Array, Array, _Index], key: PRNGKeyArray, *, shots: int, queries: int, padded: bool
) -> Episode:
    x, y, index = jax.tree.map(jnp.asarray, data)
    group_key, row_key = jax.random.split(key)
    group = jax.random.randint(group_key, (), 0, len(index.counts))
    rows, weight = _rows(index, row_key, group, shots + queries), None
    if padded:
        count = index.counts[group]
        used = jnp.minimum(shots, count - 1)
        support, query = jnp.arange(shots), used + jnp.arange(queries)
        rows = rows[jnp.concatenate([support, query])]
        weight = jnp.concatenate([support < used, query < count])
    return split(Examples(x[rows], y[rows], weight).cleaned(), shots)


def classes(
    x: Shaped[ArrayLike, "n ..."],
    labels: Shaped[ArrayLike, " n"],
    *,
    ways: int,
    shots: int,
    queries: int,
) -> Tasks:
    """Each task has `ways` random classes in random order, with `shots` and `queries` of each."""
    at_least(2, ways=ways)
    at_least(1, shots=shots, queries=queries)
    x = np.asarray(x)
    names, index = _index(labels, x=x)
    if len(names) < ways:
        raise InputError(f"{ways} ways need {ways} classes, but there are {len(names)}.")
    counts = np.asarray(index.counts)
    if counts.min() < shots + queries:
        raise InputError(
            f"Class {names[counts.argmin()]!s} has {counts.min()} examples, but {shots} shots and "
            f"{queries} queries need {shots + queries}. Ask for fewer, or leave the class out."
        )
    return Tasks((x, index), sampler(_sample_classes, ways=ways, shots=shots, queries=queries))


def _sample_classes(
    data: tuple[Array, _Index], key: PRNGKeyArray, *, ways: int, shots: int, queries: int
) -> Episode:
    x, index = jax.tree.map(jnp.asarray, data)
    keys, size = jax.random.split(key, ways + 1), shots + queries
    chosen = _distinct(keys[0], len(index.counts), ways)
    rows = jax.vmap(lambda k, group: _rows(index, k, group, size))(keys[1:], chosen)
    episode = split(Examples(x[rows.T.ravel()], jnp.tile(jnp.eye(ways), (size, 1))), ways * shots)
    return episode._replace(classes=jax.nn.one_hot(chosen, len(index.counts), dtype=bool))
