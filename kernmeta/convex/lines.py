"""A matrix that compiled code walks one line at a time, in float64 on the CPU."""

import contextlib
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PyTree, UInt32
from scipy import sparse

ALL = slice(None)


@contextlib.contextmanager
def _wide() -> Iterator[None]:
    # Such loops gain nothing from an accelerator, and a TPU has no float64.
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield


def compiled(function: Callable) -> Callable:
    """`jax.jit` from NumPy to NumPy. The user's precision setting is left as it is."""
    program = jax.jit(function)

    @wraps(function)
    def call(*arguments: PyTree) -> PyTree:
        with _wide():
            return jax.tree.map(np.asarray, program(*arguments))

    return call


class Lines(NamedTuple):
    """Dense rows, or sparse ones in CSR form. Unsigned indices spare JAX's check for negatives."""

    values: Float[Array, "..."]
    places: UInt32[Array, " entries"] | None = None
    starts: UInt32[Array, " lines+1"] | None = None

    @classmethod
    def of(cls, x: Any) -> "Lines":
        with _wide():
            if not sparse.issparse(x):
                return cls(jnp.asarray(x))
            x = x.tocsr()
            # An empty array could not be indexed, even by a loop that never runs.
            values, places = (x.data, x.indices) if x.nnz else np.zeros((2, 1))
            return cls(*jax.device_put((values, np.uint32(places), np.uint32(x.indptr))))

    def fold(self, line: Array, body: Callable, carry: PyTree, needed: Any = True) -> PyTree:
        """Calls `body(carry, at, value)` on each entry of a sparse line, or on all of a dense one.

        XLA turns a loop over scalars into one tight function, where a scatter would be a call. A
        sparse line that is not `needed` is skipped.
        """
        if self.starts is None or self.places is None:
            return body(carry, ALL, self.values[line][:, None])
        places, span = self.places, (self.starts[line], self.starts[line + needed])
        return lax.fori_loop(*span, lambda k, c: body(c, places[k], self.values[k]), carry)

    def dot(self, line: Array, read: Callable[[Any], Array], outputs: int) -> Float[Array, " c"]:
        """The line times the matrix whose rows `read(at)` gives."""

        def add(total: Array, at: Any, value: Array) -> Array:
            return total + (value * read(at)).reshape(-1, outputs).sum(axis=0)

        return self.fold(line, add, jnp.zeros(outputs))

    def dense(self, line: Array, width: int) -> "Lines":
        """That one line, as a dense matrix of one row."""
        return Lines(self.fold(line, put, jnp.zeros((width, 1))).T)


def ledger(table: Float[Array, "n c"]) -> Float[Array, "n 2 c"]:
    """A table with room for each row's last change."""
    return jnp.stack([table, 0 * table], axis=1)


def amend(book: Float[Array, "n 2 c"], row: Array, value: Array) -> tuple[Array, Array]:
    """Sets a row of a `ledger`, and returns its change.

    The change is read back: were the old value read after the write, XLA would copy the table.
    """
    book = put(book, row, jnp.stack([value, value - book[row, 0]]))
    return book, book[row, 1]


def put(array: Array, at: Any, value: Array) -> Array:
    """`array` with `value` at a place that `fold` gave."""
    if at is ALL:
        return value.astype(array.dtype)
    return lax.dynamic_update_index_in_dim(array, jnp.broadcast_to(value, array.shape[1:]), at, 0)
