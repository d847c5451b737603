"""The inner problem in the primal, for many rows: Newton steps in JAX, a chunk at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PyTree

from kernmeta import linalg, losses
from kernmeta.dual.implicit import System, differentiable, solve_by_cg
from kernmeta.episodes import Examples
from kernmeta.errors import InputError, choose, positive
from kernmeta.solution import Solution

Weights = Float[Array, "m c"]
Features = Callable[[PyTree, Array], Float[Array, "n m"]]

LOSSES = {f.__name__: f for f in (losses.square, losses.softmax, losses.logistic)}
_CHUNK = 2**20  # Features that exist at once.
_MAX_STEPS = 60
_TOLERANCE = 1e-8  # On what a Newton step would gain, over the objective.


class Problem(NamedTuple):
    """`sum_i weights_i loss(prior_i + features(params, x_i) basis' w) + (strength/2) |w|^2`."""

    params: PyTree
    basis: Float[Array, "m m"] | None
    x: Float[Array, "n d"]
    targets: Float[Array, "n c"]
    prior: Float[Array, "n c"]
    weights: Float[Array, " n"]
    strength: Float[Array, ""]


class _Newton(NamedTuple):
    w: Weights
    factor: Float[Array, "m m"]
    gap: Float[Array, ""]
    steps: Int[Array, ""]


class _Sums(NamedTuple):
    """The sums over rows that a solve needs."""

    features: Features
    loss: losses.Loss
    p: Problem

    def total(self, term: Callable[..., PyTree], w: Weights) -> PyTree:
        """The sum over chunks of `term(features, scores, targets, weights)`."""
        p, n = self.p, len(self.p.x)
        size = min(n, max(_CHUNK // len(w), len(w)))
        w = w if p.basis is None else linalg.matmul(p.basis.T, w)

        def chunk(start: Array) -> PyTree:
            # The last chunk reaches back, and the rows that it shares get no weight.
            first = jnp.minimum(start, n - size)
            x, y, prior, weights = (lax.dynamic_slice_in_dim(a, first, size) for a in p[2:6])
            weights = jnp.where(first + jnp.arange(size) >= start, weights, 0)
            features = self.features(p.params, x)
            return term(features, prior + linalg.matmul(features, w), y, weights)

        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(chunk, jnp.int32(0)))
        add = jax.checkpoint(lambda sums, start: (jax.tree.map(jnp.add, sums, chunk(start)), None))
        return lax.scan(add, zero, jnp.arange(0, n, size, dtype=jnp.int32))[0]

    def value_and_gradient(self, w: Weights) -> tuple[Array, Weights]:
        def term(features: Array, scores: Array, y: Array, weights: Array) -> tuple[Array, Array]:
            value, slope = jax.value_and_grad(lambda s: jnp.sum(weights * self.loss(s, y)))(scores)
            return value, linalg.matmul(slope.T, features).T

        (value, gradient), p = self.total(term, w), self.p
        gradient = gradient if p.basis is None else linalg.matmul(p.basis, gradient)
        return value + p.strength * jnp.sum(w * w) / 2, gradient + p.strength * w

    def factor(self, w: Weights) -> Float[Array, "m m"]:
        """Whitens the Hessian, with each row's curvature averaged over its outputs."""

        def term(features: Array, scores: Array, y: Array, weights: Array) -> Array:
            if self.loss is not losses.square:
                squash = jax.nn.softmax if self.loss is losses.softmax else jax.nn.sigmoid
                weights *= jnp.mean(squash(scores) * (1 - squash(scores)), axis=1)
            features = features if self.p.basis is None else linalg.inner(features, self.p.basis)
            return linalg.matmul(features.T * weights[None], features)

        gram = self.total(term, w)
        rounding = jnp.finfo(gram.dtype).eps * (8 + len(gram) / 4) * jnp.diagonal(gram)
        return linalg.whitening(linalg.add_diagonal(gram, self.p.strength + rounding))

    def whitened(self, w: Weights, factor: Array, x: Weights) -> Weights:
        """The gradient at `w + factor' x`, in `x`."""
        return linalg.matmul(factor, self.value_and_gradient(w + linalg.matmul(factor.T, x))[1])

    def step(self, s: _Newton) -> _Newton:
        factor = s.factor if self.loss is losses.square else self.factor(s.w)
        (value, gradient), zero = self.value_and_gradient(s.w), jnp.zeros_like(s.w)

        def hessian(x: Weights) -> Weights:
            return jax.jvp(partial(self.whitened, s.w, factor), (zero,), (x,))[1]

        goal = -linalg.matmul(factor, gradient)
        x = linalg.conjugate_gradient(hessian, goal, tol=0.05, max_steps=100).value
        direction, fall = linalg.matmul(factor.T, x), jnp.sum(goal * x)

        def too_long(length: Array) -> Array:
            there, _ = self.value_and_gradient(s.w + length * direction)
            return (there > value * (1 + 1e-5) - 0.1 * length * fall) & (length > 1e-6)

        length = jnp.ones((), value.dtype)
        if self.loss is not losses.square:
            length = lax.while_loop(too_long, lambda length: length / 2, length)
        return _Newton(s.w + length * direction, factor, linalg.divide(fall, value), s.steps + 1)


def as_given(params: PyTree, x: Float[Array, "n m"]) -> Float[Array, "n m"]:
    return x


def solve(features: Features, loss: str, problem: Problem) -> tuple[Solution, Float[Array, "m m"]]:
    """The weights and, for the square loss, a factor `F` whose `F' F` is the inverse Hessian."""
    function = choose("loss", loss, LOSSES)
    if loss == "square":  # A large prior would round the small scores that are added to it.
        problem = problem._replace(targets=problem.targets - problem.prior, prior=0 * problem.prior)
    sums = _Sums(features, function, lax.stop_gradient(problem))
    shape = jax.eval_shape(features, problem.params, problem.x[:1])
    w = jnp.zeros((shape.shape[1], problem.targets.shape[1]), shape.dtype)
    factor = sums.factor(w) if loss == "square" else jnp.eye(len(w), dtype=w.dtype)
    last = lax.while_loop(
        lambda s: (s.gap > _TOLERANCE) & (s.steps < _MAX_STEPS),
        sums.step,
        _Newton(w, factor, jnp.full((), jnp.inf, w.dtype), jnp.int32(0)),
    )

    def linearize(w: Weights, args: tuple[Problem, Array]) -> System:
        factor = args[1]
        return System(
            lift=lambda x, _: w + linalg.matmul(factor.T, x),
            condition=lambda x, moved: _Sums(features, function, moved[0]).whitened(w, factor, x),
            solve=solve_by_cg,
        )

    value = differentiable(linearize, last.w, (problem, last.factor))
    return Solution(value, last.gap, last.steps, last.gap <= 100 * _TOLERANCE), last.factor


def solve_primal(
    features: Float[ArrayLike, "n m"],
    targets: Float[ArrayLike, "n c"],
    *,
    loss: str,
    strength: Float[ArrayLike, ""],
    prior: Float[ArrayLike, "n c"] | None = None,
    weights: Float[ArrayLike, " n"] | None = None,
) -> Solution:
    """`solve_dual` for the Gram `features @ features.T`, in time linear in the rows.

    The scores are `prior + features @ value`. It works under `jit`, `vmap`, `grad` and `jvp`, by
    the same implicit rule. The loss is "square", "softmax" or "logistic", and the gap is what the
    last Newton step could gain, over the objective.

    >>> solve_primal(jnp.eye(2), jnp.array([[2.0], [4.0]]), loss="square", strength=3.0).value.T
    Array([[0.5, 1. ]], dtype=float32)
    """
    choose("loss", loss, LOSSES)
    positive(strength=strength)
    arrays = (features, targets, strength, prior, weights)
    return _solve(*(a if a is None else jnp.asarray(a) for a in arrays), loss)


@partial(jax.jit, static_argnums=5)
def _solve(x: Array, y: Array, strength: Array, prior: Any, weights: Any, loss: str) -> Solution:
    prior = jnp.zeros_like(y) if prior is None else prior
    if (x.ndim, y.ndim) != (2, 2) or len(x) != len(y) or prior.shape != y.shape:
        raise InputError(
            f"features, targets and prior need shapes [n, m], [n, c] and [n, c], not {x.shape}, "
            f"{y.shape} and {prior.shape}."
        )
    dtype = jnp.result_type(x, jnp.float32)
    rows = Examples(x.astype(dtype), y.astype(dtype), weights).cleaned()
    prior = Examples(x, prior.astype(dtype), weights).cleaned().y
    problem = Problem(None, None, rows.x, rows.y, prior, rows.weights(), strength.astype(dtype))
    return solve(as_given, loss, problem)[0]
