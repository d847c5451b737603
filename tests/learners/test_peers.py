"""Against GPyTorch and qpth, where they are installed. `test_kernel.py` needs neither."""

import jax
import numpy as np
import pytest

from kernmeta import encoders, methods
from tests.helpers import KEY, assert_close, episode
from tests.learners.test_kernel import loss_and_gradient, predict

pytestmark = pytest.mark.filterwarnings("ignore")  # The peers' own.


@pytest.mark.parametrize("spectral", [False, True])
def test_dkt_equals_gpytorch(spectral):
    gpytorch, torch = pytest.importorskip("gpytorch"), pytest.importorskip("torch")
    learner = (methods.dkt_spectral if spectral else methods.dkt_rbf)(encoders.identity())
    example, kernel = episode(), gpytorch.kernels.RBFKernel()
    kernel.lengthscale = 1.0
    if spectral:
        # The two spectral kernels are the same function in one dimension.
        example = jax.tree.map(lambda a: a[:, :1], example)
        start = jax.tree.map(
            lambda a: torch.tensor(np.array(a)), learner.init(KEY, example)[0]["kernel"]
        )
        kernel = gpytorch.kernels.SpectralMixtureKernel(4)
        kernel.mixture_weights = torch.full((4,), 0.25)
        kernel.mixture_means = start["frequency"] / (2 * np.pi)
        kernel.mixture_scales = start["log_width"].exp() / (2 * np.pi)

    class Process(gpytorch.models.ExactGP):
        def forward(self, x):
            return gpytorch.distributions.MultivariateNormal(torch.zeros(len(x)), kernel(x))

    def tensors(rows):
        return torch.tensor(np.array(rows.x)), torch.tensor(np.array(rows.y[:, 0]))

    noise = gpytorch.likelihoods.GaussianLikelihood()
    noise.noise = 0.1
    with torch.no_grad():
        x, y = tensors(example.joined())
        whole = Process(x, y, noise)
        evidence = gpytorch.mlls.ExactMarginalLogLikelihood(noise, whole)(whole(x), y)
        posterior = noise(
            Process(*tensors(example.support), noise).eval()(tensors(example.query)[0])
        )
        expected = posterior.mean.numpy()[:, None], posterior.variance.numpy()[:, None]
    assert_close(loss_and_gradient(learner, example)[0], -evidence.item())
    assert_close(tuple(predict(learner, example)), expected)


def test_the_svm_head_equals_qpth():
    torch, _ = pytest.importorskip("torch"), pytest.importorskip("qpth")
    from benchmarks.peers import solvers

    example = episode(True)
    x, y = (torch.tensor(a)[None] for a in example.support[:2])
    dual = solvers.qpth(y, 10.0)(x @ x.mT + torch.eye(6), 0 * y)[0].numpy()
    found = predict(methods.metaoptnet_svm(encoders.identity()), example).scores
    assert_close(found, example.query.x @ example.support.x.T @ dual, 1e-3)
