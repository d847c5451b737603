"""Penalties: l2 and l1, which act on each weight alone, and those given by a proximal operator."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import ArrayLike, Float, Int

from kernmeta.convex.lines import ALL
from kernmeta.errors import InputError, at_least
from kernmeta.losses import library

Weights = Float[np.ndarray, "p c"]


@dataclasses.dataclass(frozen=True)
class Penalty:
    """A convex function of `w - centre`, which has shape `[p]` if there is one output.

    Attributes:
        prox: `prox(v, step)` is the `w` that minimises `step value(w) + |w - v|^2 / 2`.
        value: The penalty itself. A constraint's may return 0. Without it, there is no duality gap.
        dual_norm: If the penalty is a norm, its dual. Without it, a gap needs `l2 > 0`.
        traceable: Whether `prox` also works under `jax.jit`. If not, it is given NumPy arrays.
    """

    prox: Callable[[Any, Any], Any]
    value: Callable[[np.ndarray], float] | None = None
    dual_norm: Callable[[np.ndarray], float] | None = None
    traceable: bool = False

    def apply(self, v: Any, step: Any) -> Any:
        """`prox` on `[p, c]`, on the host or in compiled code."""
        if self.traceable or library(v) is np:
            found = library(v).asarray(self.prox(outputs(v), step), v.dtype)
            if found.shape != outputs(v).shape:
                raise InputError(f"prox gave shape {found.shape} for one of {outputs(v).shape}.")
            return found.reshape(v.shape)

        # The callback's thread has no float64, so the numbers cross as pairs of integers.
        def on_host(*bits: Any) -> np.ndarray:
            v, step = (np.array(pairs).view(float)[..., 0] for pairs in bits)
            return np.ascontiguousarray(self.apply(v, float(step)))[..., None].view(np.uint32)

        bits = [lax.bitcast_convert_type(a, jnp.uint32) for a in (v, step)]
        return lax.bitcast_convert_type(jax.pure_callback(on_host, bits[0], *bits), v.dtype)


def outputs(w: Any) -> Any:
    """Without the last axis, if there is one output."""
    return w[:, 0] if w.shape[1] == 1 else w


def soft_threshold(v: Any, threshold: Any) -> Any:
    """The proximal operator of the l1 norm."""
    xp = library(v, threshold)
    return v - xp.minimum(xp.maximum(v, -threshold), threshold)


def group_lasso(groups: Int[ArrayLike, " p"], strength: float) -> Penalty:
    """`strength` times the sum of the groups' Euclidean norms, over all outputs.

    Args:
        groups: A label for each column.
        strength: Positive.
    """
    at_least(np.finfo(float).tiny, strength=strength)
    names, index = np.unique(np.asarray(groups), return_inverse=True)

    def norms(w: Any) -> Any:
        if w.shape[:1] != index.shape:
            raise InputError(f"groups has shape {index.shape}, but x has {len(w)} columns.")
        squares = (w * w).reshape(len(w), -1).sum(axis=1)
        if library(w) is np:
            return np.sqrt(np.bincount(index, squares))
        return jnp.sqrt(jax.ops.segment_sum(squares, index, len(names)))

    def prox(v: Any, step: Any) -> Any:
        kept = 1 - step * strength / library(v).maximum(norms(v), step * strength)
        return v * kept[index].reshape(-1, *[1] * (v.ndim - 1))

    return Penalty(
        prox, lambda w: strength * norms(w).sum(), lambda v: norms(v).max() / strength, True
    )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Regularizer:
    """`ridge w^2 / 2 - pull w + l1 |w|`, summed, plus a constant and any `penalty`.

    The penalty acts on the first `columns` rows of `w`: an intercept comes after them.
    """

    ridge: Float[np.ndarray, "p 1"]
    pull: Weights
    l1: Float[np.ndarray, "p 1"] | None
    constant: float
    penalty: Penalty | None = dataclasses.field(metadata={"static": True})
    columns: int = dataclasses.field(metadata={"static": True})

    @property
    def smooth(self) -> bool:
        return self.l1 is None and self.penalty is None

    def around(self, anchor: Weights, strength: float) -> "Regularizer":
        """Adds `(strength / 2) |w - anchor|^2`."""
        return dataclasses.replace(
            self,
            ridge=self.ridge + strength,
            pull=self.pull + strength * anchor,
            constant=self.constant + strength * np.vdot(anchor, anchor) / 2,
        )

    def value(self, w: Weights) -> float:
        """NaN if the penalty has no value."""
        total = np.vdot(w, self.ridge * w / 2 - self.pull) + self.constant
        if self.l1 is not None:
            total += (self.l1 * np.abs(w)).sum()
        if self.penalty:
            total += (self.penalty.value or (lambda w: np.nan))(outputs(w[: self.columns]))
        return float(total)

    def minimiser(self, linear: Any, extra: Any = 0.0, at: Any = ALL) -> Any:
        """The `w` that minimises `value(w) + extra |w|^2 / 2 - <linear, w>`, or its rows `at`."""
        step = 1 / (self.ridge[at] + extra)
        v = (linear + self.pull[at]) * step
        if self.l1 is not None:
            return soft_threshold(v, step * self.l1[at])
        if self.penalty:
            penalised = self.penalty.apply(v[: self.columns], step[0, 0])
            return library(v).concatenate([penalised, v[self.columns :]])
        return v

    def prox(self, v: Any, step: Any, at: Any = ALL) -> Any:
        return self.minimiser(v / step, 1 / step, at)
