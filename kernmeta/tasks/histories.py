"""Episodes of any number of shots from groups of rows, which may be ordered in time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from kernmeta.episodes import Episode, Examples, Tasks, sampler


class Rows(NamedTuple):
    """Row numbers, each with the number of the episode that it belongs to."""

    index: Int[np.ndarray, " n"]  # type: ignore[assignment]
    owner: Int[np.ndarray, " n"]


class Histories(NamedTuple):
    """Row numbers group by group, with each group's start and size in that order.

    Within a group, rows are in order of time, or else shuffled. With time, `later` gives for each
    place the first one whose time is greater: rows of equal time are not each other's past.
    """

    order: Int[np.ndarray, " n"]
    starts: Int[np.ndarray, " g"]
    counts: Int[np.ndarray, " g"]
    later: Int[np.ndarray, " n"] | None

    def usable(self, shots: int) -> Bool[np.ndarray, " g"]:
        """Which groups have a query left after `shots` rows."""
        if self.later is None or not shots:
            return self.counts > shots
        return self.later[self.starts + np.minimum(shots, self.counts) - 1] < (
            self.starts + self.counts
        )

    def split(
        self, groups: Int[np.ndarray, " e"], shots: int, queries: int, rng: np.random.Generator
    ) -> tuple[Rows, Rows]:
        """A support and at most `queries` queries from each of these usable groups.

        With time, the support is the group's first rows, and the queries are spread over the rest.
        """
        starts, counts = self.starts[groups, None], self.counts[groups, None]
        turn = rng.integers(counts) if self.later is None else 0
        first = (
            shots if self.later is None or not shots else self.later[starts + shots - 1] - starts
        )
        left, place = counts - first, np.arange(min(queries, counts.max()))
        asked = np.minimum(left, queries)

        def rows(offsets: np.ndarray, real: np.ndarray) -> Rows:
            return Rows(self.order[starts + (turn + offsets) % counts][real], np.nonzero(real)[0])

        support = rows(np.arange(shots), np.ones((len(groups), shots), bool))
        return support, rows(first + (2 * place + 1) * left // (2 * asked), place < asked)


def histories(
    group: Int[np.ndarray, " n"], time: np.ndarray | None, rng: np.random.Generator
) -> Histories:
    """Indexes rows by their groups, which are numbered from 0 without gaps."""
    order = rng.permutation(len(group))
    order = order[np.lexsort((group[order],) if time is None else (time[order], group[order]))]
    counts, later = np.bincount(group), None
    if time is not None:
        group, time = group[order], time[order]
        changes = np.flatnonzero((group[1:] != group[:-1]) | (time[1:] != time[:-1])) + 1
        ends = np.append(changes, len(order))
        later = ends[np.searchsorted(ends, np.arange(len(order)), side="right")]
    return Histories(order, np.cumsum(counts) - counts, counts, later)


def padded(array: np.ndarray) -> np.ndarray:
    """Rounds the rows up to a power of two, so that tables of like size share compiled code."""
    rows = len(array) if array.size > 2**22 else max(1024, 1 << (len(array) - 1).bit_length())
    return np.resize(array, (rows, *array.shape[1:])) if rows > len(array) else array


def windows(
    x: Float[Array, "n d"],
    y: Float[Array, "n c"],
    index: Histories,
    among: Int[np.ndarray, " chosen"],
    shots: int,
    queries: int,
) -> Tasks:
    """Each task is from 1 to `shots` neighbouring rows of a group `among` these, then queries.

    With time, every query is later than the whole support. The data's shapes do not depend on
    `among`, so tasks from different groups can be trained on in one program.
    """
    pool = np.resize(among, len(index.counts)), np.int32(len(among))
    tables = jax.tree.map(lambda a: padded(a.astype(np.int32)), (index, pool[0]))
    return Tasks((x, y, *tables, pool[1]), sampler(_sample, shots=shots, queries=queries))


def _uniform(key: PRNGKeyArray, count: int) -> Float[Array, " count"]:
    """Numbers in [0, 1) by MurmurHash3's mixer. JAX's own take longer to compile than to train."""
    words = jax.random.key_data(key)
    bits = jnp.arange(count, dtype=jnp.uint32)
    for word in (words[0], words[-1]):
        bits = bits * np.uint32(0x9E3779B9) + word
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
            bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return (bits >> 8).astype(jnp.float32) / 2**24


def _sample(data: tuple, key: PRNGKeyArray, *, shots: int, queries: int) -> Episode:
    x, y, index, pool, size = jax.tree.map(jnp.asarray, data)
    draws = _uniform(key, 4 + queries)

    def below(limit: Array, draw: Array) -> Array:
        return jnp.minimum((draw * limit).astype(jnp.int32), jnp.maximum(limit - 1, 0))

    group = pool[below(size, draws[0])]
    start, count = index.starts[group], index.counts[group]
    used = jnp.minimum(1 + below(jnp.minimum(shots, count - 1), draws[1]), count - 1)
    if index.later is None:
        turn, asked = below(count, draws[2]), used + jnp.arange(queries)
        real = asked < count
    else:
        # A new group is known by its first rows, and an old one by any.
        turn = jnp.where(draws[3] < 0.5, 0, below(count - used, draws[2]))
        first = jnp.where(used > 0, index.later[start + turn + used - 1] - start, 0)
        asked = first - turn + below(count - first, draws[4:])
        real = jnp.full(queries, first < count)

    def examples(offsets: Array, weight: Array) -> Examples:
        rows = index.order[start + (turn + offsets) % count]
        return Examples(x[rows], y[rows], weight)

    return Episode(examples(jnp.arange(shots), jnp.arange(shots) < used), examples(asked, real))
