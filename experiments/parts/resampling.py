"""The protocol of super-resolution papers: luminance, Matlab's bicubic, and PSNR."""

from pathlib import Path

import numpy as np
from jaxtyping import Float
from PIL import Image
from scipy import sparse

from kernmeta.datasets import pictures

Plane = Float[np.ndarray, "h w"]


def luminance(path: Path) -> Plane:
    """From 16 to 235. A file without colour is used as it is."""
    rgb = np.asarray(pictures.whole(path, 3))
    with Image.open(path) as file:
        if file.mode in ("L", "P") and (rgb == rgb[..., :1]).all():
            return rgb[..., 0].astype(float)
    return np.round(16 + rgb @ np.array([65.481, 128.553, 24.966]) / 255)


def _weights(before: int, after: int) -> sparse.csr_array:
    """Keys's kernel with a = -0.5, widened when shrinking, and mirrored at the borders."""
    width = max(before / after, 1)
    centres = (np.arange(after)[:, None] + 0.5) * before / after - 0.5
    taps = np.floor(centres - 2 * width).astype(int) + np.arange(int(4 * width) + 2)
    d = np.abs(centres - taps) / width
    weights = np.where(
        d <= 1, (1.5 * d - 2.5) * d**2 + 1, (((2.5 - 0.5 * d) * d - 4) * d + 2) * (d < 2)
    )
    weights, taps = weights / weights.sum(axis=1, keepdims=True), taps % (2 * before)
    places = np.indices(taps.shape)[0].ravel(), np.minimum(taps, 2 * before - 1 - taps).ravel()
    return sparse.csr_array((weights.ravel(), places), (after, before))


def bicubic(image: Plane, factor: float) -> Plane:
    down, across = (_weights(side, round(side * factor)) for side in image.shape)
    return down @ image @ across.T


def pair(image: Plane, scale: int) -> tuple[Plane, Plane]:
    """The image shrunk, and itself cropped to a multiple of the scale."""
    image = image[: len(image) // scale * scale, : image.shape[1] // scale * scale]
    return bicubic(image, 1 / scale), image


def psnr(found: Plane, truth: Plane, scale: int) -> float:
    """In decibels, after rounding, and without a border of `scale` pixels."""
    error = (np.clip(np.round(found), 0, 255) - truth)[scale:-scale, scale:-scale]
    return float(10 * np.log10(255**2 / max(np.mean(error**2), 1e-12)))
