"""Arrays plus JSON in one safetensors file, written atomically and checked on reading."""

import json
import os
import uuid
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from jaxtyping import PyTree

from kernmeta.errors import InputError, KernmetaError

FORMAT_VERSION = 1
PARTIAL_SUFFIX = ".partial"


class DamagedFileError(InputError):
    """A file that is cut short, altered, or not kernmeta's."""


def write(path: Path, content: bytes | str | Iterable[bytes]) -> None:
    """Replaces `path` in one step: a crash or a full disk leaves the old file whole."""
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            content = content.encode() if isinstance(content, str) else content
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise KernmetaError(
            f"Could not write {path}: {error.strerror}. Earlier files are unharmed. "
            "Free some space or choose another place, then run again."
        ) from error
    finally:
        if partial.exists():
            partial.unlink()


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def flatten(tree: PyTree) -> dict[str, np.ndarray]:
    """Host arrays by their paths, in C order: safetensors scrambles any other without a word."""
    return {_name(p): np.asarray(x, order="C") for p, x in jax.tree.leaves_with_path(tree)}


def unflatten(like: PyTree, arrays: Mapping[str, np.ndarray]) -> PyTree:
    """`arrays` in the structure of `like`, whose names, shapes and types they must match."""
    wanted = {_name(p): f"{x.dtype}{list(x.shape)}" for p, x in jax.tree.leaves_with_path(like)}
    found = {name: f"{x.dtype}{list(x.shape)}" for name, x in arrays.items()}
    for name in sorted(wanted | found):
        if wanted.get(name) != found.get(name):
            raise InputError(
                f"The saved array {name!r} is {found.get(name, 'absent')}, but here it is "
                f"{wanted.get(name, 'absent')}. The file belongs to another model."
            )
    return jax.tree.map_with_path(lambda path, _: arrays[_name(path)], like)


def under(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays of one branch of a flattened tree, by their paths within it."""
    start = f"{prefix}/"
    return {name.removeprefix(start): x for name, x in arrays.items() if name.startswith(start)}


def checksum(arrays: Mapping[str, np.ndarray], text: str = "") -> str:
    """A CRC-32 of `text` and of the arrays' bytes, in order of name."""
    crc = zlib.crc32(text.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"


def save(path: Path, arrays: Mapping[str, np.ndarray], metadata: Mapping[str, Any]) -> None:
    """Writes arrays from `flatten`, and anything that JSON can hold."""
    write(path, packed(arrays, metadata))


def packed(arrays: Mapping[str, np.ndarray], metadata: Mapping[str, Any]) -> bytes:
    """What `save` writes."""
    text = json.dumps({"version": FORMAT_VERSION, **metadata})
    header = {"kernmeta": text, "crc32": checksum(arrays, text)}
    return safetensors.numpy.save(dict(arrays), header)


def load(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Reads what `save` wrote."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header, arrays = file.metadata() or {}, file.get_tensors()
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        raise DamagedFileError(f"{path} is damaged or missing: {error}.") from error
    if header.get("crc32") != checksum(arrays, header.get("kernmeta", "")):
        raise DamagedFileError(f"{path} is damaged or is not kernmeta's: its checksum is wrong.")
    metadata = json.loads(header["kernmeta"])
    if metadata["version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {metadata['version']}, and this kernmeta reads up to "
            f"{FORMAT_VERSION}. Upgrade kernmeta."
        )
    return arrays, metadata
