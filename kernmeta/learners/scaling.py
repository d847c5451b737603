"""The kernel learner's head for a large support: finite or Nystrom features, and a primal solve."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from kernmeta import kernels, linalg, primal
from kernmeta.episodes import Examples
from kernmeta.errors import InputError
from kernmeta.kernels import Kernel
from kernmeta.learners.base import Info

MAX_DUAL = 16_384  # Rows. Their Gram takes 1 GiB.
_SMALL = 1024  # Up to this many rows, the dual is quick whatever the features.
_KEPT = 2**26  # Up to this many Nystrom features are kept, and not computed in each pass.


class Fitted(NamedTuple):
    """A task's model in the primal. Without `landmarks`, the features are the kernel's own."""

    support: PyTree
    weights: Float[Array, "k c"]
    landmarks: Float[Array, "k d"] | None
    basis: Float[Array, "k k"] | None
    factor: Float[Array, "k k"]
    strength: Float[Array, ""]

    def features(self, kernel: Kernel, params: PyTree, z: Array) -> Float[Array, "m k"]:
        return _features(kernel, (params, self.landmarks), z, self.basis)

    def variance(self, features: Array, whole: Float[Array, " m"]) -> Float[Array, " m"]:
        """A new target's: the noise, that of the weights, and what the features leave out."""
        within = self.strength * (1 + jnp.sum(linalg.inner(features, self.factor) ** 2, axis=1))
        if self.landmarks is None:
            return within
        return within + jnp.maximum(whole - jnp.sum(features**2, axis=1), 0)


def is_cheaper(kernel: Kernel, z: Float[Array, "n d"], landmarks: int) -> bool:
    """Whether the primal takes less time than the dual."""
    return len(z) > max(_SMALL, 2 * z.shape[1] if kernel.features else 3 * landmarks)


def check_dual(rows: int) -> None:
    if rows > MAX_DUAL:
        raise InputError(
            f"{rows:,} rows are too many for the dual, whose limit is {MAX_DUAL:,}. With "
            "solver='auto', the square and softmax losses adapt to any number."
        )


def _features(kernel: Kernel, params: tuple, z: Array, basis: Array | None = None) -> Array:
    if params[1] is None:
        assert kernel.features
        return kernel.features(params[0], z)
    raw = kernel.gram(params[0], z, params[1])
    return raw if basis is None else linalg.inner(raw, basis)


def _spread(support: Examples, count: int, salt: float) -> Array:
    """Rows spread evenly in any stride, by an irrational step. Padding comes last."""
    places = (np.arange(len(support.y)) * salt % 1).astype(np.float32)
    return support.x[jax.lax.top_k(jnp.where(support.weights() != 0, places, -1), count)[1]]


def fit(
    kernel: Kernel,
    params: PyTree,
    loss: str,
    landmarks: int,
    support: Examples,
    prior: Float[Array, "n c"],
    strength: Float[Array, ""],
) -> tuple[Fitted, Info]:
    """The result leaves out the support, so that compiled code need not copy it."""
    (z, y, _), n = support, len(support.y)
    points, basis, missed = None, None, jnp.zeros(())
    if kernel.features is None:
        points = _spread(support, min(landmarks, n), 5**0.5 / 2 - 0.5)
        basis = kernels.nystrom(kernel.gram(params, points, points))
        probes = _spread(support, min(4096, n), 2**0.5)
        real = jnp.arange(len(probes)) < jnp.sum(support.weights() != 0)
        kept = jnp.sum(_features(kernel, (params, points), probes, basis) ** 2, axis=1)
        missed = 1 - linalg.divide(
            jnp.sum(real * kept), jnp.sum(real * kernel.diag(params, probes))
        )
    features: primal.Features = partial(_features, kernel)
    prior = Examples(z, prior, support.weight).cleaned().y
    problem = primal.Problem((params, points), basis, z, y, prior, support.weights(), strength)
    if basis is not None and n * len(basis) <= _KEPT:
        problem = problem._replace(x=_features(kernel, problem.params, z, basis), basis=None)
        features = primal.as_given
    found, factor = primal.solve(features, loss, problem)
    info = Info(found.gap, found.steps, found.converged, jax.lax.stop_gradient(missed))
    return Fitted(None, found.value, points, basis, factor, strength), info
