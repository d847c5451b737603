"""Online dictionary learning (Mairal, Bach, Ponce and Sapiro 2010), by stochastic majorisation."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, PyTree

from kernmeta import linalg
from kernmeta.convex.majorization import Averaged, Surrogate, advance
from kernmeta.convex.penalties import soft_threshold
from kernmeta.convex.problems import matrix
from kernmeta.encoders.base import Encoder, flat
from kernmeta.errors import InputError, at_least

Atoms = Float[Array, "k d"]
Rows = Float[Array, "n d"]
Codes = Float[Array, "n k"]

_BATCH, _BLOCK = 256, 10
_RELAXATION = 1.8


class Dictionary(NamedTuple):
    """Atoms of length at most 1. A row's code minimises `|x - code atoms|^2 / 2 + l1 |code|_1`."""

    atoms: Float[Array | np.ndarray, "k d"]
    l1: float

    def encode(self, x: Float[ArrayLike, "n d"], steps: int = 100) -> Float[np.ndarray, "n k"]:
        """The codes after so many steps of ADMM. They have exact zeros."""
        x = _rows(x)
        if x.shape[1] != self.atoms.shape[1]:
            raise InputError(f"x has {x.shape[1]} columns, and the atoms {self.atoms.shape[1]}.")
        found = np.empty((len(x), len(self.atoms)), np.float32)
        for start in range(0, len(x), _BATCH):
            rows = x[start : start + _BATCH]
            batch = np.pad(rows, [(0, _BATCH - len(rows)), (0, 0)])
            found[start : start + _BATCH] = np.asarray(_codes(*self, batch, steps))[: len(rows)]
        return found

    def objective(self, x: Float[ArrayLike, "n d"], steps: int = 300) -> float:
        """The mean over rows."""
        codes = self.encode(x, steps)
        error = np.sum((np.asarray(x) - codes @ np.asarray(self.atoms)) ** 2) / 2
        return float(error + self.l1 * np.abs(codes).sum(dtype=float)) / len(codes)

    def encoder(self, steps: int = 30) -> Encoder:
        """The codes as embeddings. Meta-training goes on to tune the atoms."""

        def apply(params: PyTree, state: PyTree, x: Array, training: PyTree) -> tuple:
            return _codes(linalg.normalize(params["atoms"]), self.l1, flat(x), steps), state

        return Encoder(lambda key, x: ({"atoms": jnp.asarray(self.atoms)}, {}), apply)


def _rows(x: Any) -> Float[np.ndarray, "n d"]:
    x = matrix(x)
    if not isinstance(x, np.ndarray):
        raise InputError("A dictionary needs dense rows.")
    return x.astype(np.float32, copy=False)


@partial(jax.jit, static_argnums=3)
def _codes(atoms: Atoms, l1: float, x: Rows, steps: int, rho: float = 1.0) -> Codes:
    """ADMM, which unlike FISTA is not slowed by atoms that look alike. It keeps one array."""
    inverse = linalg.inverse(linalg.add_diagonal(linalg.matmul(atoms.T, atoms), jnp.asarray(rho)))
    back = _RELAXATION * linalg.inner(inverse, atoms)

    def step(_: Array, v: Codes) -> Codes:
        codes = soft_threshold(v, l1 / rho)
        residual = x - linalg.matmul(2 * codes - v, atoms)
        return v + _RELAXATION * (codes - v) + linalg.matmul(residual, back)

    return soft_threshold(lax.fori_loop(1, steps, step, linalg.matmul(x, back)), l1 / rho)


def surrogate(l1: float) -> Surrogate:
    """With the codes held fixed, the loss is a quadratic in the atoms, given by two moments."""

    def at(x: Rows, atoms: Atoms) -> tuple[Array, Array]:
        # A coupling near the atoms' mean eigenvalue makes the codes sparse in a few steps.
        # Rough codes give a looser bound, which is still one; small dictionaries afford more.
        steps = int(np.clip(2**17 // atoms.size, 8, 30))
        codes = _codes(atoms, l1, x, steps, 0.75 * len(atoms) / x.shape[1])
        # An atom that no code uses is drawn to a row of the batch.
        faint = 1e-4 * l1**2
        spare = faint * linalg.normalize(x[jnp.arange(len(atoms)) % len(x)])
        squares = linalg.add_diagonal(linalg.matmul(codes.T, codes), jnp.asarray(faint))
        return squares, linalg.matmul(codes.T, x) + spare

    def minimize(moments: tuple[Array, Array], atoms: Atoms) -> Atoms:
        squares, products = moments

        def update(j: Array, atoms: Atoms) -> Atoms:
            rest = products[j] - jnp.sum(squares[j][:, None] * atoms, axis=0)
            atom = atoms[j] + rest / squares[j, j]
            atom *= lax.rsqrt(jnp.maximum(atom @ atom, 1e-30))
            return lax.dynamic_update_index_in_dim(atoms, atom, j, 0)

        return lax.fori_loop(0, len(atoms), update, atoms)

    return Surrogate(at, minimize)


@jax.jit
def _block(state: Averaged, batches: Array, shares: Array, count: Array, l1: float) -> Averaged:
    return lax.fori_loop(
        0, count, lambda i, s: advance(surrogate(l1), s, batches[i], shares[i]), state
    )


def learn_dictionary(
    x: Float[ArrayLike, "n d"],
    atoms: int,
    *,
    l1: float | None = None,
    steps: int = 500,
    batch_size: int = 512,
    seed: int = 0,
) -> Dictionary:
    """Minimises the rows' mean objective over the atoms.

    Args:
        x: Rows, such as centred patches of unit length.
        atoms: How many.
        l1: By default, `1.2 / sqrt(d)` times the rows' root mean squared length.
        steps: Batches to learn from.
        batch_size: Rows in each.
        seed: Fixes the first atoms and the batches.
    """
    x, rng = _rows(x), np.random.default_rng(seed)
    at_least(1, atoms=atoms, steps=steps, batch_size=batch_size)
    l1 = 1.2 * float(np.linalg.norm(x)) / x.size**0.5 if l1 is None else float(l1)
    if not 0 < l1 < np.inf:
        raise InputError(f"l1 must be positive and finite, not {l1}. Is x all zero?")
    start = x[rng.choice(len(x), atoms, replace=atoms > len(x))]
    start = start + 0.1 * l1 * rng.standard_normal(start.shape, np.float32)
    moments = np.zeros((atoms, atoms), np.float32), np.zeros_like(start)
    state = Averaged(linalg.unit_rows(start), moments, np.int32(0))
    for first in range(0, steps, _BLOCK):
        done = first + np.arange(_BLOCK, dtype=np.float32)
        # Old bounds were tight at worse atoms, so they are forgotten fast until near the end.
        shares = np.where(done, np.maximum(0.9 * (1 - done / steps) ** 2, 0.02), 1)
        batches = x[rng.integers(len(x), size=(_BLOCK, batch_size))]
        state = _block(
            jax.block_until_ready(state), batches, shares, min(steps - first, _BLOCK), l1
        )
    return Dictionary(state.w, l1)
