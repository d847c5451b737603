"""The real photographs that several studies learn from."""

from pathlib import Path

import numpy as np

from kernmeta.datasets import pictures
from kernmeta.datasets.classic import located
from kernmeta.errors import InputError, require


def folder(data_dir: str, name: str) -> list[Path]:
    """The pictures of `<data_dir>/super_resolution/<name>`."""
    source = "the authors of SRCNN, who share T91, Set5 and Set14"
    place = located(data_dir, "super_resolution", [name], source)
    if not (found := pictures.find(place)):
        raise InputError(f"{place} has no pictures.")
    return found


def grey(data_dir: str) -> list[np.ndarray]:
    """T91 from 0 to 1 or, without `data_dir`, the two photographs that scikit-learn ships."""
    if data_dir:
        files = folder(data_dir, "T91")
    else:
        files = list(
            map(Path, require("sklearn.datasets", "tables").load_sample_images().filenames)
        )
    return [np.asarray(pictures.whole(file, 1), np.float32) / 255 for file in files]


def crops(images: list[np.ndarray], count: int, side: int, rng: np.random.Generator) -> np.ndarray:
    """Random squares, from each image by its area."""
    room = np.maximum(np.array([image.shape[:2] for image in images]) - side + 1, 0)
    if not (areas := room.prod(axis=1)).any():
        raise InputError(f"No picture is as large as {side} by {side}.")
    chosen = rng.choice(len(images), count, p=areas / areas.sum())
    corners = zip(chosen, *rng.integers(room[chosen]).T, strict=True)
    return np.stack([images[i][top : top + side, left : left + side] for i, top, left in corners])
