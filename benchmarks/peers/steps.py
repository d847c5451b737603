"""Meta-steps in PyTorch, each as fast as we could write it, sampling and update included.

A method is a function from the network's weights and a batch of episodes to the mean objective.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, func
from torch.nn import functional

from benchmarks.peers import solvers

Weights = list[Tensor]  # A weight and a bias for each layer, then whatever else is learned.


class Batch(NamedTuple):
    """Support rows, then query rows."""

    x: Tensor
    y: Tensor
    shots: int

    def support(self) -> tuple[Tensor, Tensor]:
        return self.x[:, : self.shots], self.y[:, : self.shots]

    def query(self) -> tuple[Tensor, Tensor]:
        return self.x[:, self.shots :], self.y[:, self.shots :]


Objective = Callable[[Weights, Batch], Tensor]


def sine(batch: int, shots: int, queries: int, device: str) -> Batch:
    draws = torch.rand(batch, 2 + shots + queries, 1, device=device)
    x = 10 * draws[:, 2:] - 5
    return Batch(x, (0.1 + 4.9 * draws[:, :1]) * torch.sin(x + 3.14 * draws[:, 1:2]), shots)


def classes(table: Tensor, batch: int, ways: int, shots: int, queries: int) -> Batch:
    """Episodes from a table of `[classes, examples, features]`."""
    chosen = torch.rand(batch, len(table), device=table.device).topk(ways).indices
    rows = (
        torch.rand(batch, ways, table.shape[1], device=table.device).topk(shots + queries).indices
    )
    y = torch.eye(ways, device=table.device).repeat(batch, shots + queries, 1)
    return Batch(table[chosen[:, None], rows.mT].flatten(1, 2), y, ways * shots)


def _affine(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if weight.ndim == 3:
        return torch.baddbmm(bias, x, weight.mT)
    return functional.linear(x, weight, bias.view(-1))


def _embed(w: Weights, x: Tensor) -> Tensor:
    return _affine(_affine(x, w[0], w[1]).relu(), w[2], w[3])


def _network(w: Weights, x: Tensor) -> Tensor:
    return _affine(_embed(w, x) if len(w) > 2 else x, w[-2], w[-1])


def _loss(scores: Tensor, y: Tensor) -> Tensor:
    if y.shape[-1] == 1:
        return functional.mse_loss(scores, y)
    return functional.cross_entropy(scores.flatten(0, -2), y.flatten(0, -2))


def _ridge(z: Tensor, prior: Tensor, b: Batch, strength: Any, offset: float = 0) -> Tensor:
    gram = z @ z[:, : b.shots].mT
    gram = gram + offset if offset else gram
    eye = torch.eye(b.shots, device=z.device)
    dual = torch.linalg.solve(gram[:, : b.shots] + strength * eye, (b.y - prior)[:, : b.shots])
    return gram[:, b.shots :] @ dual


def metaprox(w: Weights, b: Batch) -> Tensor:
    z = _embed(w, b.x) if len(w) > 2 else b.x
    prior = _affine(z, w[-2], w[-1])
    return _loss(prior[:, b.shots :] + _ridge(z, prior, b, 1), b.query()[1])


def metaoptnet_rr(w: Weights, b: Batch) -> Tensor:
    return _loss(_ridge(_embed(w, b.x), 0, b, 1), b.query()[1])


def r2d2(w: Weights, b: Batch) -> Tensor:
    return _loss(10 * (10 * w[4]).exp() * _ridge(_embed(w, b.x), 0, b, 50, 1), b.query()[1])


def protonet(w: Weights, b: Batch) -> Tensor:
    return nearest_mean(_embed(w, b.x), w[4], b)


def nearest_mean(z: Tensor, weight: Tensor, b: Batch) -> Tensor:
    y = b.support()[1]
    means = y.mT @ z[:, : b.shots] * (y.shape[2] / b.shots)
    scores = 2 * z[:, b.shots :] @ means.mT - means.square().sum(2)[:, None]
    return _loss((10 * weight).exp() * scores, b.query()[1])


def metaoptnet_svm(w: Weights, b: Batch) -> Tensor:
    z, y = _embed(w, b.x), b.support()[1]
    gram = z @ z[:, : b.shots].mT
    ridged = gram[:, : b.shots] + torch.eye(b.shots, device=z.device)
    dual = solvers.qpth(y, 10.0)(ridged, torch.zeros_like(y))
    return _loss((10 * w[4]).exp() * gram[:, b.shots :] @ dual, b.query()[1])


def feature_transfer(w: Weights, b: Batch) -> Tensor:
    return _loss(_network(w, b.x), b.y)


def by_hand(
    meta_gradient: str, steps: int, rate: float, strength: float = 0, head_only: bool = False
) -> Objective:
    """Gradient methods with a task axis on every weight, which beats `torch.func.vmap`."""

    def objective(w: Weights, b: Batch) -> Tensor:
        if head_only:
            b, w = b._replace(x=_embed(w, b.x)), w[-2:]
        (x, y), tasks, unrolled = b.support(), len(b.x), meta_gradient == "unrolled"
        start = [p.expand(tasks, *p.shape) for p in w]
        fixed = [p.detach() for p in start]

        def slope(fast: Weights, differentiable: bool) -> Sequence[Tensor]:
            loss = tasks * _loss(_network(fast, x), y)
            return torch.autograd.grad(loss, fast, create_graph=differentiable)

        fast = start if unrolled else [p.clone().requires_grad_() for p in fixed]
        for _ in range(steps):
            grads = slope(fast, unrolled)
            if unrolled:
                fast = torch._foreach_add(fast, grads, alpha=-rate)
                continue
            with torch.no_grad():
                if strength:
                    torch._foreach_lerp_(fast, fixed, rate * strength)
                torch._foreach_add_(fast, grads, alpha=-rate)
        if meta_gradient == "displacement":
            distance = sum(
                (p - q.detach()).square().sum() for p, q in zip(start, fast, strict=True)
            )
            return distance * (strength or 1) / (2 * tasks)
        loss = _loss(_network(fast, b.query()[0]), b.query()[1])
        if unrolled:
            return loss
        grads = torch.autograd.grad(loss, fast)
        if meta_gradient == "implicit":
            grads = _implicit(slope(fast, True), fast, grads, strength)
        # The value is the loss, and the gradient is `grads`.
        pairs = zip(w, grads, strict=True)
        return loss.detach() + sum(((p - p.detach()) * g.sum(0)).sum() for p, g in pairs)

    return objective


def _implicit(
    slopes: Sequence[Tensor], fast: Weights, grads: Sequence[Tensor], strength: float
) -> Weights:
    """Five conjugate gradient steps on `(I + Hessian / strength) x = grads`, for each task."""

    def flat(parts: Sequence[Tensor]) -> Tensor:
        return torch.cat([part.flatten(1) for part in parts], dim=1)

    slope, residual = flat(slopes), flat(grads)
    x, direction, square = torch.zeros_like(residual), residual, residual.square().sum(1, True)
    for _ in range(5):
        curved = flat(torch.autograd.grad(slope, fast, direction, retain_graph=True))
        product = direction + curved / strength
        curvature = (direction * product).sum(1, True)
        length = torch.where(curvature > 0, square / curvature, 0)
        x, residual = x + length * direction, (residual - length * product) * (curvature > 0)
        square, before = residual.square().sum(1, True), square
        direction = residual + square / (before + 1e-30) * direction
    parts = x.split([p[0].numel() for p in fast], dim=1)
    return [part.view_as(p) for part, p in zip(parts, fast, strict=True)]


def vmapped_maml(steps: int, rate: float) -> Objective:
    def task(w: Weights, x: Tensor, y: Tensor, query_x: Tensor, query_y: Tensor) -> Tensor:
        for _ in range(steps):
            grads = func.grad(lambda fast: _loss(_network(fast, x), y))(w)
            w = [p - rate * g for p, g in zip(w, grads, strict=True)]
        return _loss(_network(w, query_x), query_y)

    return lambda w, b: func.vmap(functools.partial(task, w))(*b.support(), *b.query()).mean()


def higher_maml(steps: int, rate: float) -> Objective:
    import higher

    @functools.cache
    def model(*shapes: tuple[int, ...]) -> Any:
        first, second, head = (torch.nn.Linear(inputs, outputs) for outputs, inputs in shapes)
        return torch.nn.Sequential(first, torch.nn.ReLU(), second, head)

    def objective(w: Weights, b: Batch) -> Tensor:
        network, total = model(*(tuple(p.shape) for p in w[::2])), 0
        descent = torch.optim.SGD(network.parameters(), lr=rate)
        for x, y, query_x, query_y in zip(*b.support(), *b.query(), strict=True):
            with higher.innerloop_ctx(network, descent, copy_initial_weights=False) as (
                fast,
                inner,
            ):
                fast.update_params(list(w))
                for _ in range(steps):
                    inner.step(_loss(fast(x), y))
                total = total + _loss(fast(query_x), query_y)
        return total / len(b.x)

    return objective


def gpytorch_dkt(spectral: bool, features: int = 40) -> Objective:
    """DKT, with GPyTorch's own parameters. Those of the RBF kernel start where ours do."""
    import gpytorch
    from gpytorch import kernels

    kernel = (
        kernels.SpectralMixtureKernel(4, features)
        if spectral
        else kernels.ScaleKernel(kernels.RBFKernel())
    )
    mean, likelihood = gpytorch.means.ConstantMean(), gpytorch.likelihoods.GaussianLikelihood()
    likelihood.noise = 0.1
    if spectral:
        kernel.mixture_weights = torch.full((4,), 0.25)
        kernel.mixture_means = kernel.mixture_scales = torch.full((4, 1, features), 0.02)
    else:
        kernel.outputscale = kernel.base_kernel.lengthscale = 1.0
    modules = torch.nn.ModuleList([kernel, mean, likelihood])

    def objective(w: Weights, b: Batch) -> Tensor:
        z = _embed(w, b.x)
        if z.is_cuda:
            modules.to(z.device)
        marginal = likelihood(gpytorch.distributions.MultivariateNormal(mean(z), kernel(z)))
        return -marginal.log_prob(b.y[..., 0]).mean() / z.shape[1]

    objective.parameters = list(modules.parameters())  # type: ignore[attr-defined]
    return objective


def dkt_rbf(w: Weights, b: Batch) -> Tensor:
    """DKT without GPyTorch. `w[4:]` are the log length, scale and noise, and the mean."""
    z = _embed(w, b.x) / w[4].exp()
    gram = torch.exp(w[5] - (z[:, :, None] - z[:, None]).square().sum(-1) / 2)
    factor = torch.linalg.cholesky(gram + 0.1 * w[6].exp() * torch.eye(z.shape[1], device=z.device))
    white = torch.linalg.solve_triangular(factor, b.y - w[7], upper=False)
    return (
        white.square().mean() / 2
        + factor.diagonal(dim1=1, dim2=2).log().mean()
        + np.log(2 * np.pi) / 2
    )


def trainer(
    objective: Objective, w: Weights, sample: Callable[[], Batch], steps: int
) -> Callable[[], float]:
    """A call that runs `steps` meta-steps. The rate is tiny, so that all calls do equal work."""
    optimizer = torch.optim.Adam(w, lr=1e-6, fused=True)

    def run() -> float:
        for _ in range(steps):
            optimizer.zero_grad()
            loss = objective(w, sample())
            loss.backward()
            optimizer.step()
        return loss.item()

    return run
