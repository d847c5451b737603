"""Arrays that are costly to make from files, kept on disk until those files change."""

import contextlib
import hashlib
import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pooch

from kernmeta import storage
from kernmeta.errors import InputError


def root() -> Path:
    """Where downloads and decoded pictures are kept."""
    return Path(os.environ.get("KERNMETA_DATA") or pooch.os_cache("kernmeta")).expanduser()


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def signature(files: Iterable[Path]) -> str:
    """Changes when a file is added, removed, renamed, replaced or edited."""
    try:
        return _digest([(str(f), (s := f.stat()).st_size, s.st_mtime_ns, s.st_ino) for f in files])
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None


def array(
    name: object, version: object, rows: int, chunks: Callable[[], Iterator[np.ndarray]]
) -> np.ndarray:
    """The `rows` rows that `chunks()` yields, mapped from disk. They are made once a `version`."""
    path = root() / "arrays" / f"{_digest(name)}-{_digest(version)}.npy"
    with contextlib.suppress(OSError, ValueError, EOFError):  # Absent, or cut short by someone.
        return np.load(path, mmap_mode="r")
    first, header = next(rest := chunks()), io.BytesIO()
    layout = np.lib.format.header_data_from_array_1_0(first) | {"shape": (rows, *first.shape[1:])}
    np.lib.format.write_array_header_1_0(header, layout)
    body = (chunk.tobytes() for chunk in itertools.chain([first], rest))
    storage.write(path, itertools.chain([header.getvalue()], body))
    for stale in set(path.parent.glob(f"{_digest(name)}-*.npy")) - {path}:
        stale.unlink(missing_ok=True)
    return np.load(path, mmap_mode="r")
