"""Minimises a quadratic plus an l1 norm: by pivoting if it is small, or else by coordinates."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, UInt32

from kernmeta.convex.lines import Lines, amend, compiled, ledger, put
from kernmeta.convex.newton import factorize
from kernmeta.convex.penalties import soft_threshold

Vector = Float[np.ndarray, " k"]
_SWEEPS = 6


def violation(w: np.ndarray, gradient: np.ndarray, l1: np.ndarray) -> np.ndarray:
    """The size of the smallest subgradient, for each weight."""
    return np.abs(np.where(w == 0, soft_threshold(gradient, l1), gradient + l1 * np.sign(w)))


def by_pivoting(
    hessian: Float[np.ndarray, "k k"], gradient: Vector, start: Vector, l1: Vector, tol: float
) -> Vector:
    """Newton steps on a guess of the signs, which gains and loses many weights at a time.

    `gradient` is the quadratic's at `start`. It stops when no violation exceeds `tol`.
    """
    w, settled = start.copy(), False
    scale = np.sqrt(np.maximum(np.diagonal(hessian), 1e-300))
    for _ in range(10 * len(w) + 100):
        wrong = violation(w, gradient, l1)
        if wrong.max() <= tol:
            break
        active = (w != 0) | (l1 == 0)
        if settled or wrong[active].max(initial=0) <= tol:
            outside = np.where(active | (wrong <= tol), 0, wrong / scale)
            if not outside.any():
                break
            worst = np.argsort(-outside)[: 10 + active.sum() // 2]
            active[worst[outside[worst] > 0]] = True
        signs = np.where(w == 0, -np.sign(gradient), np.sign(w)) * (l1 > 0)
        index, step = _step(hessian, gradient + l1 * signs, w, signs, np.flatnonzero(active))
        rows, old = hessian[index], w[index]
        new, settled = _along(rows[:, index], gradient[index], old, step, signs[index], l1[index])
        w[index], gradient = new, gradient + (new - old) @ rows
    return w


def _step(
    hessian: np.ndarray, slope: Vector, w: Vector, signs: Vector, index: np.ndarray
) -> tuple[np.ndarray, Vector]:
    """The Newton step, without those newcomers that it would send the wrong way."""
    while True:
        step = -factorize(hessian[index][:, index], float)(slope[index, None])[:, 0]
        if not (wrong := (w[index] == 0) & (step * signs[index] < 0)).any():
            return index, step
        index = index[~wrong]


def _along(
    hessian: np.ndarray, gradient: Vector, w: Vector, step: Vector, signs: Vector, l1: Vector
) -> tuple[Vector, bool]:
    """The best of some points along the step, where weights stop at 0; and whether none had to."""
    crossing = (w + step) * signs < 0
    if not crossing.any():
        return w + step, True
    reach = np.where(crossing, -w / np.where(crossing, step, 1), np.inf)
    stops = np.append(np.sort(reach[crossing]), 1)
    lengths = stops[np.unique(np.geomspace(1, len(stops), 12).round().astype(int)) - 1, None]
    points = np.where(lengths >= reach, 0, w + lengths * step)
    moves = points - w
    values = np.sum(moves * (gradient + moves @ hessian / 2), axis=1) + np.abs(points) @ l1
    return points[values.argmin()], False


class Model(NamedTuple):
    """`<gradient, d> + (|x d|_h^2 + ridge d^2) / 2 + l1 |start + d|`, on the `chosen` columns."""

    columns: Lines
    h: Float[np.ndarray, "n 1"]
    gradient: Float[np.ndarray, "p 1"]
    start: Float[np.ndarray, "p 1"]
    ridge: Float[np.ndarray, "p 1"]
    l1: Float[np.ndarray, "p 1"]
    diagonal: Float[np.ndarray, "p 1"]
    chosen: UInt32[np.ndarray, " p"]
    count: Any


@compiled
def by_coordinates(m: Any, tol: Array, rounds: Array) -> Float[Array, "p 1"]:
    """Cyclic coordinate descent on a `Model`, with Anderson's extrapolation after a few sweeps."""

    def coordinate(k: Array, carry: tuple) -> tuple:
        (d, bent, worst), j = carry, m.chosen[k]
        slope = m.gradient[j] + m.ridge[j] * d[j, 0] + m.columns.dot(j, lambda at: bent[at], 1)
        v = m.start[j] + d[j, 0] - slope / m.diagonal[j]
        new = soft_threshold(v, m.l1[j] / m.diagonal[j]) - m.start[j]
        d, move = amend(d, j, new)

        def add(bent: Array, at: Any, value: Array) -> Array:
            return put(bent, at, bent[at] + value * m.h[at] * move[0])

        bent = m.columns.fold(j, add, bent, move[0] != 0)
        return d, bent, jnp.maximum(worst, abs(move * m.diagonal[j])[0])

    def sweep(carry: tuple, _: None) -> tuple:
        first = ledger(carry[0]), carry[1], jnp.zeros(())
        d, bent, worst = lax.fori_loop(np.uint32(0), m.count, coordinate, first)
        return (d[:, 0], bent), ((d[:, 0], bent), worst)

    def value(d: Array, bent: Array) -> Array:
        curved = jnp.sum(bent**2 / jnp.where(m.h > 0, m.h, 1)) / 2
        kinked = m.l1 * (abs(m.start + d) - abs(m.start))
        return curved + jnp.sum(d * (m.gradient + m.ridge * d / 2) + kinked)

    def round_(state: tuple) -> tuple:
        swept: Any = lax.scan(sweep, state[0], None, _SWEEPS)
        plain, ((ds, bents), worst) = swept
        moves = jnp.diff(bents[..., 0], axis=0)
        products = jnp.sum(moves[:, None] * moves[None], axis=2)
        mix = jnp.linalg.solve(products, jnp.ones(_SWEEPS - 1))[:, None, None]
        mixed = tuple(jnp.sum(mix / mix.sum() * past[1:], axis=0) for past in (ds, bents))
        better = value(*mixed) < value(*plain)
        best = tuple(jnp.where(better, a, b) for a, b in zip(mixed, plain, strict=True))
        return best, plain[0], worst[-1], state[3] + 1

    zero = jnp.zeros_like(m.start)
    first = (zero, jnp.zeros_like(m.h)), zero, jnp.full((), jnp.inf), 0
    # Only a sweep's own result has exact zeros.
    return m.start + lax.while_loop(lambda s: (s[2] > tol) & (s[3] < rounds), round_, first)[1]
