"""The inner problem in PyTorch. Each solver maps batches of Grams and priors to duals."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

Solver = Callable[[Tensor, Tensor], Tensor]


def linalg_solve(targets: Tensor, strength: float) -> Solver:
    """The square loss, by `torch.linalg.solve`."""
    ridge = strength * torch.eye(targets.shape[1], device=targets.device)
    return lambda gram, prior: torch.linalg.solve(gram + ridge, targets - prior)


def _kronecker(gram: Tensor, ways: int) -> Tensor:
    batch, n, _ = gram.shape
    eye = torch.eye(ways, dtype=gram.dtype, device=gram.device)
    return (gram[:, :, None, :, None] * eye[:, None, :]).reshape(batch, n * ways, n * ways)


def qpth(targets: Tensor, strength: float) -> Solver:
    """The hinge loss as one quadratic program, in float32 with 15 iterations, as in MetaOptNet."""
    from qpth.qp import QPFunction

    batch, n, ways = targets.shape
    eye = torch.eye(n * ways, device=targets.device)
    sums = torch.eye(n, device=targets.device).repeat_interleave(ways, dim=1)
    bound, zero = targets.flatten(1) / strength, targets.new_zeros(batch, n)
    program = QPFunction(verbose=-1, maxIter=15, check_Q_spd=False)

    def solve(gram: Tensor, prior: Tensor) -> Tensor:
        linear = (prior - targets).flatten(1)
        return program(_kronecker(gram, ways), linear, eye, bound, sums, zero).view_as(targets)

    return solve


def newton(targets: Tensor, strength: float) -> Solver:
    """The softmax loss by dense Newton steps, with an implicit gradient from the last factor."""
    ways = targets.shape[2]

    def residual(dual: Tensor, gram: Tensor, prior: Tensor) -> Tensor:
        return strength * dual - targets + (prior + gram @ dual).softmax(-1)

    def factor(dual: Tensor, gram: Tensor, prior: Tensor) -> Any:
        p = (prior + gram @ dual).softmax(-1)
        hessian = torch.diag_embed(p) - p[..., None] * p[..., None, :]
        jacobian = (hessian[:, :, :, None, :] * gram[:, :, None, :, None]).flatten(3).flatten(1, 2)
        jacobian.diagonal(dim1=1, dim2=2).add_(strength)
        return torch.linalg.lu_factor(jacobian)

    def step(lu: Any, dual: Tensor, gram: Tensor, prior: Tensor) -> Tensor:
        right = residual(dual, gram, prior).flatten(1)[..., None]
        return torch.linalg.lu_solve(*lu, right).view_as(dual)

    def solve(gram: Tensor, prior: Tensor) -> Tensor:
        with torch.no_grad():
            ridge = ways * strength * torch.eye(gram.shape[1], device=gram.device)
            goal = ways * targets - prior
            dual = torch.linalg.solve(gram + ridge, goal - goal.mean(-1, keepdim=True))
            for _ in range(50):
                lu = factor(dual, gram, prior)
                change = step(lu, dual, gram, prior)
                dual = dual - change
                # Convergence is quadratic, and one more step follows.
                if (gram @ change).abs().max() < 1e-2:
                    break
        return dual - step(lu, dual, gram, prior)

    return solve


def cvxpylayers(targets: Tensor, strength: float) -> Solver:
    """The softmax loss as a cone program, the way that MetaProx's authors solve it."""
    import cvxpy as cp
    from cvxpylayers.torch import CvxpyLayer

    _, n, ways = targets.shape
    labels = targets[0].cpu().numpy()
    dual, root, offset = cp.Variable((n, ways)), cp.Parameter((n, n)), cp.Parameter((n, ways))
    objective = (
        cp.sum_squares(root @ dual) / 2
        + cp.sum(cp.multiply(offset, dual))
        - cp.sum(cp.entr(labels - strength * dual)) / strength
    )
    problem = cp.Problem(cp.Minimize(objective), [cp.sum(dual, axis=1) == 0])
    layer = CvxpyLayer(problem, parameters=[root, offset], variables=[dual])
    return lambda gram, prior: layer(torch.linalg.cholesky(gram).mT, prior)[0].to(gram.dtype)


def both_passes(
    build: Callable[[Tensor, float], Solver], arrays: list[np.ndarray], strength: float, device: str
) -> Callable[[], Any]:
    """A solver's forward and backward passes, as a call to be timed."""
    gram, prior, targets, cotangent = (torch.tensor(a, device=device) for a in arrays)
    solve = build(targets, strength)
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    inputs = gram.clone().requires_grad_(), prior.clone().requires_grad_()

    def both() -> tuple[Tensor, ...]:
        dual = solve(*inputs)
        grads = torch.autograd.grad(dual, inputs, cotangent)
        wait()
        return dual.detach(), *grads

    return both
