"""The gradient learner: adapt a network by a few steps of descent from learned weights."""

import dataclasses
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree

from kernmeta import linalg
from kernmeta.dual.implicit import System, differentiable
from kernmeta.encoders.base import Encoder, Training, as_encoder, identity
from kernmeta.encoders.dense import precise_affine, uniform
from kernmeta.episodes import Episode, Examples
from kernmeta.errors import InputError, at_least, choose
from kernmeta.learners.base import Info, Learner, Prediction, Stages, outputs, query_loss

META_GRADIENTS = ("unrolled", "first_order", "implicit", "displacement", "pooled")


def gradient_learner(
    encoder: Encoder,
    *,
    steps: int,
    rate: float,
    meta_gradient: str = "unrolled",
    strength: float | None = None,
    cap_rate: bool = False,
    head_only: bool = False,
    test_steps: int | None = None,
    cg_steps: int = 5,
    metric: str = "mse",
) -> Learner:
    """A learner that descends `mean loss(w) + (strength / 2) |w - theta|^2` from `w = theta`.

    The network is the encoder with a linear head. Descent runs it with no dropout, so that
    adaptation is the same in training and in use. An encoder that can `calibrate` normalises the
    support and the queries by the support's statistics; any other uses its running ones.

    Args:
        encoder: An `Encoder` or a Flax linen module.
        steps: Steps of gradient descent.
        rate: Their size.
        meta_gradient: What meta-training differentiates.
            "unrolled": the query loss, through the steps.
            "first_order": the query loss, as if `w - theta` were constant.
            "implicit": the query loss, as if `w` were the exact minimiser.
            "displacement": `|theta - w|^2 / 2` at constant `w`, times the strength if there is one.
            "pooled": the loss on all rows, with no adaptation.
        strength: The pull towards `theta`, if any.
        cap_rate: Shorten a step to `2 loss / |gradient|^2` if that is less, so that descent cannot
            blow up. The cap never acts on a step of at most one over the curvature.
        head_only: Adapt the head alone, on embeddings that are computed once.
        test_steps: Steps in `adapt`, if not `steps`.
        cg_steps: Conjugate gradient steps for the implicit meta-gradient.
        metric: "mse" for regression, "accuracy" for classes.
    """
    choose("meta_gradient", meta_gradient, dict.fromkeys(META_GRADIENTS))
    at_least(1, steps=steps, test_steps=test_steps or steps, cg_steps=cg_steps)
    query_loss(metric)
    if meta_gradient == "implicit" and strength is None:
        raise InputError("The implicit meta-gradient needs a positive strength.")
    return _Model(
        as_encoder(encoder),
        meta_gradient,
        head_only,
        metric,
        rate,
        cap_rate,
        strength,
        steps,
        test_steps or steps,
        cg_steps,
    ).learner()


class _Inner(NamedTuple):
    """A task's problem. With `head_only`, `start` is the head and `rows.x` is embedded."""

    start: PyTree
    state: PyTree
    rows: Examples
    strength: Float[ArrayLike, ""] | None


@dataclasses.dataclass(frozen=True, eq=False)
class _Model:
    encoder: Encoder
    meta_gradient: str
    head_only: bool
    metric: str
    rate: float
    cap_rate: bool
    strength: float | None
    steps: int
    test_steps: int
    cg_steps: int

    def learner(self) -> Learner:
        remedy = "The inner loop may be diverging: lower inner_rate, its step size."
        return Learner(self.init, self.adapt, self.predict, self.objective, self.metric, remedy)

    @cached_property
    def stages(self) -> Stages | None:
        head = dataclasses.replace(self, encoder=identity()).learner()
        return Stages(self.embed, head) if self.head_only else None

    def embed(self, params: PyTree, state: PyTree, x: Array) -> Float[Array, "n d"]:
        return self.encoder.apply(params["encoder"], state, x, None)[0]

    def init(self, key: PRNGKeyArray, episode: Episode) -> tuple[PyTree, PyTree]:
        episode = episode.cleaned()
        encoder_key, head_key = jax.random.split(key)
        encoder, state = self.encoder.init(encoder_key, episode.support.x)
        features = self.encoder.apply(encoder, state, episode.support.x, None)[0].shape[1]
        params = {
            "encoder": encoder,
            "head": uniform(head_key, features, outputs(episode, self.metric)),
        }
        if self.meta_gradient == "pooled" and episode.classes is not None:
            # An episode's labels are arbitrary, so pooling needs a head over all training classes.
            params["pooled"] = uniform(head_key, features, episode.classes.shape[1])
            params["head"] = jax.tree.map(jnp.zeros_like, params["head"])
        return params, state

    def adapt(
        self, params: PyTree, state: PyTree, support: Examples, key: PRNGKeyArray | None = None
    ) -> tuple[PyTree, Info]:
        support = support.cleaned()
        if self.head_only:
            support = support._replace(x=self.embed(params, state, support.x))
        inner = _Inner(self.adaptable(params), state, support, self.strength)
        weights, first, _ = self.descend(inner, self.test_steps)
        info = _info(first, self.support_loss(weights, inner), self.test_steps)
        if self.calibrates:
            weights = weights | {"state": self.embed_support(weights, inner)[1]}
        return weights, info

    def predict(self, params: PyTree, state: PyTree, adapted: PyTree, x: Array) -> Prediction:
        weights = params | adapted
        z = self.embed(weights, adapted.get("state", state), x)
        return Prediction(precise_affine(weights["head"], z))

    def objective(
        self, params: PyTree, state: PyTree, episode: Episode, key: PRNGKeyArray
    ) -> tuple[Array, tuple[PyTree, Info]]:
        episode = episode.cleaned()
        support, query, rows = episode.support, episode.query, episode.joined()
        # Whatever of this pass a method has no use for, the compiler drops.
        z, seen = self.encoder.apply(params["encoder"], state, rows.x, Training(key, rows.weight))
        if self.meta_gradient == "pooled":
            y = rows.y if episode.classes is None else linalg.matmul(rows.y, episode.classes)
            head = params.get("pooled", params["head"])
            return self.loss(head, rows._replace(x=z, y=y)), (seen, Info())
        if self.head_only:
            support, query = (
                support._replace(x=z[: len(support.y)]),
                query._replace(x=z[len(support.y) :]),
            )

        inner = _Inner(self.adaptable(params), state, support, self.strength)
        weights, info = self.solve(inner)
        if self.meta_gradient == "displacement":
            distance = optax.tree.norm(optax.tree.sub(inner.start, weights), squared=True)
            return distance / 2 * (1 if self.strength is None else self.strength), (
                state if self.calibrates else seen,
                info,
            )
        if self.calibrates:
            own = self.embed_support(weights, inner)[1]
            query, seen = query._replace(x=self.embed(weights, own, query.x)), state
        elif not self.head_only:
            z, seen = self.encoder.apply(
                weights["encoder"], state, query.x, Training(key, query.weight)
            )
            query = query._replace(x=z)
        return self.loss(weights["head"], query), (seen, info)

    def adaptable(self, params: PyTree) -> PyTree:
        return {
            name: params[name] for name in (["head"] if self.head_only else ["encoder", "head"])
        }

    def loss(self, head: PyTree, embedded: Examples) -> Float[Array, ""]:
        scores = precise_affine(head, embedded.x)
        if scores.shape != embedded.y.shape:
            raise InputError(
                f"The head has {scores.shape[1]} outputs, but y has shape {embedded.y.shape}."
            )
        return embedded.mean(query_loss(self.metric)(scores, embedded.y))

    def support_loss(self, weights: PyTree, inner: _Inner) -> Float[Array, ""]:
        z = inner.rows.x if self.head_only else self.embed_support(weights, inner)[0]
        return self.loss(weights["head"], inner.rows._replace(x=z))

    @property
    def calibrates(self) -> bool:
        return self.encoder.calibrate is not None and not self.head_only

    def embed_support(self, weights: PyTree, inner: _Inner) -> tuple[Float[Array, "n d"], PyTree]:
        arguments = weights["encoder"], inner.state, inner.rows.x
        if self.encoder.calibrate:
            return self.encoder.calibrate(*arguments, inner.rows.weights())
        return self.encoder.apply(*arguments, None)

    def slope(self, weights: PyTree, inner: _Inner) -> tuple[Float[Array, ""], PyTree]:
        """The support loss, and the gradient of the whole inner objective."""
        loss, grads = jax.value_and_grad(self.support_loss)(weights, inner)
        if inner.strength is not None:
            grads = optax.tree.add_scale(
                grads, inner.strength, optax.tree.sub(weights, inner.start)
            )
        return loss, grads

    def descend(self, inner: _Inner, steps: int) -> tuple[PyTree, Array, Array]:
        """The final weights, and the loss before the first step and before the last."""

        def step(carry: tuple[PyTree, Array], _: None) -> tuple[tuple[PyTree, Array], None]:
            loss, grads = self.slope(carry[0], inner)
            rate = jnp.asarray(self.rate)
            if self.cap_rate:
                rate = jnp.minimum(
                    rate, linalg.divide(2 * loss, optax.tree.norm(grads, squared=True))
                )
            return (optax.tree.add_scale(carry[0], -rate, grads), loss), None

        # All tasks share the weights of the first step, so outside the loop it is one product.
        first, _ = step((inner.start, jnp.zeros(())), None)
        (weights, last), _ = lax.scan(step, first, length=steps - 1)
        return weights, first[1], last

    def solve(self, inner: _Inner) -> tuple[PyTree, Info]:
        """The adapted weights, with the derivative that the meta-gradient calls for."""
        unrolled = self.meta_gradient == "unrolled"
        weights, first, last = self.descend(
            inner if unrolled else lax.stop_gradient(inner), self.steps
        )
        if self.meta_gradient == "first_order":
            weights = jax.tree.map(
                lambda w, t: w + (t - lax.stop_gradient(t)), weights, inner.start
            )
        if self.meta_gradient == "implicit":
            flat, unravel = ravel_pytree(weights)
            weights = unravel(differentiable(self.linearize, flat, inner))
        return weights, _info(first, last, self.steps)

    def linearize(self, flat: Float[Array, " p"], inner: _Inner) -> System:
        _, unravel = ravel_pytree(inner.start)
        cg = partial(linalg.conjugate_gradient, tol=1e-5, max_steps=self.cg_steps)
        return System(
            lift=lambda x, _: flat + x,
            condition=lambda x, moved: ravel_pytree(self.slope(unravel(flat + x), moved)[1])[0],
            # The system is as large as the network, so a few steps are all that iMAML spends on it.
            solve=lambda hessian, b: cg(hessian, b).value,
        )


def _info(first: Float[Array, ""], last: Float[Array, ""], steps: int) -> Info:
    """Descent has no optimum to reach. It fails if the support loss, its `gap`, grows tenfold."""
    return Info(last, steps, last <= 10 * first + 1)
