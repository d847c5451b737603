"""The Lasso's whole path: exact, or with a bounded gap in a bounded number of steps."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float
from scipy import linalg, sparse

from kernmeta.convex import minimize
from kernmeta.convex.problems import matrix, numbers
from kernmeta.errors import InputError
from kernmeta.sparse.homotopy import Homotopy

Matrix = Float[np.ndarray, "n p"]
Vector = Float[np.ndarray, "..."]
Kinks = Iterator[tuple[float, Vector]]

MAX_KINKS = 200_000
MAX_NUMBERS = 2**28  # In the weights, or in sparse rows once they are dense.
_CANDIDATES, _UNCHECKED = 256, 48


class Path(NamedTuple):
    """Falling penalties, and the weights at each. Between two of them, the weights are linear."""

    penalties: Float[np.ndarray, " k"]
    weights: Float[np.ndarray, "k p"]

    def at(self, penalty: float) -> Float[np.ndarray, " p"]:
        place = np.interp(-penalty, -self.penalties, np.arange(len(self.penalties)))
        before, after = self.weights[int(place)], self.weights[int(np.ceil(place))]
        return before + place % 1 * (after - before)


def lasso_path(
    x: Any,
    y: Float[ArrayLike, " n"],
    *,
    centre: Float[ArrayLike, " p"] | None = None,
    tol: float = 0.0,
    max_kinks: int = MAX_KINKS,
) -> Path:
    """The kinks of `|y - x w|^2 / 2 + penalty |w - centre|_1`, and its end at penalty 0.

    Args:
        x: Rows `[n, p]`.
        y: Targets.
        centre: Where the path starts. Zero by default.
        tol: If positive, kinks that lie close together are jumped over (Mairal and Yu 2012). The
            relative duality gap stays within `tol` everywhere, and each step shrinks the penalty by
            at least the share `(1 + tol/2 - sqrt(tol)/2) sqrt(tol)`.
        max_kinks: A longer path is refused.

    >>> path = lasso_path(np.eye(2), [3.0, 1.0])
    >>> path.penalties.tolist(), path.at(0.5).tolist()
    ([3.0, 1.0, 0.0], [2.5, 0.5])
    """
    x = matrix(x)
    n, p = x.shape
    if sparse.issparse(x) and n * p > MAX_NUMBERS:
        raise InputError(f"A path needs dense rows, and {n:,} by {p:,} is too many. Use minimize.")
    x, y = np.asarray(x.toarray() if sparse.issparse(x) else x, float), numbers("y", y, (n,))
    if not 0 <= tol < 1:
        raise InputError(f"tol must be at least 0 and below 1, not {tol}.")
    if centre is not None:
        y = y - x @ (centre := numbers("centre", centre, (p,)))
    limit, correlation = min(max_kinks, MAX_NUMBERS // p), y @ x
    penalties, weights = [float(np.abs(correlation).max())], [np.zeros(p)]
    if tol:
        kinks = _approximate(x, y, penalties[0], tol)
    elif p > n + 2 * _CANDIDATES:
        kinks = _screened(x, y, penalties[0], correlation)
    else:
        kinks = _walk(Homotopy(x, y, x.T @ x, correlation, weights[0], penalties[0]))
    for penalty, w in kinks:
        penalties.append(penalty)
        weights.append(w)
        if len(penalties) > limit:
            raise InputError(
                f"The path has more than {limit:,} kinks. Give a larger tol, such as 1e-3, for an "
                "approximate path with far fewer."
            )
    return Path(np.array(penalties), np.array(weights) if centre is None else centre + weights)


def _walk(walker: Homotopy) -> Kinks:
    while walker.penalty:
        if walker.advance():
            yield walker.penalty, walker.w.copy()
        if walker.stalled > 100 * len(walker.w) + 100:
            raise InputError("Rounding has stalled the path among tied columns. Give a tol.")


def _restarted(
    x: Matrix, y: Vector, w: Vector, penalty: float, correlation: Vector, known: np.ndarray
) -> tuple[Homotopy, np.ndarray]:
    """A walker on the `known` columns and on those nearest to entering, and which those are."""
    rank = np.where(known, np.inf, np.abs(correlation))
    chosen = np.sort(np.argsort(-rank)[: known.sum() + _CANDIDATES])
    part = x[:, chosen]
    return Homotopy(part, y, part.T @ part, correlation[chosen], w[chosen], penalty), chosen


def _spread(w: Vector, chosen: np.ndarray, p: int) -> Vector:
    whole = np.zeros(p)
    whole[chosen] = w
    return whole


def _screened(x: Matrix, y: Vector, penalty: float, correlation: Vector) -> Kinks:
    """Walks on a few columns, then checks all the others at many kinks by one product."""
    w, missed = np.zeros(x.shape[1]), np.zeros(x.shape[1], bool)
    rounding = 1e-12 * np.linalg.norm(y) * np.sqrt(np.einsum("ij,ij->j", x, x))
    while penalty:
        walker, chosen = _restarted(x, y, w, penalty, correlation, (w != 0) | missed)
        found = [kink for _, kink in zip(range(_UNCHECKED), _walk(walker), strict=False)]
        penalties, weights = map(np.array, zip(*found, strict=True))
        correlations = (y - weights @ walker.x.T) @ x
        over = np.abs(correlations) - rounding > penalties[:, None]
        over[:, chosen] = False
        good = int(np.append(over.any(axis=1), True).argmax())
        # Past the first wrong kink the walk is astray, and may blame most of the columns.
        blamed = np.flatnonzero(over.any(axis=0))
        missed &= good == 0
        missed[blamed[np.argsort(over[:, blamed].argmax(axis=0))[:_CANDIDATES]]] = True
        for index in range(good):
            penalty, w = penalties[index], _spread(weights[index], chosen, len(w))
            correlation = correlations[index]
            yield penalty, w


def _approximate(x: Matrix, y: Vector, penalty: float, tol: float) -> Kinks:
    """Follows a long segment, and jumps a short one.

    Both ends of a jump are solved closely, so the straight line between them keeps the gap.
    """
    if len(x) > 2 * x.shape[1]:  # A triangle stands for all the rows.
        both: Any = np.linalg.qr(np.column_stack([x, y]), "r")
        x, y = np.ascontiguousarray(both[:, :-1]), both[:, -1]
    shrink, w = 1 - (1 + tol / 2 - tol**0.5 / 2) * tol**0.5, np.zeros(x.shape[1])
    floor = 1e-13 * penalty
    while penalty:
        walker, chosen = _restarted(x, y, w, penalty, (y - x @ w) @ x, w != 0)
        for lower, part in _walk(walker):
            moved = _spread(part, chosen, len(w))
            others = np.delete(np.abs((y - x @ moved) @ x), chosen).max(initial=0)
            if lower > shrink * penalty or others > lower + floor:
                break
            yield (penalty := lower), (w := moved)
        if penalty:
            penalty = shrink * penalty if penalty > floor else 0.0
            options: dict[str, Any] = {"l1": penalty / len(y), "tol": 1e-5 * tol, "start": w}
            yield penalty, (w := _independent(x, minimize(x, y, loss="square", **options).value))


def _independent(x: Matrix, w: Any) -> Vector:
    """The same fit, with no larger an l1 norm, on independent columns."""
    while (support := np.flatnonzero(w)).size:
        scale = np.linalg.norm(x[:, support], axis=0)
        unit = x[:, support] / scale
        values, vectors = linalg.eigh(unit.T @ unit, subset_by_index=(0, 0))
        if values[0] > 1e-13 * len(support):
            break
        null = vectors[:, 0] / scale
        null = null if null @ np.sign(w[support]) >= 0 else -null
        first = np.argmax(null / w[support])
        w[support] -= null * w[support[first]] / null[first]
        w[support[first]] = 0
    return w


def worst_case(p: int) -> tuple[Matrix, Vector]:
    """Mairal and Yu's problem, whose path has `(3^p + 1) / 2` segments."""
    scales = [1.0]
    while True:
        x, y = np.triu(2 * np.ones((len(scales),) * 2)) - np.eye(len(scales)), np.ones(len(scales))
        if len(scales) >= p:
            return x * scales, y
        scales.append(lasso_path(x * scales, y).penalties[-2] / (4 * len(y) + 2))
