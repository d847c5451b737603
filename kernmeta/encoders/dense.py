"""The multilayer perceptron."""

from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import optax
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from kernmeta import linalg
from kernmeta.encoders.base import Encoder, flat, from_flax
from kernmeta.errors import InputError, at_least, choose

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": nn.relu,
    "silu": nn.silu,
    "gelu": nn.gelu,
    "tanh": nn.tanh,
}


def uniform(key: PRNGKeyArray, inputs: int, outputs: int) -> dict[str, Array]:
    """A layer's weights and biases, uniform within `1 / sqrt(inputs)`, as PyTorch starts them."""
    draws = jax.random.uniform(key, (inputs + 1, outputs), minval=-1) * inputs**-0.5
    # Outputs first: then XLA gives the weights' gradient to its fast product on a CPU.
    return {"weight": draws[1:].T, "bias": draws[:1]}


def precise_affine(layer: dict[str, Array], z: Float[Array, "n d"]) -> Float[Array, "n c"]:
    """Applies a layer from `uniform` at full precision, as a head must."""
    return linalg.inner(z, layer["weight"]) + layer["bias"]


class _MLP(nn.Module):
    widths: tuple[int, ...]
    activation: Callable[[Array], Array]
    activate_output: bool
    dtype: Any

    @nn.compact
    def __call__(self, x: Shaped[Array, "n ..."]) -> Float[Array, "n d"]:
        x = flat(x)
        x = x if self.dtype is None else x.astype(self.dtype)
        for depth, width in enumerate(self.widths, 1):
            name = f"layer{depth}"
            # `param` would trace the initialiser again in every call, just to check a shape.
            layer: dict[str, Array] = self.get_variable("params", name)
            layer = layer or self.param(name, uniform, x.shape[1], width)
            if (features := layer["weight"].shape[1]) != x.shape[1]:
                raise InputError(f"The encoder takes {features} features, but x has {x.shape[1]}.")
            layer = layer if self.dtype is None else optax.tree.cast(layer, self.dtype)
            x = linalg.inner(x, layer["weight"], precision=None) + layer["bias"]
            if depth < len(self.widths) or self.activate_output:
                x = self.activation(x)
        return x


def mlp(
    widths: Sequence[int] = (64, 64, 64),
    activation: str = "silu",
    *,
    activate_output: bool = False,
    dtype: Any = None,
) -> Encoder:
    """Dense layers of the given widths; the last is the embedding. They may compute in `dtype`."""
    at_least(1, widths=min(widths, default=1))
    function = choose("activation", activation, ACTIVATIONS)
    return from_flax(_MLP(tuple(widths), function, activate_output, dtype))
