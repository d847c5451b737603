"""The kernel learner: embed, solve around the prior, predict `prior(z) + K(z, support) dual`."""

import dataclasses
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from kernmeta import linalg, losses
from kernmeta.dual import solve_dual
from kernmeta.encoders.base import Encoder, Training, as_encoder, identity
from kernmeta.episodes import Episode, Examples
from kernmeta.errors import InputError, at_least, choose
from kernmeta.kernels import Kernel, constant
from kernmeta.learners import scaling
from kernmeta.learners.base import Info, Learner, Prediction, Stages, outputs, query_loss
from kernmeta.learners.priors import Prior
from kernmeta.parameters import Positive


class Adapted(NamedTuple):
    """A task's model: the embedded support, and its dual coefficients."""

    support: Examples
    dual: Float[Array, "n c"]


def kernel_learner(
    encoder: Encoder,
    kernel: Kernel | None,
    prior: Prior,
    loss: str = "square",
    *,
    strength: float = 1.0,
    learn_strength: bool = True,
    ridge: float = 0.0,
    metric: str | None = None,
    scale: float = 1.0,
    learn_scale: bool = True,
    likelihood: bool = False,
    correction: float = 1.0,
    transductive: bool = False,
    solver: str = "auto",
    landmarks: int = 1024,
) -> Learner:
    """A learner whose model for a task minimises `loss(f) + (strength / 2) |f - prior|^2`.

    The strength gets a floor, at the size of the Gram's rounding error, so that float32 can solve
    the problem whatever the encoder does.

    Args:
        encoder: An `Encoder` or a Flax linen module.
        kernel: The kernel between embeddings. With None there is no solve: the prior predicts.
        prior: The centre of the penalty.
        loss: "square", "softmax" or "hinge".
        strength: The strength, or where it starts.
        learn_strength: Whether to meta-learn it.
        ridge: Added to the diagonal of the support's Gram.
        metric: "mse" or "accuracy". By default, the square loss means regression.
        scale: What a classifier's scores are multiplied by to make logits.
        learn_scale: Whether to meta-learn that.
        likelihood: Meta-train by the Gaussian marginal likelihood of all of an episode's rows, and
            not by the query loss. The strength is then the noise's variance.
        correction: What the solved term is multiplied by. Only 1 gives the minimiser.
        transductive: Subtract the mean embedding of the support and all queries. A query's scores
            then depend on the other queries.
        solver: "dual", "primal", or "auto" for whichever suits the size of the support.
        landmarks: The support rows that stand for a kernel without finite features, in the primal.
    """
    choose("solver", solver, dict.fromkeys(("auto", "dual", "primal")))
    at_least(1, landmarks=landmarks)
    if solver == "primal" and (loss == "hinge" or ridge):
        raise InputError("The hinge loss, and a ridge on the Gram, are solved in the dual alone.")
    choose("loss", loss, losses.LOSSES)
    metric = metric or ("mse" if loss == "square" else "accuracy")
    query_loss(metric)
    if metric == "mse" and loss != "square":
        raise InputError(f"The {loss} loss needs classes. For regression, use the square loss.")
    if likelihood and (loss != "square" or kernel is None):
        raise InputError("The marginal likelihood needs a kernel and the square loss.")
    return _Model(
        as_encoder(encoder),
        kernel or constant(learn=False),
        prior,
        loss if kernel else None,
        metric,
        ridge,
        Positive(strength, learn_strength and kernel is not None),
        Positive(scale, learn_scale and metric != "mse" and not likelihood),
        likelihood,
        correction,
        transductive,
        "dual" if kernel is None or loss == "hinge" or ridge else solver,
        landmarks,
    ).learner()


@dataclasses.dataclass(frozen=True, eq=False)
class _Model:
    encoder: Encoder
    kernel: Kernel
    prior: Prior
    loss: str | None
    metric: str
    ridge: float
    strength: Positive
    scale: Positive
    likelihood: bool
    correction: float
    transductive: bool
    solver: str
    landmarks: int

    def learner(self) -> Learner:
        objective = self.evidence if self.likelihood else self.objective
        remedy = "Check the data for NaN or huge values, raise strength, or lower learning_rate."
        return Learner(self.init, self.adapt, self.predict, objective, self.metric, remedy)

    @cached_property
    def stages(self) -> Stages:
        return Stages(self.embed, dataclasses.replace(self, encoder=identity()).learner())

    def embed(self, params: PyTree, state: PyTree, x: Array) -> Float[Array, "n d"]:
        return self.encoder.apply(params["encoder"], state, x, None)[0]

    def embed_to_train(
        self, params: PyTree, state: PyTree, rows: Examples, key: PRNGKeyArray
    ) -> tuple[Float[Array, "n d"], PyTree]:
        z, state = self.encoder.apply(params["encoder"], state, rows.x, Training(key, rows.weight))
        return z - _centre(rows._replace(x=z)) if self.transductive else z, state

    def init(self, key: PRNGKeyArray, episode: Episode) -> tuple[PyTree, PyTree]:
        episode = episode.cleaned()
        outputs(episode, self.metric)
        encoder_key, kernel_key, prior_key = jax.random.split(key, 3)
        rows = episode.joined()
        encoder, state = self.encoder.init(encoder_key, rows.x)
        z, _ = self.encoder.apply(encoder, state, rows.x, None)
        params = {
            "encoder": encoder,
            "kernel": self.kernel.init(kernel_key, z.shape[1]),
            "prior": self.prior.init(prior_key, rows._replace(x=z)),
            "strength": self.strength.init("strength"),
            "scale": self.scale.init("scale"),
        }
        return params, state

    def adapt(
        self, params: PyTree, state: PyTree, support: Examples, key: PRNGKeyArray | None = None
    ) -> tuple[Adapted | scaling.Fitted, Info]:
        support = support.cleaned()
        return self.fit(params, support._replace(x=self.embed(params, state, support.x)).cleaned())

    def in_primal(self, z: Float[Array, "n d"]) -> bool:
        primal = self.solver == "primal"
        primal |= self.solver == "auto" and scaling.is_cheaper(self.kernel, z, self.landmarks)
        if not primal and self.loss:
            scaling.check_dual(len(z))
        return primal

    @partial(jax.jit, static_argnums=0)  # Eagerly, each step would hold a copy of the support.
    def fit_primal(self, params: PyTree, support: Examples) -> tuple[PyTree, Info]:
        prior = self.prior_scores(params, support, support.x)
        strength = self.strength.value(params["strength"])
        head = self.kernel, params["kernel"], self.loss or "", self.landmarks
        return scaling.fit(*head, support, prior, strength)

    def fit(self, params: PyTree, support: Examples) -> tuple[Adapted | scaling.Fitted, Info]:
        if self.in_primal(support.x):
            fitted, info = self.fit_primal(params, support)
            return fitted._replace(support=support), info
        dual, info = self.solve(params, support, *self.terms(params, support, support.x))
        return Adapted(support, dual), info

    def predict(self, params: PyTree, state: PyTree, adapted: PyTree, x: Array) -> Prediction:
        z = self.embed(params, state, x)
        if self.transductive:
            support = adapted.support
            centre = _centre(
                Episode(support, Examples(z, support.y[jnp.zeros(len(z), int)])).joined()
            )
            z, (adapted, _) = z - centre, self.fit(params, support._replace(x=support.x - centre))
        return self.answer(params, adapted, z)

    def answer(self, params: PyTree, adapted: PyTree, z: Float[Array, "m d"]) -> Prediction:
        prior, support = self.prior_scores(params, adapted.support, z), adapted.support
        if isinstance(adapted, scaling.Fitted):
            cross, weights = adapted.features(self.kernel, params["kernel"], z), adapted.weights
            variance = partial(adapted.variance, cross)
        else:
            cross, weights = self.kernel.gram(params["kernel"], z, support.x), adapted.dual
            variance = partial(self.variance, params, support, cross)
        scores = self.scores(params, weights, prior, cross)
        if self.loss != "square" or self.metric != "mse":
            return Prediction(scores)
        found = variance(self.kernel.diag(params["kernel"], z))
        return Prediction(scores, jnp.broadcast_to(found[:, None], scores.shape))

    def variance(
        self, params: PyTree, support: Examples, cross: Array, whole: Float[Array, " m"]
    ) -> Float[Array, " m"]:
        """A new target's, under the Gaussian process with this kernel and the strength as noise."""
        gram = self.kernel.gram(params["kernel"], support.x, support.x)
        solved, _ = self.solve(params, support._replace(y=cross.T), None, gram)
        unexplained = whole - jnp.sum(cross.T * solved, axis=0)
        return jnp.maximum(unexplained, 0) + self.regularized(params, support, gram)[1]

    def objective(
        self, params: PyTree, state: PyTree, episode: Episode, key: PRNGKeyArray
    ) -> tuple[Array, tuple[PyTree, Info]]:
        episode = episode.cleaned()
        rows, shots = episode.joined(), len(episode.support.y)
        # Support and query share one pass of the encoder, the prior and the kernel.
        z, state = self.embed_to_train(params, state, rows, key)
        support = episode.support._replace(x=z[:shots])
        if self.in_primal(support.x):
            fitted, info = self.fit(params, support.cleaned())
            scores = self.answer(params, fitted, z[shots:]).scores
        else:
            prior, gram = self.terms(params, support, z)
            dual, info = self.solve(params, support, prior[:shots], gram[:shots])
            scores = self.scores(params, dual, prior[shots:], gram[shots:])
        return episode.query.mean(query_loss(self.metric)(scores, episode.query.y)), (state, info)

    def evidence(
        self, params: PyTree, state: PyTree, episode: Episode, key: PRNGKeyArray
    ) -> tuple[Array, tuple[PyTree, Info]]:
        """Minus the log marginal likelihood, for each target."""
        rows = episode.cleaned().joined()
        scaling.check_dual(len(rows.y))
        z, state = self.embed_to_train(params, state, rows, key)
        rows = rows._replace(x=z)
        prior, gram = self.terms(params, rows, z)
        gram, noise = self.regularized(params, rows, gram)
        real = (rows.weights() != 0)[:, None]
        # A padding row becomes a standard normal at 0, whose energy is 0.
        noise = jnp.where(real.T, linalg.divide(noise, rows.weights()[None]), 1)
        covariance = linalg.add_diagonal(jnp.where(real & real.T, gram, 0), noise)
        energy = linalg.gaussian_energy(covariance, jnp.where(real, rows.y - prior, 0).T)
        return energy / (real.sum() * rows.y.shape[1]) + jnp.log(2 * jnp.pi) / 2, (state, Info())

    def terms(
        self, params: PyTree, support: Examples, z: Float[Array, "m d"]
    ) -> tuple[Float[Array, "m c"], Float[Array, "m n"]]:
        """The prior's scores at `z`, and the kernel between `z` and the support."""
        prior = self.prior_scores(params, support, z)
        return prior, self.kernel.gram(params["kernel"], z, support.x)

    def prior_scores(self, params: PyTree, support: Examples, z: Array) -> Float[Array, "m c"]:
        gram = partial(self.kernel.gram, params["kernel"])
        return self.prior.scores(params["prior"], z, support, gram)

    def solve(
        self, params: PyTree, support: Examples, prior: Array | None, gram: Float[Array, "n n"]
    ) -> tuple[Float[Array, "n c"], Info]:
        if self.loss is None:
            return jnp.zeros_like(support.y), Info()
        gram, strength = self.regularized(params, support, gram)
        found = solve_dual(
            gram, support.y, loss=self.loss, strength=strength, prior=prior, weights=support.weight
        )
        return found.value, Info(found.gap, found.steps, found.converged)

    def regularized(self, params: PyTree, rows: Examples, gram: Array) -> tuple[Array, Array]:
        """The Gram with its ridge, and the strength with its floor."""
        gram = linalg.add_diagonal(gram, jnp.asarray(self.ridge)) if self.ridge else gram
        size = jax.lax.stop_gradient(jnp.diagonal(gram)) * rows.weights()
        strength, eps = self.strength.value(params["strength"]), jnp.finfo(gram.dtype).eps
        if self.loss == "square":
            return gram, strength + 4 * eps * size.sum()  # Cholesky fails below about eps * trace.
        # The iterative solvers lose accuracy on conflicting duplicates much sooner.
        return gram, jnp.maximum(strength, 2e4 * eps * size.max())

    def scores(self, params: PyTree, dual: Array, prior: Array, gram: Array) -> Float[Array, "m c"]:
        dual = dual if self.correction == 1 else self.correction * dual
        scores = prior if self.loss is None else prior + linalg.matmul(gram, dual)
        return scores if self.metric == "mse" else self.scale.value(params["scale"]) * scores


def _centre(rows: Examples) -> Float[Array, "1 d"]:
    return jax.vmap(rows.mean, in_axes=1)(rows.x)[None]
