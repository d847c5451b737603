"""The form in which the solvers see the inner problem."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from kernmeta import linalg


class Problem(NamedTuple):
    """Minimise `sum_i weights_i loss(scores_i, targets_i) + <dual, dual @ gram> / 2`.

    The strength is folded into the weights. Classes come first, so that sums over classes run
    along whole rows of memory. Padding is zero in every field.
    """

    gram: Float[Array, "n n"]
    targets: Float[Array, "c n"]
    prior: Float[Array, "c n"]
    weights: Float[Array, "1 n"]

    @property
    def eps(self) -> float:
        return float(jnp.finfo(self.gram.dtype).eps)

    def correction(self, dual: Float[Array, "c n"]) -> Float[Array, "c n"]:
        """What `dual` adds to the prior's scores."""
        return linalg.matmul(dual, self.gram.T)

    def scores(self, dual: Float[Array, "c n"]) -> Float[Array, "c n"]:
        return self.prior + self.correction(dual)

    def noise(self, dual: Float[Array, "c n"]) -> Float[Array, ""]:
        """The size of the rounding error in `scores(dual)`, by `gram_ij^2 <= gram_ii gram_jj`."""
        diagonal = jnp.diagonal(self.gram)[None]
        terms = jnp.sqrt(diagonal.max() * jnp.sum(diagonal * dual**2, axis=1).max())
        return self.eps * (terms + jnp.abs(self.prior).max())

    def spoiled(self, dual: Float[Array, "c n"], limit: float) -> Array:
        """Whether rounding exceeds `limit` times what the dual had to correct. True for NaN."""
        return ~(self.noise(dual) <= limit * jnp.abs(jnp.stack([self.targets, self.prior])).max())

    def regularized(self, diagonal: Float[Array, "#1 #n"]) -> Float[Array, "n n"]:
        """`gram + diag(diagonal)`, plus just enough that a Cholesky factor exists."""
        return linalg.add_diagonal(self.gram, diagonal + 4 * self.eps * jnp.trace(self.gram))
