"""Spherical k-means."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from kernmeta import cpu, linalg


def _nearest(cosines: Float[Array, "n k"]) -> Int[Array, " n"]:
    """`argmax`, which XLA does several times slower, with the index in a distance's last bits."""
    mask, cast = 2 ** (cosines.shape[1] - 1).bit_length() - 1, lax.bitcast_convert_type
    index = np.arange(cosines.shape[1], dtype=np.int32)[None]
    marked = cast(cosines.astype(jnp.float32) - 1.001, jnp.int32) & ~mask | index
    return cast(cast(marked, jnp.float32).max(axis=1), jnp.int32) & mask


def lloyd(x: Float[Array, "n d"], start: Float[Array, "k d"], steps: int) -> Float[Array, "k d"]:
    """Lloyd's steps on rows of length 1, or 0 to be left out. An empty cluster takes a new row."""
    (n, d), k = x.shape, len(start)
    # XLA hands a large chunk to its threads, which on a CPU only a wide product repays.
    narrow = jax.default_backend() == "cpu" and d * k < 2**14
    size = min(n, max(2 ** (15 if narrow else 18) // k, 256))

    def step(count: Array, centres: Array) -> Array:
        def add(chunk: Array, sums: Array) -> Array:
            first = jnp.minimum(chunk * size, n - size)
            rows = lax.dynamic_slice_in_dim(x, first, size)
            owner = jnp.where(first + jnp.arange(size) >= chunk * size, _nearest(rows @ across), k)
            return sums.at[owner].add(rows, mode="drop")

        across = lax.optimization_barrier(centres.T)
        sums = lax.fori_loop(0, -(-n // size), add, jnp.zeros_like(centres))
        spare = linalg.normalize(x[(count * k + jnp.arange(k)) % n] + 1e-3 * centres)
        return jnp.where(sums.any(axis=1, keepdims=True), linalg.normalize(sums), spare)

    return lax.fori_loop(0, steps, step, start)


spherical_kmeans = jax.jit(lloyd, compiler_options=cpu.WIDE)  # Under a `jit`, call `lloyd`.
