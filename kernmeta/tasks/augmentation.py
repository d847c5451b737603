"""Random changes to images, made on the device inside the compiled step."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from kernmeta.errors import InputError, at_least

Image = Float[Array, "h w c"]

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Each image gets its own draw. Values run from 0 to 1, and what comes into view is black.

    Attributes:
        shift: The most pixels that the view may reach past an edge.
        crop: The side of the square that is cut out at random; 0 keeps the image's size.
        flip: Mirror half of the images.
        jitter: The largest relative change in brightness, contrast and saturation.
        warp: The largest change in each entry of a linear map about the image's centre.
    """

    shift: int = 0
    crop: int = 0
    flip: bool = False
    jitter: float = 0.0
    warp: float = 0.0

    def __post_init__(self) -> None:
        at_least(0, **dataclasses.asdict(self))

    def __bool__(self) -> bool:
        return any(dataclasses.astuple(self))

    def __call__(self, x: Float[Array, "n h w c"], key: PRNGKeyArray) -> Float[Array, "n h2 w2 c"]:
        if self.crop > min(x.shape[1:3]):
            raise InputError(f"crop is {self.crop}, but the images have shape {x.shape[1:]}.")
        return jax.vmap(self._one)(x, jax.random.uniform(key, (len(x), 10)))

    def _one(self, x: Image, draws: Float[Array, "10"]) -> Image:
        signed = 2 * draws - 1
        size = (self.crop, self.crop) if self.crop else x.shape[:2]
        play = np.subtract(x.shape[:2], size) + 2 * self.shift
        if self.warp:
            matrix = jnp.eye(2) + self.warp * signed[2:6].reshape(2, 2)
            x = _warped(x, size, matrix, signed[:2] * play / 2)
        elif play.any():
            x = jnp.pad(x, [(self.shift, self.shift)] * 2 + [(0, 0)])
            x = lax.dynamic_slice(
                x, (*(draws[:2] * (play + 1)).astype(int), 0), (*size, x.shape[2])
            )
        if self.flip:
            x = jnp.where(signed[6] < 0, x[:, ::-1], x)
        return _recoloured(x, *(1 + self.jitter * signed[7:])) if self.jitter else x


def _warped(x: Image, size: tuple[int, ...], matrix: Array, offset: Array) -> Image:
    down, across = np.indices(size, np.float32) - (np.reshape(size, (2, 1, 1)) - 1) / 2
    places = [
        matrix[i, 0] * down + matrix[i, 1] * across + offset[i] + (x.shape[i] - 1) / 2
        for i in (0, 1)
    ]
    return jax.vmap(lambda plane: jax.scipy.ndimage.map_coordinates(plane, places, 1), 2, 2)(x)


def _recoloured(x: Image, brightness: Array, contrast: Array, saturation: Array) -> Image:
    grey = sum(x[..., i, None] * _LUMA[i] for i in range(3)) if x.shape[2] == 3 else x
    x, level = grey + saturation * (x - grey), jnp.mean(grey)
    return jnp.clip(brightness * (level + contrast * (x - level)), 0, 1)
