"""The interface that every method has."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree

from kernmeta import losses
from kernmeta.episodes import Episode, Examples
from kernmeta.errors import InputError, choose


class Info(NamedTuple):
    """How an adaptation went. The defaults suit a method with nothing to solve.

    `approximation` is the share of the support Gram's trace that Nystrom's features leave out.
    """

    gap: Float[ArrayLike, ""] = 0.0
    steps: Int[ArrayLike, ""] = 0
    converged: Bool[ArrayLike, ""] = True
    approximation: Float[ArrayLike, ""] = 0.0


class Prediction(NamedTuple):
    """Values or logits and, where the method has one, the variance of a new target."""

    scores: Float[Array, "n c"]
    variance: Float[Array, "n c"] | None = None


class Learner(NamedTuple):
    """A meta-learning method, as pure functions of one task.

    Attributes:
        init: `init(key, episode)` returns `(params, state)`. The state holds running statistics.
        adapt: `adapt(params, state, support, key)` returns `(adapted, info)`. The methods here
            adapt without chance, so their key may be None.
        predict: `predict(params, state, adapted, x)` returns a `Prediction`.
        objective: `objective(params, state, episode, key)` returns `(loss, (state, info))`.
            Meta-training minimises its mean over tasks.
        metric: What validation and evaluation report: "mse" or "accuracy".
        remedy: What to try if adaptation fails, for error messages.
    """

    init: Callable[[PRNGKeyArray, Episode], tuple[PyTree, PyTree]]
    adapt: Callable[[PyTree, PyTree, Examples, PRNGKeyArray | None], tuple[PyTree, Info]]
    predict: Callable[[PyTree, PyTree, PyTree, Array], Prediction]
    objective: Callable[[PyTree, PyTree, Episode, PRNGKeyArray], tuple[Array, tuple[PyTree, Info]]]
    metric: str = "mse"
    remedy: str = "Check the data for NaN or huge values, or lower learning_rate."


class Model(Protocol):
    """Anything that holds a learner's variables, such as what `train` returns."""

    @property
    def params(self) -> PyTree: ...

    @property
    def state(self) -> PyTree: ...


class Stages(NamedTuple):
    """A learner as `embed(params, state, x)`, then a `head` that takes embeddings as its inputs."""

    embed: Callable[[PyTree, PyTree, Array], Float[Array, "n d"]]
    head: Learner


def stages(learner: Learner) -> Stages | None:
    """The two stages, if adaptation leaves the encoder as it is.

    They are read off the model that `adapt` and `predict` belong to, so replacing either is safe.
    """
    model, other = (getattr(f, "__self__", None) for f in (learner.adapt, learner.predict))
    found = getattr(model, "stages", None) if model is other else None
    return found and found._replace(head=found.head._replace(metric=learner.metric))


def query_loss(metric: str) -> losses.Loss:
    """The differentiable loss that stands for a metric."""
    return choose("metric", metric, {"mse": losses.squared_error, "accuracy": losses.softmax})


def outputs(episode: Episode, metric: str) -> int:
    """The number of scores a row, once the targets are known to suit the metric."""
    count = episode.support.y.shape[1]
    if metric == "accuracy" and count < 2:
        raise InputError(
            f"A classifier needs one-hot labels [n, ways], but y has shape "
            f"{episode.support.y.shape}. Use jax.nn.one_hot, or tasks.classes."
        )
    return count
