"""Finds warped copies of photographs, by a CKN and by SIFT: python -m experiments.retrieval

Each photograph gives several copies, each turned, scaled, sheared, relit and made noisy. Every copy
is a query for the other copies of its photograph. Both descriptors describe SIFT's keypoints, and
are pooled by VLAD. What is learned, and each one's whitening, come from two further copies of each
photograph.
"""

import dataclasses
from typing import Any

import numpy as np
from scipy import ndimage

from experiments.parts import photos
from kernmeta import Evaluation
from kernmeta.cli import summaries
from kernmeta.cli.flags import option
from kernmeta.encoders import Layer, learn_ckn
from kernmeta.encoders.ckn import spherical_kmeans
from kernmeta.errors import require
from kernmeta.linalg import unit_rows
from kernmeta.reports import plots, tables

_PATCH, _REACH = 24, 7.0  # A patch's side in samples, and half of it in a keypoint's scales.


@dataclasses.dataclass(frozen=True)
class Flags(summaries.Flags):
    copies: int = option(6, "Of each photograph.", minimum=2)
    side: int = option(112, "Of a copy, in pixels.", minimum=48)
    filters: int = option(128, "Of the second layer.", minimum=1)
    dimensions: int = option(64, "Of either descriptor, after PCA.", minimum=1, below=129)
    centres: int = option(64, "Of VLAD.", minimum=1)


def warped(image: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
    angle, zoom = rng.uniform(-np.pi, np.pi), min(image.shape) / side * rng.uniform(0.5, 0.9)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = zoom * turn @ (np.eye(2) + rng.uniform(-0.2, 0.2, (2, 2)))
    centre = np.array(image.shape) / 2 + rng.uniform(-0.1, 0.1, 2) * min(image.shape)
    smooth = ndimage.gaussian_filter(image, zoom * rng.uniform(0.3, 0.8))
    copy = ndimage.affine_transform(
        smooth,
        matrix,
        centre - matrix.sum(axis=1) * side / 2,
        (side, side),
        order=1,
        mode="nearest",
    )
    return np.clip(copy ** rng.uniform(0.6, 1.6) + rng.normal(0, 0.01, copy.shape), 0, 1)


def keypoints(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """SIFT's descriptors, and the patches that they describe."""
    sift = require("skimage.feature", "all").SIFT(c_dog=0.005)
    try:
        sift.detect_and_extract(image)
    except RuntimeError:  # Its way of saying that it found none.
        return np.zeros((0, 128)), np.zeros((0, _PATCH, _PATCH), np.float32)
    grid = (np.indices((_PATCH, _PATCH)) - (_PATCH - 1) / 2) * 2 * _REACH / _PATCH
    patches = np.empty((len(sift.sigmas), _PATCH, _PATCH), np.float32)
    levels = np.round(2 * np.log2(sift.sigmas))
    for level in np.unique(levels):
        own = levels == level
        cos, sin = (f(sift.orientations[own]) * sift.sigmas[own] for f in (np.cos, np.sin))
        places = np.einsum("abn,bij->anij", [[cos, -sin], [sin, cos]], grid)
        # SIFT doubles the image, which leaves its positions a quarter of a pixel too far.
        places += sift.positions[own].T[..., None, None] - 0.25
        blurred = ndimage.gaussian_filter(image, 0.4 * 2 ** (level / 2))
        patches[own] = ndimage.map_coordinates(blurred, places, order=1, mode="nearest")
    return sift.descriptors, patches


def rooted(x: np.ndarray) -> np.ndarray:
    """Rows of signed roots, of length 1, in which no large entry rules. RootSIFT is SIFT's."""
    return unit_rows(np.sign(x) * np.sqrt(np.abs(x), dtype=np.float32))


def vlad(flags: Flags, learning: np.ndarray, images: list[np.ndarray], power: float) -> np.ndarray:
    """PCA, whitened by `power`; then each centre's summed residuals, under a signed root."""
    mean = learning.mean(axis=0)
    values, vectors = (a[..., -flags.dimensions :] for a in np.linalg.eigh(np.cov(learning.T)))
    basis = vectors / np.maximum(values, 1e-12) ** power

    def reduced(x: np.ndarray) -> np.ndarray:
        return unit_rows((x - mean) @ basis).astype(np.float32)

    rows = np.random.default_rng(flags.seed).permutation(reduced(learning))
    centres = np.asarray(spherical_kmeans(rows, rows[: flags.centres], 20))
    pooled = np.zeros((len(images), *centres.shape))
    for sums, x in zip(pooled, map(reduced, images), strict=True):
        owner = (x @ centres.T).argmax(axis=1)
        np.add.at(
            sums, owner, x - centres[owner] * np.sum(x * centres[owner], axis=1, keepdims=True)
        )
    return rooted(pooled.reshape(len(images), -1))


def average_precisions(z: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Of each row as a query for the others. Of tied rows, the wrong ones come first."""
    same = owner[:, None] == owner
    order = np.lexsort((same, np.where(np.eye(len(z)), np.inf, -z @ z.T)))[:, :-1]
    hits = np.take_along_axis(same, order, axis=1)
    return (hits * hits.cumsum(axis=1) / np.arange(1, len(z))).sum(axis=1) / hits.sum(axis=1)


def work(flags: Flags) -> summaries.Report:
    rng, images = np.random.default_rng(flags.seed), photos.grey(flags.data_dir)
    found = [
        keypoints(warped(image, flags.side, rng))
        for _ in range(flags.copies + 2)
        for image in images
    ]
    sift, patches = map(list, zip(*found, strict=True))
    spare, owner = 2 * len(images), np.tile(np.arange(len(images)), flags.copies + 2)
    layers = [Layer(12, 1, 3), Layer(flags.filters, 3, 2)]
    model = learn_ckn(np.concatenate(patches[:spare]), layers, patches=50_000, seed=flags.seed)
    ends = np.cumsum([len(p) for p in patches])[:-1]
    described = {"ckn": model(np.concatenate(patches)), "sift": np.concatenate(sift)}
    scores: dict[str, Any] = {}
    for name, rows in described.items():
        x = np.split(rooted(rows), ends)
        learning = np.concatenate(x[:spare])
        pooled = [vlad(flags, learning, x, power) for power in (0, 0.25, 0.5)]
        best = max(pooled, key=lambda z: average_precisions(z[:spare], owner[:spare]).mean())
        scores[name] = Evaluation("map", average_precisions(best[spare:], owner[spare:]))
    # A photograph's queries are not independent, so intervals are over photographs.
    scores = {
        k: Evaluation("map", e.scores.reshape(flags.copies, -1).mean(axis=0))
        for k, e in scores.items()
    }
    scores["ckn minus sift"] = scores["ckn"].minus(scores["sift"])
    table: list = [
        ["", "mean average precision"],
        *([k, tables.interval(e.mean, e.ci95)] for k, e in scores.items()),
    ]
    means = {name: e.mean for name, e in scores.items()}
    figures = {"results": plots.dots("mean average precision", means)}
    headline = "ckn", "map", means["ckn"], len(owner) - spare, 0
    return summaries.Report(*headline, table, figures, {"map": means}, scores["ckn"].ci95)


STUDY = summaries.Study(__file__, __doc__, Flags, work)

if __name__ == "__main__":
    STUDY.main()
