"""Prototypical networks on Conv4 and ResNet-12 in PyTorch, as fast as we could write them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers.steps import Batch, Objective, Weights, nearest_mean

LAYOUTS = {"channels last": torch.channels_last, "default layout": torch.contiguous_format}


def arrays(encoder: Mapping[str, Any]) -> list[np.ndarray]:
    """Our encoder's parameters in PyTorch's shapes: filters, scale and shift, in order of name."""
    layers = [encoder[name] for name in sorted(encoder)]
    return [
        np.array(part, order="C")
        for layer in layers
        for part in (np.transpose(layer["filters"], (3, 2, 0, 1)), layer["scale"], layer["shift"])
    ]


def weights(encoder: Mapping[str, Any], layout: str, device: str) -> Weights:
    """The encoder's, then the head's one."""
    found = [torch.tensor(a, device=device) for a in [*arrays(encoder), np.float32(0)]]
    arranged = (w.to(memory_format=LAYOUTS[layout]) if w.ndim == 4 else w for w in found)
    return [w.requires_grad_() for w in arranged]


def _normalized(x: Tensor, w: Weights, index: int) -> Tensor:
    filters, scale, shift = w[3 * index : 3 * index + 3]
    x = functional.conv2d(x, filters, padding=filters.shape[2] // 2)
    return functional.batch_norm(x, None, None, scale, shift, training=True)


def conv4(w: Weights, x: Tensor) -> Tensor:
    for index in range(4):
        x = functional.max_pool2d(_normalized(x, w, index), 2).relu_()
    return x


def resnet12(w: Weights, x: Tensor) -> Tensor:
    for block in range(4):
        shortcut = _normalized(x, w, 12 + block)
        for index in range(3 * block, 3 * block + 2):
            x = functional.leaky_relu_(_normalized(x, w, index), 0.1)
        x = _normalized(x, w, 3 * block + 2).add_(shortcut)
        x = functional.leaky_relu_(functional.max_pool2d(x, 2), 0.1)
    return x


def protonet(encoder: str, layout: str) -> Objective:
    network = {"conv4": conv4, "resnet12": resnet12}[encoder]

    def objective(w: Weights, b: Batch) -> Tensor:
        x = b.x.flatten(0, 1).permute(0, 3, 1, 2).contiguous(memory_format=LAYOUTS[layout])
        z = network(w, x / 255 if x.dtype == torch.uint8 else x)
        return nearest_mean(z.reshape(*b.x.shape[:2], -1), w[-1], b)

    return objective
