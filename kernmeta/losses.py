"""Each loss, once. All map scores and targets, one-hot for classes, to a value a row."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Loss = Callable[[Float[Array, "n c"], Float[Array, "n c"]], Float[Array, " n"]]


def square(scores: Float[Array, "n c"], targets: Float[Array, "n c"]) -> Float[Array, " n"]:
    """`|scores - targets|^2 / 2`."""
    return jnp.sum((scores - targets) ** 2, axis=-1) / 2


def softmax(scores: Float[Array, "n c"], targets: Float[Array, "n c"]) -> Float[Array, " n"]:
    """Cross-entropy."""
    return -jnp.sum(targets * jax.nn.log_softmax(scores), axis=-1)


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
