"""The transformer layer that DINOv2 and BERT share, for inference."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from kernmeta import cpu

Layer = Mapping[str, Array]
Tokens = Float[Array, "batch length width"]


class Shape(NamedTuple):
    """What a layer's weights do not say. DINOv2 normalises first, and BERT last."""

    heads: int
    epsilon: float
    norm_first: bool


def normalized(x: Array, weight: Array, bias: Array, epsilon: float) -> Array:
    """Layer normalisation."""
    x -= x.mean(axis=-1, keepdims=True)
    x *= jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + epsilon)
    return x * jnp.broadcast_to(weight, x.shape) + jnp.broadcast_to(bias, x.shape)


def dense(x: Array, weight: Float[Array, "inputs outputs"], bias: Array) -> Array:
    """An affine map of the last axis."""
    y = x.reshape(-1, len(weight)) @ weight + bias[None]
    return y.reshape(*x.shape[:-1], -1)


def layer(
    weights: Layer,
    x: Tokens,
    segments: Int[Array, "batch length"] | None,
    shape: Shape,
    keep: int | None = None,
) -> Tokens:
    """One layer. Tokens attend within their segment, and only the first `keep` come out."""

    def affine(name: str, x: Array) -> Array:
        return dense(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name: str, x: Array) -> Array:
        return normalized(x, weights[f"{name}.weight"], weights[f"{name}.bias"], shape.epsilon)

    def heads(name: str, x: Array) -> Float[Array, "batch heads length size"]:
        return affine(name, x).reshape(*x.shape[:2], shape.heads, -1).swapaxes(1, 2)

    def attend(x: Tokens) -> Tokens:
        query, key, value = heads("query", x[:, :keep]), heads("key", x), heads("value", x)
        logits = (query * query.shape[-1] ** -0.5) @ key.swapaxes(2, 3)
        if segments is not None:
            same = segments[:, None, :keep, None] == segments[:, None, None]
            logits = jnp.where(same, logits, -1e30)
        # Dividing after the product touches far fewer numbers than a softmax before it.
        odds = jnp.exp(logits - logits.max(axis=-1, keepdims=True))
        mixed = (odds @ value) / odds.sum(axis=-1, keepdims=True)
        return affine("mix", mixed.swapaxes(1, 2).reshape(x[:, :keep].shape))

    def feed(x: Tokens) -> Tokens:
        hidden = affine("up", x)
        return affine("down", hidden * (0.5 + 0.5 * jax.lax.erf(hidden * 0.5**0.5)))

    if shape.norm_first:
        x = x[:, :keep] + attend(norm("norm1", x))
        return x + feed(norm("norm2", x))
    x = norm("norm1", x[:, :keep] + attend(x))
    return norm("norm2", x + feed(x))


compiled_layer = jax.jit(layer, static_argnames="shape", compiler_options=cpu.WIDE)


def layers(
    arrays: Mapping[str, np.ndarray], count: int, names: Mapping[str, str]
) -> list[dict[str, np.ndarray]]:
    """Each layer's weights from a Hugging Face file. `names` maps our parts to the file's."""
    return [
        {
            f"{ours}.{kind}": arrays[f"encoder.layer.{index}.{theirs}.{kind}"].T
            for ours, theirs in names.items()
            for kind in ("weight", "bias")
        }
        for index in range(count)
    ]
