"""Positive hyperparameters, which may be learned."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from kernmeta.errors import positive

# Adam moves every parameter at about one rate, and a scale must travel further than a weight.
_PACE = 10.0


class Positive(NamedTuple):
    """`start * exp(10 parameter)`, with the parameter at 0 to begin with, or absent if fixed."""

    start: Float[ArrayLike, "..."]
    learn: bool = True

    def init(self, name: str, shape: tuple[int, ...] = ()) -> Float[Array, "..."] | None:
        positive(**{name: self.start})
        return jnp.zeros(shape) if self.learn else None

    def value(self, parameter: Float[Array, "..."] | None) -> Float[Array, "..."]:
        start = jnp.asarray(self.start, float)
        return start if parameter is None else start * jnp.exp(_PACE * parameter)
