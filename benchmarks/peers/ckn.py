"""The kernel network's layer and spherical k-means in PyTorch, as fast as we could write them."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers.convnets import LAYOUTS
from kernmeta.encoders import Layer


def project(layers: Sequence[Layer], filters: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    found = []
    for layer, w in zip(layers, filters, strict=True):
        w = w * w.square().sum((1, 2, 3), keepdim=True).rsqrt()
        gram, eye = (
            torch.exp((w.flatten(1) @ w.flatten(1).T - 1) / layer.sigma**2),
            torch.eye(len(w)),
        )
        basis = torch.linalg.solve_triangular(
            torch.linalg.cholesky(gram + 1e-3 * eye), eye, upper=False
        )
        found.append((w, basis[..., None, None]))
    return found


def apply(
    layers: Sequence[Layer], projections: Sequence[tuple[Tensor, Tensor]], x: Tensor
) -> Tensor:
    """For even sides and even pooling, whose Gaussian then has `2 pool` taps."""
    for layer, (w, basis) in zip(layers, projections, strict=True):
        border, alpha = layer.size // 2, layer.sigma**-2
        box = torch.ones(1, 1, layer.size, layer.size)
        energy = functional.conv2d(x.square().sum(1, keepdim=True), box, padding=border)
        inverse = (energy + 1e-8).rsqrt()
        x = functional.conv2d(x, w, padding=border)
        if torch.is_grad_enabled():
            x = torch.exp(x * (alpha * inverse)) * (energy * inverse * np.exp(-alpha))
        else:
            x = x.mul_(alpha * inverse).exp_().mul_(energy * inverse * np.exp(-alpha))
        taps = torch.exp(-(((torch.arange(2 * layer.pool) + 0.5) / layer.pool - 1) ** 2))
        window = (torch.outer(taps, taps) / taps.sum() ** 2).expand(len(w), 1, -1, -1)
        x = functional.conv2d(x, window, stride=layer.pool, padding=layer.pool // 2, groups=len(w))
        x = functional.conv2d(x, basis)
    return x.permute(0, 2, 3, 1).flatten(1)


def _arranged(array: np.ndarray, axes: tuple[int, ...], layout: str) -> Tensor:
    return torch.tensor(np.transpose(array, axes)).contiguous(memory_format=LAYOUTS[layout])


def encoding(layers: Sequence[Layer], filters: Sequence, x: np.ndarray) -> dict[str, Callable]:
    def encode(projections: list, x: Tensor, batch: int) -> Tensor:
        with torch.inference_mode():
            return torch.cat([apply(layers, projections, part) for part in x.split(batch)])

    calls: dict[str, Callable] = {}
    for layout in LAYOUTS:
        projections = project(layers, [_arranged(w, (3, 2, 0, 1), layout) for w in filters])
        for batch in (16, 64):
            calls[f"{layout}, by {batch}"] = partial(
                encode, projections, _arranged(x, (0, 3, 1, 2), layout), batch
            )
    return calls


def stepping(
    layers: Sequence[Layer], filters: Sequence, head: np.ndarray, x: np.ndarray, y: np.ndarray
) -> dict[str, Callable]:
    def step(weights: list[Tensor], optimizer: torch.optim.Adam, x: Tensor) -> float:
        scores = apply(layers, project(layers, weights[:-1]), x) @ weights[-1]
        loss = (1 - torch.from_numpy(y) * scores).relu().square().sum(1).mean() / 2
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    calls: dict[str, Callable] = {}
    for layout in LAYOUTS:
        weights = [*(_arranged(w, (3, 2, 0, 1), layout) for w in filters), torch.tensor(head)]
        optimizer = torch.optim.Adam([w.requires_grad_() for w in weights], 1e-6, fused=True)
        calls[layout] = partial(step, weights, optimizer, _arranged(x, (0, 3, 1, 2), layout))
    return calls


def kmeans(rows: np.ndarray, start: np.ndarray, steps: int) -> Tensor:
    x, centres = torch.from_numpy(rows), torch.from_numpy(start)
    for _ in range(steps):
        owner = torch.cat([(part @ centres.T).max(dim=1).indices for part in x.split(4096)])
        centres = functional.normalize(torch.zeros_like(centres).index_add_(0, owner, x))
    return centres
