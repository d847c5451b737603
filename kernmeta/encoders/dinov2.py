"""DINOv2 (Oquab et al. 2023): a photo becomes its class token."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree, UInt8

from kernmeta import cpu
from kernmeta.encoders import transformer

_NAMES = {name: f"attention.attention.{name}" for name in ("query", "key", "value")}
_NAMES |= {"mix": "attention.output.dense", "up": "mlp.fc1", "down": "mlp.fc2"}
_NAMES |= {"norm1": "norm1", "norm2": "norm2"}


class Photos:
    """Embeds picture files."""

    FILES = ("preprocessor_config.json",)

    def __init__(self, config: Mapping[str, Any], arrays: Mapping[str, np.ndarray]):
        from kernmeta.datasets import pictures  # Here, to keep `import kernmeta` quick.

        size, patch = config["crop_size"]["height"], config["patch_size"]
        self.format = pictures.Format(size, crop=size / config["size"]["shortest_edge"])
        self._decode = partial(pictures.decode, form=self.format)
        self._shape = transformer.Shape(
            config["num_attention_heads"], config["layer_norm_eps"], norm_first=True
        )
        layers = transformer.layers(arrays, config["num_hidden_layers"], _NAMES)
        for index, layer in enumerate(layers):
            for number, name in enumerate(("mix", "down"), 1):
                scale = arrays[f"encoder.layer.{index}.layer_scale{number}.lambda1"]
                for part in (f"{name}.weight", f"{name}.bias"):
                    layer[part] = layer[part] * scale
        stored = arrays["embeddings.position_embeddings"][0]
        side = round((len(stored) - 1) ** 0.5)
        resize = _bicubic(side, size // patch)
        grid = stored[1:].reshape(side, side, -1)
        grid = np.einsum("ai,bj,ijw->abw", resize, resize, grid, optimize=True)
        projection = "embeddings.patch_embeddings.projection"
        stem = {
            "mean": np.float32(config["image_mean"]),
            "std": np.float32(config["image_std"]),
            "weight": arrays[f"{projection}.weight"].transpose(2, 3, 1, 0),
            "bias": arrays[f"{projection}.bias"],
            "positions": grid.reshape(1, -1, stored.shape[1]),
            "token": arrays["embeddings.cls_token"] + stored[0],
        }
        last = arrays["layernorm.weight"], arrays["layernorm.bias"]
        self._stem, self._layers, self._last = jax.device_put((stem, layers, last))

    def __call__(self, files: Sequence[str | Path]) -> Float[np.ndarray, "n d"]:
        return self._batched(lambda part: self._decode(list(map(Path, part))), files)

    def of_pixels(self, pixels: UInt8[np.ndarray, "n size size 3"]) -> Float[np.ndarray, "n d"]:
        """Embeds pictures that are already decoded to `self.format`."""
        return self._batched(np.asarray, pixels)

    def _batched(self, decode: Any, items: Any) -> Float[np.ndarray, "n d"]:
        # On a CPU, one picture's activations fit the cache, and two pictures' do not.
        size = 1 if jax.default_backend() == "cpu" else 32

        def embed(start: int) -> np.ndarray:
            pixels = decode(items[start : start + size])
            x = _tokens(self._stem, np.resize(pixels, (size, *pixels.shape[1:])))
            for weights in self._layers[:-1]:
                x = transformer.compiled_layer(weights, x, None, self._shape)
            return np.asarray(_finish(self._layers[-1], self._last, x, self._shape))[: len(pixels)]

        return np.concatenate(list(cpu.in_parallel(embed, range(0, len(items), size))))


@jax.jit
def _tokens(stem: PyTree, pixels: UInt8[Array, "n size size 3"]) -> transformer.Tokens:
    patch, width = len(stem["weight"]), len(stem["bias"])
    count, side = len(pixels), pixels.shape[1] // patch
    x = (pixels / 255 - stem["mean"][None, None, None]) / stem["std"][None, None, None]
    x = x[:, : side * patch, : side * patch].reshape(count, side, patch, side, patch, 3)
    x = x.swapaxes(2, 3).reshape(count, side * side, -1)
    x = transformer.dense(x, stem["weight"].reshape(-1, width), stem["bias"]) + stem["positions"]
    return jnp.concatenate([jnp.broadcast_to(stem["token"], (count, 1, width)), x], axis=1)


@partial(jax.jit, static_argnames="shape")
def _finish(
    weights: transformer.Layer, last: PyTree, x: transformer.Tokens, shape: transformer.Shape
) -> Float[Array, "n d"]:
    token = transformer.layer(weights, x, None, shape, keep=1)[:, 0]
    return transformer.normalized(token, last[0], last[1], shape.epsilon)


def _bicubic(source: int, target: int) -> Float[np.ndarray, "target source"]:
    """PyTorch's bicubic resizing, as a matrix. `jax.image.resize` has another cubic."""
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    d, a = np.abs(taps - centres[:, None]), -0.75
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    reads = np.clip(taps, 0, source - 1)[..., None] == np.arange(source)
    return np.einsum("tk,tks->ts", weights, reads).astype(np.float32)
