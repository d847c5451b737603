"""Priors: the function that each task's model is held close to."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from kernmeta import kernels, linalg
from kernmeta.encoders.dense import precise_affine, uniform
from kernmeta.episodes import Examples
from kernmeta.errors import InputError, at_least
from kernmeta.parameters import Positive

Embeddings = Float[Array, "n d"]
Scores = Float[Array, "n c"]
Gram = Callable[[Array, Array], Array]


class Prior(NamedTuple):
    """A pair of pure functions. In both, `rows.x` holds embeddings.

    Attributes:
        init: `init(key, rows)` returns the parameters, given the rows of an example episode.
        scores: `scores(params, z, rows, gram)` scores embeddings `z`, given the support's rows and
            the learner's kernel `gram(a, b)`.
    """

    init: Callable[[PRNGKeyArray, Examples], PyTree]
    scores: Callable[[PyTree, Embeddings, Examples, Gram], Scores]


def zero() -> Prior:
    """No prior: the usual penalty on the model's norm."""
    return Prior(
        lambda key, rows: {}, lambda _, z, rows, gram: jnp.zeros((len(z), rows.y.shape[1]))
    )


def constant(*, shared: bool = False) -> Prior:
    """A learned constant for each output, or one `shared` by all."""
    return Prior(
        lambda key, rows: {"mean": jnp.zeros((1, 1 if shared else rows.y.shape[1]))},
        lambda params, z, rows, gram: jnp.broadcast_to(params["mean"], (len(z), rows.y.shape[1])),
    )


def linear() -> Prior:
    """A learned affine function of the embedding."""
    return Prior(
        lambda key, rows: uniform(key, rows.x.shape[1], rows.y.shape[1]),
        lambda layer, z, rows, gram: precise_affine(layer, z),
    )


def prototypes(*, euclidean: bool = False, mixing: bool = False) -> Prior:
    """A learned weight times the likeness to each class's mean support embedding.

    Args:
        euclidean: Likeness is minus the squared distance, not the cosine.
        mixing: The weight is a full matrix over classes, as in MetaProx's paper. That ties the
            model to one number of ways, and makes it depend on the order of the classes.
    """
    weight = Positive(1.0)

    def init(key: PRNGKeyArray, rows: Examples) -> PyTree:
        ways = rows.y.shape[1]
        if ways < 2:
            raise InputError(f"Prototypes need one-hot labels, but y has shape {rows.y.shape}.")
        return {"mixing": jnp.eye(ways)} if mixing else {"weight": weight.init("weight")}

    def scores(params: PyTree, z: Embeddings, rows: Examples, gram: Gram) -> Scores:
        members = rows.y * rows.weights()[:, None]
        counts = members.sum(axis=0, keepdims=True)
        means = linalg.matmul(linalg.divide(members, counts).T, rows.x)
        if euclidean:
            likeness = -kernels.squared_distances(z, means)
        else:
            likeness = linalg.inner(linalg.normalize(z), linalg.normalize(means))
        # A class with no examples has no mean, and must not win.
        last = jax.lax.stop_gradient(likeness.min(axis=1, keepdims=True)) - 1
        likeness = jnp.where(counts > 0, likeness, last)
        if mixing:
            return linalg.matmul(likeness, params["mixing"])
        return weight.value(params["weight"]) * likeness

    return Prior(init, scores)


def inducing(points: int = 32) -> Prior:
    """`K(z, U) theta` with learned points `U`: a function in the kernel's own space."""
    at_least(1, points=points)

    def init(key: PRNGKeyArray, rows: Examples) -> PyTree:
        # The points start among the embeddings, where a local kernel has a gradient.
        mean, spread = rows.x.mean(axis=0, keepdims=True), rows.x.std(axis=0, keepdims=True)
        return {
            "points": mean + spread * jax.random.normal(key, (points, rows.x.shape[1])),
            "theta": jnp.zeros((points, rows.y.shape[1])),
        }

    return Prior(init, lambda p, z, rows, gram: linalg.matmul(gram(z, p["points"]), p["theta"]))


PRIORS: dict[str, Callable[[], Prior]] = {
    "zero": zero,
    "constant": constant,
    "linear": linear,
    "prototypes": prototypes,
    "mixed_prototypes": lambda: prototypes(mixing=True),
    "inducing": inducing,
}
