"""Published methods by name. Each takes an encoder, and `classify` for one-hot targets."""

from collections.abc import Callable
from functools import partial
from typing import Any

from jaxtyping import Array, PyTree

from kernmeta import kernels
from kernmeta.encoders import Encoder, identity
from kernmeta.episodes import Episode
from kernmeta.errors import InputError, choose
from kernmeta.learners import priors
from kernmeta.learners.base import Learner
from kernmeta.learners.gradient import gradient_learner
from kernmeta.learners.kernel import kernel_learner


def _metric(classify: bool) -> str:
    return "accuracy" if classify else "mse"


def _require_classes(name: str, classify: bool) -> None:
    if not classify:
        suitable = ", ".join(other for other in METHODS if other not in CLASSIFIERS)
        raise InputError(f"{name} needs classes, and this is regression. Choose from: {suitable}.")


def metaprox(
    encoder: Encoder,
    *,
    classify: bool = False,
    kernel: str = "",
    prior: str = "",
    loss: str = "",
    strength: float = 1.0,
    learn_strength: bool = True,
    learn_scale: bool = True,
    correction: float = 1.0,
    transductive: bool = False,
) -> Learner:
    """MetaProx (Jiang, Kwok and Zhang 2021): a kernel machine around a learned prior.

    By default, regression has the linear kernel, the linear prior and the square loss;
    classification has the cosine kernel, the prototype prior and the softmax loss.
    """
    return kernel_learner(
        encoder,
        choose("kernel", kernel or ("cosine" if classify else "linear"), kernels.KERNELS)(),
        choose("prior", prior or ("prototypes" if classify else "linear"), priors.PRIORS)(),
        loss or ("softmax" if classify else "square"),
        strength=strength,
        learn_strength=learn_strength,
        metric=_metric(classify),
        scale=10.0,
        learn_scale=learn_scale,
        correction=correction,
        transductive=transductive,
    )


def metaoptnet_rr(
    encoder: Encoder,
    *,
    classify: bool = False,
    kernel: str = "linear",
    strength: float = 1.0,
    learn_strength: bool = True,
) -> Learner:
    """MetaOptNet (Lee et al. 2019) with a ridge head: MetaProx with a zero prior."""
    return metaprox(
        encoder,
        classify=classify,
        kernel=kernel,
        prior="zero",
        loss="square",
        strength=strength,
        learn_strength=learn_strength,
    )


def metaoptnet_svm(
    encoder: Encoder,
    *,
    classify: bool = True,
    kernel: str = "linear",
    strength: float = 10.0,
    learn_strength: bool = False,
) -> Learner:
    """MetaOptNet's SVM head, with `C = 1 / strength` and the identity that it adds to the Gram."""
    _require_classes("metaoptnet_svm", classify)
    return kernel_learner(
        encoder,
        choose("kernel", kernel, kernels.KERNELS)(),
        priors.zero(),
        "hinge",
        strength=strength,
        learn_strength=learn_strength,
        ridge=1.0,
    )


def r2d2(
    encoder: Encoder, *, classify: bool = True, strength: float = 50.0, learn_strength: bool = True
) -> Learner:
    """R2D2 (Bertinetto et al. 2019): ridge regression with an intercept on one-hot labels."""
    _require_classes("r2d2", classify)
    return kernel_learner(
        encoder,
        kernels.linear(learn=False) + kernels.constant(learn=False),
        priors.zero(),
        strength=strength,
        learn_strength=learn_strength,
        metric="accuracy",
        scale=10.0,
    )


def protonet(encoder: Encoder, *, classify: bool = True) -> Learner:
    """Prototypical networks (Snell, Swersky and Zemel 2017): the nearest class mean."""
    _require_classes("protonet", classify)
    prior = priors.prototypes(euclidean=True)
    return kernel_learner(encoder, None, prior, metric="accuracy", learn_scale=False)


def common_mean(
    encoder: Encoder | None = None,
    *,
    classify: bool = False,
    strength: float = 1.0,
    learn_strength: bool = True,
) -> Learner:
    """Ridge around a learned linear model of the raw inputs (Denevi et al. 2018). No encoder."""
    return metaprox(
        identity(),
        classify=classify,
        kernel="linear",
        prior="linear",
        loss="square",
        strength=strength,
        learn_strength=learn_strength,
    )


def _dkt(kernel: kernels.Kernel) -> Callable[..., Learner]:
    def dkt(
        encoder: Encoder,
        *,
        classify: bool = False,
        strength: float = 0.1,
        learn_strength: bool = True,
    ) -> Learner:
        """Deep kernel transfer (Patacchiola et al. 2020). The strength is the noise's variance."""
        return kernel_learner(
            encoder,
            kernel,
            priors.constant(shared=classify),
            strength=strength,
            learn_strength=learn_strength,
            metric=_metric(classify),
            scale=10.0,
            likelihood=True,
        )

    return dkt


dkt_rbf = _dkt(kernels.rbf())
dkt_spectral = _dkt(kernels.spectral_mixture())


def _descent(
    encoder: Encoder,
    *,
    classify: bool = False,
    inner_steps: int = 5,
    inner_rate: float = 0.01,
    test_steps: int = 0,
    cap_rate: bool = False,
    **rest: Any,
) -> Learner:
    """`gradient_learner`, under the names of its flags."""
    options: dict[str, Any] = {"steps": inner_steps, "rate": inner_rate, "test_steps": test_steps}
    return gradient_learner(encoder, metric=_metric(classify), cap_rate=cap_rate, **options, **rest)


# Finn, Abbeel and Levine 2017.
maml = partial(_descent, meta_gradient="unrolled")
fomaml = partial(_descent, meta_gradient="first_order")
# Raghu et al. 2020.
anil = partial(_descent, meta_gradient="unrolled", head_only=True)
# Nichol, Achiam and Schulman 2018.
reptile = partial(_descent, meta_gradient="displacement", inner_steps=10)
# Rajeswaran et al. 2019. Its meta-gradient rewards curvature, until no fixed step is stable.
imaml = partial(
    _descent, meta_gradient="implicit", inner_steps=10, strength=1.0, cg_steps=5, cap_rate=True
)
# Zhou et al. 2019.
minibatch_prox = partial(_descent, meta_gradient="displacement", inner_steps=10, strength=1.0)
feature_transfer = partial(_descent, meta_gradient="pooled", head_only=True, inner_steps=100)


def pretraining(encoder: Encoder) -> Learner:
    """A plain classifier of all training classes. On a task, it takes the nearest class mean."""
    pooled = feature_transfer(encoder, classify=True)
    nearest = kernel_learner(encoder, None, priors.prototypes(), metric="accuracy")

    def init(key: Array, episode: Episode) -> tuple[PyTree, PyTree]:
        params, state = pooled.init(key, episode)
        return nearest.init(key, episode)[0] | params, state

    return nearest._replace(init=init, objective=pooled.objective)


METHODS: dict[str, Callable[..., Learner]] = {
    "metaprox": metaprox,
    "metaoptnet_rr": metaoptnet_rr,
    "metaoptnet_svm": metaoptnet_svm,
    "r2d2": r2d2,
    "protonet": protonet,
    "common_mean": common_mean,
    "dkt_rbf": dkt_rbf,
    "dkt_spectral": dkt_spectral,
    "maml": maml,
    "fomaml": fomaml,
    "anil": anil,
    "reptile": reptile,
    "imaml": imaml,
    "minibatch_prox": minibatch_prox,
    "feature_transfer": feature_transfer,
}
CLASSIFIERS = ("metaoptnet_svm", "r2d2", "protonet")
