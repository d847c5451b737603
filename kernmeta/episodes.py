"""Examples, episodes and the distributions that they are drawn from."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, Shaped

from kernmeta import linalg
from kernmeta.errors import InputError

# The name of the vmapped axis of tasks, for layers that reduce over a whole meta-batch.
TASK_AXIS = "tasks"


class Examples(NamedTuple):
    """Labelled rows.

    Attributes:
        x: Inputs of any shape.
        y: Real targets, or one-hot labels. Shape `[n]` is read as one real output.
        weight: Row weights, where 0 marks padding. None means all 1, and skips the masking.
    """

    x: Shaped[Array, "n ..."]
    y: Float[Array, "n c"]
    weight: Float[Array, " n"] | None = None

    def cleaned(self) -> "Examples":
        """Checks the shapes, casts the targets to floats and zeroes whatever padding holds."""
        # `asarray` alone would hold two copies of a large NumPy array.
        large = isinstance(self.x, np.ndarray) and self.x.nbytes > 2**24
        x, y = jnp.asarray(jax.device_put(self.x) if large else self.x), jnp.asarray(self.y)
        if y.ndim not in (1, 2) or x.shape[:1] != y.shape[:1]:
            raise InputError(
                f"x and y need shapes [n, ...] and [n, c], not {x.shape} and {y.shape}."
            )
        y = (y[:, None] if y.ndim == 1 else y).astype(jnp.result_type(y, jnp.float32))
        if self.weight is None:
            return Examples(x, y)
        weight = jnp.asarray(self.weight, y.dtype)
        if weight.shape != (len(y),):
            raise InputError(f"weight must have shape {(len(y),)}, not {weight.shape}.")
        return Examples(jax.vmap(_keep)(weight, x), jax.vmap(_keep)(weight, y), weight)

    def weights(self) -> Float[Array, " n"]:
        """The row weights as an array."""
        return jnp.ones(len(self.y), self.y.dtype) if self.weight is None else self.weight

    def mean(self, values: Float[Array, " n"]) -> Float[Array, ""]:
        """The weighted mean of one value a row; 0 if every row is padding."""
        if self.weight is None:
            return values.mean()
        return linalg.divide(jnp.sum(self.weight * _keep(self.weight, values)), self.weight.sum())

    def padded(self, rows: int) -> "Examples":
        """Adds padding up to `rows`, so that episodes of unequal size can be stacked."""
        full = self.cleaned()
        extra = rows - len(full.y)
        if extra < 0:
            raise InputError(f"Cannot pad {len(full.y)} rows to {rows}.")
        fields = (full.x, full.y, full.weights())
        return Examples(*(jnp.pad(a, [(0, extra)] + [(0, 0)] * (a.ndim - 1)) for a in fields))


def _keep(weight: Array, values: Array) -> Array:
    return jnp.where(weight == 0, jnp.zeros_like(values), values)


class Episode(NamedTuple):
    """One task: the support rows to adapt to, and the query rows to be scored on.

    `classes` marks which of the data set's classes each label stands for, where labels are drawn
    anew for each episode. Only a method that pools tasks reads it.
    """

    support: Examples
    query: Examples
    classes: Bool[Array, "ways all"] | None = None

    def cleaned(self) -> "Episode":
        """Both parts cleaned, and checked against each other."""
        support, query = self.support.cleaned(), self.query.cleaned()
        for name, a, b in [("x", support.x, query.x), ("y", support.y, query.y)]:
            if a.shape[1:] != b.shape[1:]:
                raise InputError(
                    f"The support's {name} is {a.shape}, but the query's is {b.shape}."
                )
        return Episode(support, query, self.classes)

    def joined(self) -> Examples:
        """The support rows, then the query rows."""
        support, query = self.support, self.query
        plain = support.weight is None and query.weight is None
        weight = None if plain else jnp.concatenate([support.weights(), query.weights()])
        return Examples(
            jnp.concatenate([support.x, query.x]), jnp.concatenate([support.y, query.y]), weight
        )


def split(rows: Examples, shots: int) -> Episode:
    """The first `shots` rows as the support, and the rest as queries."""
    return Episode(jax.tree.map(lambda a: a[:shots], rows), jax.tree.map(lambda a: a[shots:], rows))


@dataclasses.dataclass(frozen=True)
class Lookup:
    """A sampler of `data = (index, table)` that first picks rows of the table, then prepares them.

    The trainer can so leave a large table on the host, or embed each of its rows just once.

    Attributes:
        pick: `pick(index, key)` draws an episode whose `x` holds row numbers.
        prepare: Turns rows of the table into inputs.
        augment: `augment(x, key)` changes inputs at random.
    """

    pick: Callable[[PyTree, PRNGKeyArray], Episode]
    prepare: Callable[[Any], Array] = jnp.asarray
    augment: Callable[[Array, PRNGKeyArray], Array] | None = None

    def __call__(self, data: tuple[PyTree, Array], key: PRNGKeyArray) -> Episode:
        return self.finish((data[0], jnp.asarray(data[1])[self.rows(data[0], key)]), key)

    def rows(self, index: PyTree, key: PRNGKeyArray) -> Int[Array, " n"]:
        return self.pick(index, key).joined().x

    def finish(self, data: tuple[PyTree, Array], key: PRNGKeyArray) -> Episode:
        """The episode, given its own rows of the table."""
        (support, query, classes), x = self.pick(data[0], key), self.prepare(data[1])
        if self.augment:
            x = self.augment(x, jax.random.fold_in(key, 2**31 - 1))  # Past any key of `pick`.
        shots = len(support.y)
        return Episode(support._replace(x=x[:shots]), query._replace(x=x[shots:]), classes)


class Tasks(NamedTuple):
    """A distribution over episodes.

    Attributes:
        data: Arrays. They are arguments of the compiled step, never constants inside it.
        sample: A pure function `sample(data, key)` that draws one episode.
    """

    data: PyTree
    sample: Callable[[PyTree, PRNGKeyArray], Episode]

    def shapes(self) -> Episode:
        """The shapes and types of one episode."""
        return _first.eval_shape(self.sample, self.data)

    def episodes_within(self, nbytes: int, held: int = 0) -> int:
        """How many episodes fit in `nbytes`, each with its Gram and `held` bytes; at least 1."""
        shapes = self.shapes()
        shots, queries = shapes.support.y.shape[0], shapes.query.y.shape[0]
        size = sum(a.size * a.dtype.itemsize for a in jax.tree.leaves(shapes))
        size += 4 * shots * (shots + queries) + held
        return max(1, nbytes // size)


@functools.partial(jax.jit, static_argnums=0)  # So that its trace is kept.
def _first(sample: Callable, data: PyTree) -> Episode:
    return sample(data, jax.random.key(0)).cleaned()


@functools.cache
def sampler(function: Callable[..., Episode], **sizes: Any) -> Callable[..., Episode]:
    """Binds a sampler's sizes. Equal sizes give the same object, so they share compiled code."""
    return functools.partial(function, **sizes)
