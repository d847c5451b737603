"""Kernels, as pure Gram functions with learnable parameters. Combine them with `+` and `*`.

>>> kernel = linear() + rbf(length=2.0)
>>> params = kernel.init(jax.random.key(0), 3)
>>> kernel.gram(params, jnp.ones((4, 3)), jnp.ones((2, 3)))[0].tolist()
[4.0, 4.0]
"""

import dataclasses
import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from kernmeta import linalg
from kernmeta.errors import InputError, at_least
from kernmeta.parameters import Positive

Rows = Float[Array, "n d"]
Others = Float[Array, "m d"]
Gram = Float[Array, "n m"]

# Up to this many differences, distances are formed exactly; past it, by a matrix product.
_EXACT_DISTANCES = 2**22


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A positive semidefinite kernel.

    Attributes:
        init: `init(key, features)` returns the parameters.
        gram: `gram(params, a, b)` is the kernel between each row of `a` and each row of `b`.
        features: If the kernel is an inner product of finitely many, `features(params, a)`.
    """

    init: Callable[[PRNGKeyArray, int], PyTree]
    gram: Callable[[PyTree, Rows, Others], Gram]
    features: Callable[[PyTree, Rows], Float[Array, "n k"]] | None = None

    def diag(self, params: PyTree, a: Rows) -> Float[Array, " n"]:
        """The kernel between each row and itself, in time linear in the rows."""
        return jax.vmap(lambda row: self.gram(params, row[None], row[None])[0, 0])(a)

    def __add__(self, other: "Kernel") -> "Kernel":
        summed, left, right = _combine(operator.add, self, other), self.features, other.features
        if left is None or right is None:
            return summed
        return dataclasses.replace(
            summed, features=lambda p, a: jnp.hstack([left(p[0], a), right(p[1], a)])
        )

    def __mul__(self, other: "Kernel") -> "Kernel":
        return _combine(operator.mul, self, other)


def _combine(join: Callable[[Gram, Gram], Gram], left: Kernel, right: Kernel) -> Kernel:
    def init(key: PRNGKeyArray, features: int) -> PyTree:
        first, second = jax.random.split(key)
        return left.init(first, features), right.init(second, features)

    return Kernel(init, lambda p, a, b: join(left.gram(p[0], a, b), right.gram(p[1], a, b)))


def _kernel(
    formula: Callable[..., Gram],
    learn: bool,
    per_feature: str | None = None,
    unscaled: Callable[[Rows], Array] | None = None,
    **starts: float,
) -> Kernel:
    """A kernel `formula(a, b, **values)` of positive values, one of which may be per feature.

    Any finite features are `unscaled(a)` times the root of the value `scale`.
    """
    positives = {name: Positive(start, learn) for name, start in starts.items()}

    def init(key: PRNGKeyArray, features: int) -> PyTree:
        return {
            name: positive.init(name, (1, features) if name == per_feature else ())
            for name, positive in positives.items()
        }

    def gram(params: PyTree, a: Rows, b: Others) -> Gram:
        _check(a, b)
        return formula(a, b, **{name: p.value(params[name]) for name, p in positives.items()})

    if unscaled is None:
        return Kernel(init, gram)
    scale = positives["scale"].value
    return Kernel(init, gram, lambda params, a: unscaled(a) * jnp.sqrt(scale(params["scale"])))


def nystrom(gram: Float[Array, "m m"], ridge: float = 0.0) -> Float[Array, "m m"]:
    """Given the Gram of some landmarks `U`, the `B` for which `K(a, U) B'` are Nystrom's features.

    Their inner products are the kernel's, once projected on the landmarks' span.
    """
    rounding = 4 * jnp.finfo(gram.dtype).eps * jnp.abs(gram).sum(axis=1).max()
    return linalg.whitening(linalg.add_diagonal(gram, ridge + jax.lax.stop_gradient(rounding)))


def _check(a: Rows, b: Others) -> None:
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[1]:
        raise InputError(f"A kernel needs shapes [n, d] and [m, d], not {a.shape} and {b.shape}.")


def squared_distances(a: Rows, b: Others) -> Gram:
    """The squared Euclidean distance between each row of `a` and each row of `b`."""
    if a.size * len(b) <= _EXACT_DISTANCES:
        return jnp.sum((a[:, None] - b[None]) ** 2, axis=-1)
    # The expansion cancels unless the rows are centred. `a` may be queries, so it has no say.
    centre = jax.lax.stop_gradient(b.mean(axis=0, keepdims=True))
    a, b = a - centre, b - centre
    norms = jnp.sum(a * a, axis=1)[:, None] + jnp.sum(b * b, axis=1)[None]
    return jnp.maximum(norms - 2 * linalg.inner(a, b), 0)


def linear(scale: float = 1.0, *, per_feature: bool = False, learn: bool = True) -> Kernel:
    """`scale <a, b>`."""

    def formula(a: Rows, b: Others, scale: Array) -> Gram:
        return linalg.inner(a, scale * b) if per_feature else scale * linalg.inner(a, b)

    return _kernel(formula, learn, "scale" if per_feature else None, lambda a: a, scale=scale)


def constant(scale: float = 1.0, *, learn: bool = True) -> Kernel:
    """`scale`. Added to another kernel, it gives each task an intercept."""

    def formula(a: Rows, b: Others, scale: Array) -> Gram:
        return jnp.full((len(a), len(b)), scale)

    return _kernel(formula, learn, None, lambda a: jnp.ones_like(a[:, :1]), scale=scale)


def cosine(scale: float = 1.0, *, learn: bool = True) -> Kernel:
    """`scale <a, b> / (|a| |b|)`, and 0 for a zero row."""

    def formula(a: Rows, b: Others, scale: Array) -> Gram:
        return scale * linalg.inner(linalg.normalize(a), linalg.normalize(b))

    return _kernel(formula, learn, None, linalg.normalize, scale=scale)


def polynomial(
    degree: int = 2, scale: float = 1.0, offset: float = 1.0, *, learn: bool = True
) -> Kernel:
    """`(scale <a, b> + offset) ** degree`."""
    if not isinstance(degree, int) or degree < 1:
        raise InputError(f"degree must be a positive whole number, not {degree}.")

    def formula(a: Rows, b: Others, scale: Array, offset: Array) -> Gram:
        return (scale * linalg.inner(a, b) + offset) ** degree

    return _kernel(formula, learn, scale=scale, offset=offset)


def rbf(
    length: float = 1.0, scale: float = 1.0, *, per_feature: bool = False, learn: bool = True
) -> Kernel:
    """`scale exp(-r^2 / 2)`, where `r = |a - b| / length`."""

    def formula(a: Rows, b: Others, length: Array, scale: Array) -> Gram:
        return scale * jnp.exp(-squared_distances(a / length, b / length) / 2)

    return _kernel(formula, learn, "length" if per_feature else None, length=length, scale=scale)


def matern(
    smoothness: float = 2.5,
    length: float = 1.0,
    scale: float = 1.0,
    *,
    per_feature: bool = False,
    learn: bool = True,
) -> Kernel:
    """The Matern kernel of smoothness 0.5, 1.5 or 2.5."""
    if smoothness not in (0.5, 1.5, 2.5):
        raise InputError(f"smoothness must be 0.5, 1.5 or 2.5, not {smoothness}.")

    def formula(a: Rows, b: Others, length: Array, scale: Array) -> Gram:
        r = linalg.root(2 * smoothness * squared_distances(a / length, b / length))
        factor = 1 + (smoothness > 1) * r + (smoothness > 2) * r**2 / 3
        return scale * factor * jnp.exp(-r)

    return _kernel(formula, learn, "length" if per_feature else None, length=length, scale=scale)


def spectral_mixture(components: int = 4) -> Kernel:
    """`sum_q weight_q exp(-|(a - b) width_q|^2 / 2) cos(<a - b, frequency_q>)`.

    Widths and frequencies start near `1 / sqrt(features)`, so the kernel is neither flat nor
    diagonal in any dimension. Both are in radians: divide by 2 pi for cycles.
    """
    at_least(1, components=components)
    weight = Positive(1 / components)

    def init(key: PRNGKeyArray, features: int) -> PyTree:
        frequency = jax.random.uniform(key, (components, 1, features), maxval=2 * features**-0.5)
        return {
            "weight": weight.init("weight", (components,)),
            "log_width": jnp.full_like(frequency, jnp.log(0.5 * features**-0.5)),
            "frequency": frequency,
        }

    def gram(params: PyTree, a: Rows, b: Others) -> Gram:
        def component(p: PyTree) -> Gram:
            width = jnp.exp(p["log_width"])
            decay = jnp.exp(-squared_distances(a * width, b * width) / 2)
            phase = linalg.inner(a, p["frequency"]) - linalg.inner(b, p["frequency"]).T
            return weight.value(p["weight"]) * decay * jnp.cos(phase)

        _check(a, b)
        return jax.vmap(component)(params).sum(axis=0)

    return Kernel(init, gram)


KERNELS: dict[str, Callable[[], Kernel]] = {
    # A scale would only duplicate the learner's strength.
    "linear": lambda: linear(learn=False),
    "cosine": lambda: cosine(learn=False),
    "rbf": rbf,
    "matern": matern,
    "polynomial": polynomial,
    "spectral": spectral_mixture,
}
