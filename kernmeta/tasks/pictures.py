"""Episodes of images, which stay bytes until they are drawn."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, PyTree, Shaped, UInt8

from kernmeta.episodes import Episode, Examples, Lookup, Tasks, sampler, split
from kernmeta.errors import InputError, at_least
from kernmeta.tasks.augmentation import Augmentation
from kernmeta.tasks.grouped import classes


def images(
    pixels: UInt8[ArrayLike, "n h w c"],
    labels: Shaped[ArrayLike, " n"],
    *,
    ways: int,
    shots: int,
    queries: int,
    augmentation: Augmentation | None = None,
    smoothing: float = 0.0,
) -> Tasks:
    """Like `classes`, with inputs from 0 to 1. A set too large for the device is streamed.

    With `smoothing`, that share of each query's label is spread over the other classes.
    """
    pixels = _checked(pixels, "n, height, width, channels")
    index, pick = classes(np.arange(len(pixels)), labels, ways=ways, shots=shots, queries=queries)
    pick = _Smoothed(pick, smoothing) if smoothing else pick
    return Tasks((index, pixels), Lookup(pick, scaled, augmentation or None))


def _checked(pixels: ArrayLike, axes: str) -> np.ndarray:
    pixels = pixels if isinstance(pixels, np.ndarray) else np.asarray(pixels)
    if pixels.dtype != np.uint8 or pixels.ndim != len(axes.split(",")):
        raise InputError(f"Images must be uint8[{axes}], not {pixels.dtype}{list(pixels.shape)}.")
    return pixels


def scaled(pixels: UInt8[ArrayLike, "..."]) -> Float[Array, "..."]:
    """Bytes as inputs from 0 to 1."""
    return jnp.asarray(pixels, jnp.float32) / 255


@dataclasses.dataclass(frozen=True)
class _Smoothed:
    pick: Callable[[PyTree, PRNGKeyArray], Episode]
    share: float

    def __call__(self, index: PyTree, key: PRNGKeyArray) -> Episode:
        episode = self.pick(index, key)
        y = episode.query.y
        y = jnp.where(y > 0, 1 - self.share, self.share / (y.shape[1] - 1))
        return episode._replace(query=episode.query._replace(y=y))


def head_poses(
    faces: UInt8[ArrayLike, "subjects 7 19 h w c"],
    *,
    shots: int,
    queries: int,
    one_side: bool = False,
    augmentation: Augmentation | None = None,
) -> Tasks:
    """QMUL's tasks: one subject nods along a random sinusoid, and the target is the pitch.

    Pitches run from -1 to 1. Each frame has a yaw of its own, in random order or, with `one_side`,
    drawn with replacement from the first 10 of the 19.
    """
    at_least(1, shots=shots, queries=queries)
    faces = _checked(faces, "subjects, pitches, yaws, height, width, channels")
    if shots + queries > faces.shape[2]:
        raise InputError(
            f"A task has {faces.shape[2]} frames, too few for {shots} shots and {queries} queries."
        )
    table = faces.reshape(-1, *faces.shape[3:])
    pick = sampler(_sample_poses, shots=shots, queries=queries, one_side=one_side)
    index = np.arange(len(table)).reshape(faces.shape[:3])
    return Tasks((index, table), Lookup(pick, scaled, augmentation or None))


def _sample_poses(
    index: Array, key: PRNGKeyArray, *, shots: int, queries: int, one_side: bool
) -> Episode:
    (subjects, pitches, yaws), frames = index.shape, shots + queries
    draws, level = jax.random.uniform(key, (3 + yaws,)), pitches // 2
    amplitude, phase = level * (2 * draws[1] - 1), 10 * draws[2] - 5
    pitch = jnp.round(amplitude * jnp.sin(phase + jnp.arange(frames))).astype(int)
    yaw = (draws[3:] * (yaws // 2 + 1)).astype(int) if one_side else jnp.argsort(draws[3:])
    rows = jnp.asarray(index)[(draws[0] * subjects).astype(int), level + pitch, yaw[:frames]]
    return split(Examples(rows, pitch[:, None] / level), shots)
