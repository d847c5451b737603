"""Linear classifiers on a network's features, and supervised training of both together."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PyTree

from kernmeta import convex, linalg, losses
from kernmeta.convex.newton import factorize
from kernmeta.encoders import CKN
from kernmeta.encoders.base import flat
from kernmeta.encoders.ckn import on_sphere
from kernmeta.training import supervised

Features = Float[np.ndarray, "n d"]
Labels = Int[np.ndarray, " n"]
Solve = Callable[[int, float, Any], tuple[np.ndarray, Any]]  # Of rows, a penalty and a start.
PENALTIES = (10.0, 1.0, 0.1, 0.01, 1e-3, 1e-4, 1e-5)  # On the summed loss, for rows of length 1.


def standardize(z: Features, centre: np.ndarray) -> Features:
    """Centred rows of length 1, in place."""
    z -= centre
    z /= np.sqrt(np.maximum(np.vecdot(z, z), 1e-30))[:, None]
    return z


def signs(labels: Labels, classes: int) -> Float[np.ndarray, "n c"]:
    return 2 * np.eye(classes, dtype=np.float32)[labels] - 1


class Head(NamedTuple):
    """One class against the rest, with the accuracy on the rows that chose its penalty."""

    weights: Float[np.ndarray, "d c"]
    bias: Float[np.ndarray, " c"]
    penalty: float
    validation: float

    def accuracy(self, z: Features, labels: Labels) -> float:
        return float(np.mean((z @ np.float32(self.weights) + self.bias).argmax(axis=1) == labels))


def _ridge(z: Features, y: np.ndarray) -> Solve:
    """For more rows than features, where all penalties can share one Gram."""

    @functools.lru_cache(1)
    def moments(rows: int) -> tuple[np.ndarray, np.ndarray]:
        return z[:rows].T @ z[:rows], z[:rows].T @ y[:rows]

    def solve(rows: int, penalty: float, start: Any) -> tuple[np.ndarray, Any]:
        gram, image = (a.astype(float) for a in moments(rows))
        gram[np.diag_indices_from(gram)] += penalty
        return factorize(gram, np.float32)(image), 0.0

    return solve


def _iterative(z: Features, y: np.ndarray, loss: str) -> Solve:
    def solve(rows: int, penalty: float, start: Any) -> tuple[np.ndarray, Any]:
        options: dict[str, Any] = {"l2": penalty / rows, "start": start, "tol": 1e-2}
        found = convex.minimize(
            z[:rows], y[:rows], loss=loss, intercept=loss != "square", **options
        )
        return np.asarray(found.value), found.intercept

    return solve


def fit(
    z: Features, labels: Labels, loss: str, penalties: Sequence[float] = PENALTIES, classes: int = 2
) -> Head:
    """The last fifth of the rows picks the penalty. All rows then fit the head."""
    y, kept = signs(labels, max(labels.max() + 1, classes)), len(z) - max(len(z) // 5, 1)
    # For the square loss on centred rows, the mean is the intercept.
    y -= (shift := y.mean(axis=0) * (loss == "square"))
    solve = _ridge(z, y) if loss == "square" and kept > z.shape[1] else _iterative(z, y, loss)
    noise, heads = 1.5 / (len(z) - kept) ** 0.75, list[Head]()
    for penalty in penalties:
        weights, intercept = solve(kept, penalty, heads[-1].weights if heads else None)
        head = Head(weights, shift + intercept, penalty, 0.0)
        heads.append(head._replace(validation=head.accuracy(z[kept:], labels[kept:])))
        best = max(heads, key=lambda head: head.validation)
        if heads[-1].validation < best.validation - noise:
            break
    weights, intercept = solve(len(z), best.penalty, best.weights)
    return best._replace(weights=weights, bias=shift + intercept)


def end_to_end(
    features: Callable[[PyTree, Array], Array],
    params: PyTree,
    z: Features,
    data: tuple[np.ndarray, Labels],
    rate: float,
    **plan: Any,
) -> PyTree:
    """Trains `features` under a head that starts from the best for their first values, `z`."""
    centre = z.mean(axis=0, keepdims=True)
    head = fit(
        standardize(z, centre), data[1][: len(z)], "squared_hinge", (0.3,), data[1].max() + 1
    )
    # Adam moves all parameters alike, so the head's are scaled to the filters' size.
    scale, spread = float(np.std(head.weights)) * 10, float(np.abs(centre).mean()) * 10
    start = {"weights": head.weights / scale, "bias": head.bias[None], "centre": centre / spread}

    def scores(p: PyTree, x: Array) -> Array:
        z = linalg.normalize(flat(features(p["network"], x)) - spread * p["centre"])
        return scale * z @ p["weights"] + p["bias"]

    start = {name: jnp.asarray(a, jnp.float32) for name, a in start.items()} | {"network": params}
    schedule = optax.warmup_cosine_decay_schedule(0, rate, plan["steps"] // 20, plan["steps"])
    optimizer = optax.chain(optax.adam(schedule), on_sphere())
    data = data[0], signs(data[1], len(head.bias))
    return supervised.fit(scores, start, data, losses.squared_hinge, optimizer, **plan)["network"]


def tuned(ckn: CKN, z: Features, data: tuple[np.ndarray, Labels], rate: float, **plan: Any) -> CKN:
    return dataclasses.replace(
        ckn, params=end_to_end(ckn.network, ckn.params, z, data, rate, **plan)
    )
