"""Labelled pictures, split by class: from a folder of class folders, or from lists of files."""

import itertools
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Shaped, UInt8
from tqdm import tqdm

from kernmeta.datasets import cache, pictures
from kernmeta.datasets.pictures import File, Format
from kernmeta.errors import InputError

Classes = Mapping[str, Sequence[Path]]

_SPLIT_NAMES = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "test": 2}
_CHUNK_BYTES = 2**25


class Images(NamedTuple):
    """Pictures, which are mapped from a cache on disk, and the name of each one's class."""

    pixels: UInt8[np.ndarray, "n size size channels"]
    labels: Shaped[np.ndarray, " n"]


class Splits(NamedTuple):
    """Three sets of pictures with no class in common."""

    train: Images
    validation: Images
    test: Images


def read_folder(
    folder: str | Path, size: int = 84, channels: int = 3, *, ways: int = 2, seed: int = 0
) -> Splits:
    """Reads `<class>/<picture>`, or `{train,val,test}/<class>/<picture>`.

    The first layout is split by `split_classes(names, ways, seed)`.
    """
    folder = Path(folder).expanduser()
    found = pictures.by_class(folder)
    if len(found) < 2 or not all(name.lower() in _SPLIT_NAMES for name in found):
        parts = [{name: found[name] for name in part} for part in split_classes(found, ways, seed)]
        return read_splits((folder.resolve(), ways, seed), parts, Format(size, channels))
    ordered = sorted(found, key=lambda name: _SPLIT_NAMES[name.lower()])
    named = {name: pictures.by_class(folder / name) for name in ordered}
    if [_SPLIT_NAMES[name.lower()] for name in ordered] != [0, 1, 2]:
        refuse_overlap(named)
        raise InputError(
            f"{folder} has the splits {', '.join(found)}, but needs train, val and test. Add the "
            "missing one, or put all class folders side by side to have them split."
        )
    return read_splits(folder.resolve(), list(named.values()), Format(size, channels))


def split_classes(names: Collection[str], ways: int, seed: int) -> list[list[str]]:
    """64, 16 and 20% of the classes, at random, and at least `ways` in each part."""
    held = [max(ways, round(share * len(names))) for share in (0.16, 0.2)]
    if len(names) - sum(held) < ways:
        raise InputError(
            f"Training, validation and testing need {ways} classes each, {3 * ways} in all, but "
            f"there are {len(names)}. Add classes, or ask for fewer ways."
        )
    order = np.random.default_rng(seed).permutation(sorted(names))
    return [sorted(part.tolist()) for part in np.split(order, [-sum(held), -held[1]])]


def refuse_overlap(splits: Mapping[str, Collection[str]]) -> None:
    """A class that training has seen would make the test easy."""

    def same(name: str) -> str:  # File systems differ in how they store case and accents.
        return unicodedata.normalize("NFC", name).casefold()

    for first, second in itertools.combinations(splits, 2):
        others = set(map(same, splits[second]))
        if shared := [name for name in splits[first] if same(name) in others]:
            raise InputError(
                f"The class {shared[0]!r} is in both {first} and {second} ({len(shared)} shared in "
                "all). Few-shot learning tests on new classes, so keep each class in one split."
            )


def read_splits(name: object, parts: Sequence[Classes], form: Format) -> Splits:
    """Reads the training, validation and test classes. `name` tells their cache from others."""
    splits = dict(zip(Splits._fields, parts, strict=True))
    refuse_overlap(splits)
    return Splits(*(read_classes((name, split), part, form) for split, part in splits.items()))


def read_classes(name: object, classes: Classes, form: Format) -> Images:
    files = [path for paths in classes.values() for path in paths]
    pixels = decoded(name, cache.signature(files), len(files), files.__getitem__, form)
    return Images(pixels, np.repeat(list(classes), [len(paths) for paths in classes.values()]))


def decoded(
    name: object,
    version: object,
    count: int,
    files: Callable[[slice], Sequence[File]],
    form: Format,
) -> UInt8[np.ndarray, "count size size channels"]:
    """`count` pictures from the cache or, the first time, from `files(rows)`."""
    step = min(1024, _CHUNK_BYTES // (form.size**2 * form.channels) + 1)

    def chunks() -> Iterator[np.ndarray]:
        with tqdm(total=count, desc="decoding", unit="picture", delay=2, mininterval=1) as bar:
            for start in range(0, count, step):
                yield (chunk := pictures.decode(files(slice(start, start + step)), form))
                bar.update(len(chunk))

    return cache.array((name, form), version, count, chunks)
