"""What the solvers need of each loss: its derivatives and its conjugate.

All but `slope` are functions of the slope `u` and the targets, which saves a second exponential.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from kernmeta import losses
from kernmeta.errors import InputError

_MAX_SCORES = 2**29  # Rows times classes. A larger label is more likely an identifier.
Scores = Float[np.ndarray, "n c"]


class Term(NamedTuple):
    """A smooth loss.

    Attributes:
        value: `value(scores, y)`, for each row.
        slope: `slope(scores, y)` is its gradient `u`. It also works on JAX's arrays.
        curvature: `curvature(u, y)` is the diagonal of each row's Hessian.
        conjugate: `conjugate(u, y)` has terms that sum to the conjugate. NaN is outside its domain.
        bound: The Hessian's largest eigenvalue is never above this.
        targets: Checks the user's `y`, and returns it with a column for each output.
        attained: Whether any scores have a loss of exactly 0.
        coupled: Whether a row's outputs interact.
    """

    value: Callable[[Any, Any], Any]
    slope: Callable[[Any, Any], Any]
    curvature: Callable[[Scores, Scores], Scores]
    conjugate: Callable[[Scores, Scores], Scores]
    bound: float
    targets: Callable[[np.ndarray], Scores]
    attained: bool = True
    coupled: bool = False

    def bend(self, u: Scores, y: Scores, change: Scores) -> Scores:
        """Each row's Hessian times its row of `change`."""
        if not self.coupled:
            return self.curvature(u, y) * change
        return (u + y) * (change - ((u + y) * change).sum(axis=1, keepdims=True))


def _entropy(p: Scores) -> Scores:
    p = np.where(np.abs(p) < 1e-15, 0, p)  # Rounding alone must not leave the domain.
    return p * np.log(np.where(p == 0, 1, p))


def _logistic_slope(scores: Any, y: Any) -> Any:
    xp = losses.library(scores)
    return -y / (1 + xp.exp(xp.minimum(y * scores, 700)))


def _columns(y: np.ndarray) -> Scores:
    return y.reshape(len(y), -1)


def _signs(y: np.ndarray) -> Scores:
    if (other := np.abs(y) != 1).any():
        raise InputError(
            f"This loss needs labels of -1 and 1, but y holds {y[other][0]:g}. Map two classes to "
            "those, or use loss='multinomial'."
        )
    return _columns(y)


def _classes(y: np.ndarray) -> Scores:
    if y.ndim == 1:
        if (other := (y < 0) | (y % 1 != 0) | (y * len(y) >= _MAX_SCORES)).any():
            raise InputError(
                f"The multinomial loss needs labels 0, 1, 2 and so on, but y holds {y[other][0]:g}."
            )
        y = (y[:, None] == np.arange(y.max() + 1)).astype(float)
    if y.shape[1] < 2 or (y < 0).any() or (np.abs(y.sum(axis=1) - 1) > 1e-5).any():
        raise InputError("The multinomial loss needs labels or one-hot rows of 2 or more classes.")
    return y / y.sum(axis=1, keepdims=True)


TERMS = {
    "square": Term(
        losses.square,
        slope=lambda scores, y: scores - y,
        curvature=lambda u, y: np.ones_like(u),
        conjugate=lambda u, y: u * (u / 2 + y),
        bound=1.0,
        targets=_columns,
    ),
    "logistic": Term(
        losses.logistic,
        slope=_logistic_slope,
        curvature=lambda u, y: np.abs(u) - u * u,
        conjugate=lambda u, y: _entropy(-u * y) + _entropy(1 + u * y),
        bound=0.25,
        targets=_signs,
        attained=False,
    ),
    "multinomial": Term(
        losses.softmax,
        slope=lambda scores, y: losses.library(scores).exp(losses.log_softmax(scores)) - y,
        curvature=lambda u, y: np.abs((u + y) * (1 - y - u)),
        conjugate=lambda u, y: _entropy(u + y),
        bound=0.5,
        targets=_classes,
        attained=False,
        coupled=True,
    ),
    "squared_hinge": Term(
        losses.squared_hinge,
        slope=lambda scores, y: -y * losses.library(scores).maximum(1 - y * scores, 0),
        curvature=lambda u, y: (u != 0).astype(float),
        conjugate=lambda u, y: np.where(u * y <= 0, u * (u / 2 + y), np.nan),
        bound=1.0,
        targets=_signs,
    ),
}
