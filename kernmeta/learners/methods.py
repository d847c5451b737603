"""Published methods by name."""

from collections.abc import Callable

from kernmeta.encoders import Encoder
from kernmeta.errors import choose
from kernmeta.kernels import KERNELS
from kernmeta.learners.base import Learner
from kernmeta.learners.kernel import kernel_learner
from kernmeta.learners.priors import PRIORS


def metaprox(
    encoder: Encoder,
    *,
    classify: bool = False,
    kernel: str | None = None,
    prior: str | None = None,
    loss: str | None = None,
    strength: float = 1.0,
    learn_strength: bool = True,
) -> Learner:
    """MetaProx (Jiang, Kwok and Zhang 2021): a kernel machine around a learned prior.

    By default, regression has the linear kernel, the linear prior and the square loss;
    classification has the cosine kernel, the prototype prior and the softmax loss.
    """
    return kernel_learner(
        encoder,
        choose("kernel", kernel or ("cosine" if classify else "linear"), KERNELS)(),
        choose("prior", prior or ("prototypes" if classify else "linear"), PRIORS)(),
        loss or ("softmax" if classify else "square"),
        strength=strength,
        learn_strength=learn_strength,
        metric="accuracy" if classify else "mse",
        scale=10.0,
    )


METHODS: dict[str, Callable[..., Learner]] = {"metaprox": metaprox}
