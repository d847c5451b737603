"""Each loss, once. All map scores and targets, one-hot for classes, to a value a row.

The smooth ones keep NumPy arrays on the host, in their own precision.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Loss = Callable[[Float[Array, "n c"], Float[Array, "n c"]], Float[Array, " n"]]
Either = TypeVar("Either", Array, np.ndarray)


def library(*arrays: Any) -> Any:
    """`jax.numpy` if any of the arrays is JAX's, and otherwise NumPy."""
    return jnp if any(isinstance(array, Array) for array in arrays) else np


def log_softmax(scores: Float[Either, "*n c"]) -> Float[Either, "*n c"]:
    """Each row's log probabilities."""
    xp, top = library(scores), scores.max(axis=-1, keepdims=True)
    shifted = scores - (top if xp is np else jax.lax.stop_gradient(top))
    return shifted - xp.log(xp.exp(shifted).sum(axis=-1, keepdims=True))


def square(scores: Float[Either, "n c"], targets: Float[Either, "n c"]) -> Float[Either, " n"]:
    """`|scores - targets|^2 / 2`."""
    return ((scores - targets) ** 2).sum(axis=-1) / 2


def softmax(scores: Float[Either, "n c"], targets: Float[Either, "n c"]) -> Float[Either, " n"]:
    """Cross-entropy."""
    return -(targets * log_softmax(scores)).sum(axis=-1)


def logistic(scores: Float[Either, "n c"], signs: Float[Either, "n c"]) -> Float[Either, " n"]:
    """`log(1 + exp(-signs scores))`, for targets of -1 and 1."""
    xp, against = library(scores, signs), -signs * scores
    # `logaddexp` is ten times slower in NumPy, and `abs` would lose the derivatives at 0.
    top = xp.where(against > 0, against, 0)
    return (top + xp.log1p(xp.exp(against - 2 * top))).sum(axis=-1)


def squared_hinge(scores: Float[Either, "n c"], signs: Float[Either, "n c"]) -> Float[Either, " n"]:
    """`max(0, 1 - signs scores)^2 / 2`, for targets of -1 and 1."""
    return (library(scores, signs).maximum(1 - signs * scores, 0) ** 2).sum(axis=-1) / 2


def hinge(scores: Float[Array, "n c"], targets: Float[Array, "n c"]) -> Float[Array, " n"]:
    """Crammer-Singer: by how much the true class fails to lead every other by 1."""
    return jnp.max(scores + 1 - targets, axis=-1) - jnp.sum(scores * targets, axis=-1)


def squared_error(scores: Float[Array, "n c"], targets: Float[Array, "n c"]) -> Float[Array, " n"]:
    """The squared error, averaged over outputs."""
    return jnp.mean((scores - targets) ** 2, axis=-1)


def correct(scores: Float[Array, "n c"], targets: Float[Array, "n c"]) -> Float[Array, " n"]:
    """1 where the top score is the true class's, else 0; NaN scores give NaN."""
    hit = scores.argmax(axis=-1) == targets.argmax(axis=-1)
    return jnp.where(jnp.isnan(scores).any(axis=-1), jnp.nan, hit.astype(scores.dtype))


LOSSES: dict[str, Loss] = {"square": square, "softmax": softmax, "hinge": hinge}
METRICS: dict[str, Loss] = {"mse": squared_error, "accuracy": correct}
BETTER = {"mse": -1, "accuracy": 1}  # The direction in which each metric improves.
