"""Sets with a fixed list of classes: MNIST, CIFAR-10, and files of the LIBSVM collection."""

import gzip
import math
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from kernmeta.datasets import pictures
from kernmeta.datasets.folders import Images, read_classes
from kernmeta.errors import InputError, require

_LIBSVM = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/"


def located(data_dir: str | Path | None, folder: str, names: list[str], source: str) -> Path:
    """The first of `names` in `<data_dir>/<folder>`, or an error that says where to get it."""
    paths = [Path(data_dir or "DIR").expanduser() / folder / name for name in names]
    if not data_dir or not any(path.exists() for path in paths):
        raise InputError(
            f"{paths[0]} is missing. Get it from {source}, and pass --data_dir={data_dir or 'DIR'}."
        )
    return next(path for path in paths if path.exists())


def _idx(data_dir: str | Path | None, name: str, axes: int) -> np.ndarray:
    path = located(data_dir, "mnist", [name, f"{name}.gz"], "LeCun, Cortes and Burges's MNIST")
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix else path.read_bytes()
        kind, *shape = np.frombuffer(content, ">u4", axes + 1).tolist()
        if kind != 0x800 + axes or len(content) != 4 * axes + 4 + math.prod(shape):
            raise ValueError("its header does not match its size")
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"{path} is not a whole IDX file: {error}.") from None
    return np.frombuffer(content, np.uint8, offset=4 * axes + 4).reshape(shape)


def read_mnist(data_dir: str | Path | None) -> tuple[Images, Images]:
    """The training and the test set, from the four IDX files in `<data_dir>/mnist`."""
    train, test = (
        Images(
            _idx(data_dir, f"{part}-images-idx3-ubyte", 3)[..., None],
            _idx(data_dir, f"{part}-labels-idx1-ubyte", 1),
        )
        for part in ("train", "t10k")
    )
    return train, test


def read_cifar10(data_dir: str | Path | None) -> tuple[Images, Images]:
    """The training and the test set, from `<data_dir>/cifar10/{train,test}/<class>/<picture>`."""
    source = "Krizhevsky's CIFAR-10, as a folder of pictures for each class"
    train, test = (
        read_classes(folder.resolve(), pictures.by_class(folder), pictures.Format(32))
        for part in ("train", "test")
        for folder in [located(data_dir, "cifar10", [part], source)]
    )
    return train, test


def read_libsvm(data_dir: str | Path | None, name: str) -> tuple[Any, Float[np.ndarray, " n"]]:
    """Sparse rows and their labels, from `<data_dir>/libsvm/<name>`, which may end in `.bz2`."""
    path = located(data_dir, "libsvm", [name, f"{name}.bz2"], _LIBSVM)
    try:
        return require("sklearn.datasets", "tables").load_svmlight_file(path)
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"{path} is not in LIBSVM's format: {error}.") from None
