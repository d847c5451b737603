"""What users give a kernel network, checked and turned into arrays a few at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kernmeta.encoders.ckn.layers import Network
from kernmeta.errors import InputError

_READ = 4096


class Items:
    """Arrays, pictures' paths or DNA strings, of which any may be asked for as an array."""

    def __init__(self, network: Network, items: Any, shape: tuple[int, ...] | None, size: int = 0):
        """`shape` is that of one input, if it is fixed already. Pictures are otherwise `size`."""
        from kernmeta.datasets import pictures, sequences  # Here, to keep the import quick.

        if isinstance(items, str | Path) or not hasattr(items, "__len__"):
            raise InputError("A kernel network takes a list or an array, with an entry an item.")
        self.count, self.lengths = len(items), None
        self.read: Any
        if network.input == "sequence":
            items = list(items)
            sequences.check(items, 1 + sum(layer.size - 1 for layer in network.layers))
            self.lengths = np.array([len(item) for item in items], int)
            self.shape = shape or (1, int(self.lengths.max(initial=0)), 4)
            self.read = lambda rows, length: sequences.one_hot([items[i] for i in rows], length)
            if [layer.pool for layer in network.layers] == [1] * (len(network.layers) - 1) + [0]:
                # Lengths are rounded up to a few, so that little is compiled.
                step = 2 ** np.maximum(np.log2(self.lengths).astype(int) - 2, 3)
                self.lengths = -(-self.lengths // step) * step
            elif (other := np.flatnonzero(self.lengths != self.shape[1])).size:
                raise InputError(
                    f"Sequence {other[0]} has {self.lengths[other[0]]} bases, not {self.shape[1]}. "
                    "Unequal lengths need pool=0 in the last layer, and 1 in the others."
                )
        elif self.count and isinstance(next(iter(items)), str | Path):
            paths, self.shape = (
                [Path(item).expanduser() for item in items],
                shape or (size, size, 3),
            )
            if self.shape[0] != self.shape[1] or self.shape[2] not in (1, 3):
                raise InputError(f"The network takes arrays of shape {self.shape}, not pictures.")
            form = pictures.Format(*self.shape[1:])
            self.read = lambda rows, _: pictures.decode([paths[i] for i in rows], form)
        else:
            array = _images(items)
            self.shape, self.read = shape or array.shape[1:], lambda rows, _: _finite(array, rows)
            if self.count and array.shape[1:] != self.shape:
                raise InputError(f"The network takes images {self.shape}, not {array.shape[1:]}.")

    def groups(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some of these rows at a time, with their inputs, which have one shape."""
        widths = np.full(len(rows), self.shape[1]) if self.lengths is None else self.lengths[rows]
        for width in np.unique(widths).tolist():
            alike, step = rows[widths == width], min(_READ, 2**22 // (self.shape[0] * width) + 1)
            for part in np.split(alike, range(step, len(alike), step)):
                yield part, self.read(part, width)


def _images(items: Any) -> np.ndarray:
    try:
        array = np.asarray(items)
    except ValueError:
        raise InputError("The images differ in shape. Resize them, or give their paths.") from None
    if len(array) and (array.dtype.kind not in "biuf" or array.ndim not in (3, 4)):
        raise InputError(f"Images must be numbers [n, height, width, channels], not {array.shape}.")
    return array[..., None] if array.ndim == 3 else array


def _finite(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    part = array[rows]
    if part.dtype != np.uint8 and not (fine := np.abs(part) < 1e15).all():
        raise InputError(f"Image {rows[np.argwhere(~fine)[0, 0]]} is NaN, infinite or huge.")
    return part if part.dtype == np.uint8 else part.astype(np.float32, copy=False)
