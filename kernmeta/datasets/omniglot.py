"""Omniglot: 1,623 characters, each drawn 20 times (Lake, Salakhutdinov and Tenenbaum 2015)."""

from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from kernmeta.datasets import pictures
from kernmeta.datasets.files import Source
from kernmeta.datasets.folders import Images, Splits, read_splits
from kernmeta.datasets.pictures import Format
from kernmeta.errors import InputError, choose

_URL = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python/"
SOURCES = {
    name: Source("omniglot", f"{name}.zip", f"{_URL}{name}.zip", f"md5:{md5}")
    for name, md5 in [
        ("images_background", "68d2efa1b9178cc56df9314c21c6e718"),
        ("images_evaluation", "6b91aef0f799c5bb55b94e3f2daec811"),
    ]
}
RUNS = Source(
    "omniglot/one-shot-classification",
    "all_runs.zip",
    f"{_URL}one-shot-classification/all_runs.zip",
    "sha256:437c1eeab0af8484112e1b4cc0f3d541ec727f7c47b9b202da738af9dfd6c325",
)
SPLITS = ("vinyals", "background")
CHARACTERS, DRAWINGS = 1623, 20
_VALIDATION = ("Armenian", "Bengali", "Early_Aramaic", "Hebrew", "Mkhedruli_(Georgian)")
# Vinyals et al. test on the evaluation set's last 423 characters, in order of name.
_FIRST_TEST = "Gurmukhi/character42"


def read_omniglot(
    data_dir: str | Path | None = None, size: int = 28, split: str = "vinyals"
) -> Splits:
    """Reads `<data_dir>/omniglot/`, or downloads it. Ink is white, and paper black.

    Each quarter turn of a character is a class. The "vinyals" split has 1,028, 172 and 423
    characters. "background" has the same validation, but tests on the whole evaluation set.
    """
    choose("split", split, dict.fromkeys(SPLITS))
    parts: list[dict[str, list[Path]]] = [{}, {}, {}]
    for name, source in SOURCES.items():
        folder = source.unpacked(data_dir) / name
        for path in pictures.find(folder):
            alphabet, character = path.parts[-3], "/".join(path.parts[-3:-1])
            tested = name == "images_evaluation" and (
                split != "vinyals" or character >= _FIRST_TEST
            )
            parts[2 if tested else alphabet in _VALIDATION].setdefault(character, []).append(path)
    sizes = [len(paths) for part in parts for paths in part.values()]
    if sizes != [DRAWINGS] * CHARACTERS:
        raise InputError(
            f"{folder.parent} has {sum(sizes):,} drawings of {len(sizes):,} characters, and "
            f"Omniglot has {DRAWINGS} of each of {CHARACTERS:,}. Unpack it again."
        )
    return Splits(*map(_turned, read_splits((folder.resolve(), split), parts, Format(size, 1))))


def _turned(images: Images) -> Images:
    pixels = [np.rot90(~images.pixels, turns, (1, 2)) for turns in range(4)]
    labels = [np.char.add(images.labels, f"/{90 * turns}") for turns in range(4)]
    return Images(np.concatenate(pixels), np.concatenate(labels))


def read_omniglot_runs(
    data_dir: str | Path | None = None, size: int = 28
) -> UInt8[np.ndarray, "20 2 20 size size 1"]:
    """The official one-shot runs: for each, one example of each class, then one query of each."""
    folder, files = RUNS.unpacked(data_dir), []
    for answers in sorted(folder.rglob("run??/class_labels.txt")):
        queries, examples = zip(*map(str.split, answers.read_text().splitlines()), strict=True)
        files += [answers.parent.parent / name for name in (*examples, *queries)]
    if len(files) != 800:
        raise InputError(f"{folder} does not hold the 20 runs. Replace them with {RUNS.url}.")
    return ~pictures.decode(files, Format(size, 1)).reshape(20, 2, 20, size, size, 1)
