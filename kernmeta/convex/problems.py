"""A finite sum plus a penalty, as the solvers see it, and how users' arguments become one."""

import dataclasses
from collections import deque
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy import sparse

from kernmeta.convex.penalties import Penalty, Regularizer, Weights
from kernmeta.convex.rows import Rows
from kernmeta.convex.terms import TERMS, Scores, Term
from kernmeta.errors import InputError, choose

_LARGEST = 1e18  # Of a row's length, so that products fit float32.


class Sampling(NamedTuple):
    """Rows are drawn more often the more they can curve.

    Attributes:
        chance: Of each row.
        smoothness: The largest curvature of a row's loss, once reweighted for its chance.
        spread: One over the chance that a draw touches each column, or 0 if none can.
    """

    chance: Float[np.ndarray, " n"]
    smoothness: float
    spread: Float[np.ndarray, "p 1"]


@dataclasses.dataclass(frozen=True, eq=False)
class Data:
    """The smooth part: `sum_i weight_i loss(offset_i + x_i w, y_i)`. The weights sum to 1."""

    rows: Rows
    y: Scores
    weight: Float[np.ndarray, "n 1"]
    offset: Scores
    term: Term
    _recent: deque = dataclasses.field(default_factory=lambda: deque(maxlen=3), init=False)

    def scores(self, w: Weights) -> Scores:
        """A wrapper, its solver and the certificate all ask about the same few points."""
        for known, scores in self._recent:
            if np.array_equal(known, w):
                return scores
        self._recent.append((np.array(w), self.offset + (self.rows.dot(w) if w.any() else 0)))
        return self._recent[-1][1]

    def loss(self, scores: Scores) -> float:
        return float((self.weight[:, 0] * self.term.value(scores, self.y)).sum())

    def slope(self, scores: Scores) -> Scores:
        return self.term.slope(scores, self.y)

    def back(self, u: Scores) -> Weights:
        """The gradient in `w`, given the slopes."""
        return self.rows.back(self.weight * u)

    def curvature(self, u: Scores) -> Scores:
        return self.weight * self.term.curvature(u, self.y)

    def take(self, index: np.ndarray) -> "Data":
        """Some rows, weighted so that a uniform draw of them is unbiased."""
        weight = self.weight[index] * len(self.y) / len(index)
        return Data(self.rows.take(index), self.y[index], weight, self.offset[index], self.term)

    @cached_property
    def initial_loss(self) -> float:
        return self.loss(self.offset)

    @cached_property
    def smoothness(self) -> float:
        """The largest curvature of the sum, by the power method, with a margin."""
        v, size = np.random.default_rng(0).normal(size=(self.rows.shape[1], 1)), 1.0
        for _ in range(30):
            v = self.back(self.rows.dot(v / size))
            size = float(np.linalg.norm(v)) or 1.0
        return 1.02 * self.term.bound * size

    @cached_property
    def curves(self) -> Float[np.ndarray, " n"]:
        """The largest curvature of each row's term."""
        return self.term.bound * self.weight[:, 0] * self.rows.norms

    @cached_property
    def sampling(self) -> Sampling:
        curves = self.curves
        chance = curves + (curves.mean() or 1.0)
        chance /= chance.sum()
        touched = np.ones((self.rows.shape[1], 1))
        if self.rows.sparse:
            x = self.rows.x
            pattern = sparse.csr_array((np.ones(x.nnz), x.indices, x.indptr), x.shape)
            touched = Rows(pattern, self.rows.intercept).back(chance[:, None])
        spread = np.divide(1, touched, np.zeros_like(touched), where=touched > 0)
        return Sampling(chance, float((curves / chance).max()) or 1.0, spread)


class Problem(NamedTuple):
    """Its weights `w` are offsets from the centre, `[p, c]`, with any intercept as the last row."""

    data: Data
    regularizer: Regularizer

    @property
    def convexity(self) -> float:
        """The strong convexity that the penalty guarantees."""
        return float(self.regularizer.ridge.min())

    def zeros(self) -> Weights:
        return np.zeros_like(self.regularizer.pull)

    def objective(self, w: Weights, scores: Scores | None = None) -> float:
        scores = self.data.scores(w) if scores is None else scores
        return self.data.loss(scores) + self.regularizer.value(w)

    def gradient(self, w: Weights) -> Weights:
        """Of the mean loss. The whole penalty, l2 included, is left to `prox`."""
        return self.data.back(self.data.slope(self.data.scores(w)))

    def prox(self, v: Weights, step: float) -> Weights:
        return self.regularizer.prox(v, step)

    def descend(self, w: Weights, step: float | None = None) -> Weights:
        """One proximal gradient step, by default the longest that is safe."""
        step = step or 1 / self.data.smoothness
        return self.prox(w - step * self.gradient(w), step)

    def around(self, anchor: Weights, strength: float) -> "Problem":
        """The problem plus `(strength / 2) |w - anchor|^2`."""
        return Problem(self.data, self.regularizer.around(anchor, strength))


def numbers(name: str, value: Any, *shapes: tuple[int, ...]) -> np.ndarray:
    """A user's argument as finite float64, in one of `shapes` if any are given."""
    array = _real(name, value).astype(float, copy=False)
    if shapes and array.shape not in shapes:
        raise InputError(f"{name} must have shape {shapes[0]}, not {array.shape}.")
    if not np.isfinite(array).all():
        place = np.argwhere(~np.isfinite(np.atleast_1d(array)))[0].tolist()
        raise InputError(f"{name}{place if array.ndim else ''} is NaN or infinite.")
    return array


def _real(name: str, value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO":
            raise ValueError(f"its type is {array.dtype}")
        small = np.can_cast(array.dtype, np.float32)
        return array.astype(np.float32 if small else float, copy=False)
    except jax.errors.TracerArrayConversionError:
        raise InputError(
            f"{name} is being traced, but this runs on the host. Under jit, vmap or grad, use "
            "convex.solve_primal."
        ) from None
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold real numbers: {error}.") from None


def matrix(x: Any) -> Any:
    """A user's rows as floats, dense or CSR, with no copy where none is needed."""
    if sparse.issparse(x):
        x = sparse.csr_array(x, dtype=float)
        if not x.has_canonical_format or not x.data.all():
            x = x.copy()
            x.sum_duplicates()
            x.eliminate_zeros()
    else:
        x = _real("x", x)
        x = x if x.flags.forc else np.ascontiguousarray(x)
    if x.ndim != 2 or 0 in x.shape:
        raise InputError(f"x must have shape [rows, columns], not {x.shape}.")
    entries = x.data if sparse.issparse(x) else x.ravel("K")
    with np.errstate(all="ignore"):  # One quick pass, where `isfinite` would need a copy.
        if not float(entries @ entries) < _LARGEST**2:
            lengths = np.sqrt(Rows(x).norms)
            if (row := int(np.argmax(~(lengths < _LARGEST)))) or not lengths[0] < _LARGEST:
                raise InputError(f"Row {row} of x is NaN, infinite or longer than {_LARGEST:g}.")
    return x


def problem(
    x: Any,
    y: Any,
    *,
    loss: str,
    l2: float = 0.0,
    l1: float = 0.0,
    centre: Any = None,
    penalty: Penalty | None = None,
    intercept: bool = False,
    weights: Any = None,
) -> Problem:
    """Checks the arguments, which are those of `minimize`."""
    term, x, y = choose("loss", loss, TERMS), matrix(x), numbers("y", y)
    (n, p), l2, l1 = x.shape, float(numbers("l2", l2, ())), float(numbers("l1", l1, ()))
    if y.ndim not in (1, 2) or len(y) != n or not y.size:
        raise InputError(f"y must have {n} rows, as x has, but its shape is {y.shape}.")
    if min(l1, l2) < 0:
        raise InputError(f"A penalty cannot be negative, but l2 is {l2} and l1 is {l1}.")
    if penalty is not None and (l1 or not isinstance(penalty, Penalty)):
        raise InputError("penalty must be a convex.Penalty, and comes in place of l1.")
    y = term.targets(y)
    weight = np.ones(n) if weights is None else numbers("weights", weights, (n,))
    if (weight < 0).any() or not weight.any():
        raise InputError("weights cannot be negative, or all 0.")
    offset = np.zeros_like(y)
    if centre is not None:
        offset = Rows(x).dot(as_weights("centre", centre, p, y.shape[1]))
    data = Data(Rows(x, bool(intercept)), y, (weight / weight.sum())[:, None], offset, term)
    penalised = (np.arange(data.rows.shape[1]) < p)[:, None]
    pull = np.zeros((len(penalised), y.shape[1]))
    lasso = l1 * penalised if l1 else None
    return Problem(data, Regularizer(l2 * penalised, pull, lasso, 0.0, penalty, p))


def as_weights(name: str, value: Any, p: int, c: int) -> Weights:
    return numbers(name, value, *[(p,)] * (c == 1), (p, c)).reshape(p, c)
