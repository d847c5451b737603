"""Random changes to images, made on the device inside the compiled step."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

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
        places = [jnp.arange(side) for side in size]
        if self.warp:
            matrix = jnp.eye(2) + self.warp * signed[2:6].reshape(2, 2)
            x = _warped(x, places[0], places[1], matrix, signed[:2] * play / 2)
        elif play.any():
            starts = (draws[:2] * (play + 1)).astype(int) - self.shift
            x, places[1] = _rows(x, starts[0] + places[0]), starts[1] + places[1]
        if self.flip:
            places[1] = jnp.where(signed[6] < 0, places[1][::-1], places[1])
        if self.jitter:
            return _recoloured(x, places[1], *(1 + self.jitter * signed[7:]))
        moved = self.flip or (play.any() and not self.warp)
        return _columns(x, places[1], jnp.eye(x.shape[2])).reshape(*size, -1) if moved else x


def _rows(x: Image, places: Int[Array, " m"]) -> Image:
    """Rows of `x`, black if outside it. Padding `x` first is ten times slower."""
    inside = ((places >= 0) & (places < len(x)))[:, None]
    rows = jnp.where(inside, jnp.take(x.reshape(len(x), -1), places, 0, mode="clip"), 0)
    return rows.reshape(-1, *x.shape[1:])


def _columns(x: Image, places: Int[Array, " m"], colours: Array) -> Float[Array, "h m*c"]:
    """Picks columns and mixes channels in one product. A last axis of 3 would not vectorise."""
    width, channels = x.shape[1:]
    chosen = jnp.arange(width)[:, None] == jnp.repeat(places, channels)[None]
    matrix = jnp.where(chosen[:, None], jnp.tile(colours, (1, len(places)))[None], 0)
    return jnp.matmul(
        x.reshape(len(x), -1), matrix.reshape(width * channels, -1), precision="highest"
    )


def _warped(x: Image, rows: Array, columns: Array, matrix: Array, offset: Array) -> Image:
    """Bilinear interpolation, with one lookup a pixel where `map_coordinates` makes four."""

    def pixel(row: Array, column: Array) -> Float[Array, " c"]:
        down, across = row - (len(rows) - 1) / 2, column - (len(columns) - 1) / 2
        place = matrix[:, 0] * down + matrix[:, 1] * across + offset + (sides - 1) / 2
        corner = jnp.clip(place, 0, sides - 2).astype(int)
        near = lax.dynamic_slice(x, (*corner, 0), (2, 2, x.shape[2]), allow_negative_indices=False)
        shares = [jnp.maximum(1 - abs(place - corner - step), 0) for step in (0, 1)]
        top, bottom = (shares[0][1] * near[i, 0] + shares[1][1] * near[i, 1] for i in (0, 1))
        return shares[0][0] * top + shares[1][0] * bottom

    sides = np.array(x.shape[:2])
    return jax.vmap(jax.vmap(pixel, (None, 0)), (0, None))(rows, columns)


def _recoloured(
    x: Image, places: Int[Array, " m"], brightness: Array, contrast: Array, saturation: Array
) -> Image:
    same = np.eye(channels := x.shape[2], dtype=np.float32)
    luma = _LUMA if channels == 3 else same.mean(axis=1)
    grey = luma[:, None] if channels == 3 else same
    x = _columns(x, places, (1 - saturation) * grey + saturation * same)
    level = x.mean(axis=0) @ np.tile(luma, len(places)) / len(places)
    return jnp.clip(brightness * (level + contrast * (x - level)), 0, 1).reshape(
        len(x), -1, channels
    )
