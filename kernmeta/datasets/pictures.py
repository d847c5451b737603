"""Finds picture files, and decodes them to what a person sees in a viewer."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

from kernmeta import cpu
from kernmeta.errors import InputError

File = Path | IO[bytes]

MAX_PIXELS = 120_000_000  # A phone's 108-megapixel photo fits.
_SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_SUFFIXES |= {".jp2", ".pbm", ".pgm", ".ppm", ".ras"}
# Pillow cannot read these. They are listed all the same, so that no photo is silently left out.
_SUFFIXES |= {".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
_CHUNK = 256


class Format(NamedTuple):
    """How to decode.

    Attributes:
        size: The side of the square that comes out.
        channels: 1 for grey, 3 for colour.
        crop: The centred square that is kept, as a share of the short side.
    """

    size: int
    channels: int = 3
    crop: float = 1.0


def _visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir")


def find(folder: Path) -> list[Path]:
    """The pictures in and beneath `folder`, in order of path, without hidden and other files."""
    found = []
    for entry in _entries(folder):
        if entry.is_dir():
            found += find(folder / entry.name)
        elif Path(entry.name).suffix.lower() in _SUFFIXES:
            found.append(folder / entry.name)
    return found


def by_class(folder: Path) -> dict[str, list[Path]]:
    """The pictures of each folder in `folder`, by that folder's name."""
    found = {e.name: find(folder / e.name) for e in _entries(folder) if e.is_dir()}
    if not any(found.values()):
        raise InputError(
            f"{folder} has no pictures in class folders. Lay it out as {folder}/<class>/<picture>."
        )
    if empty := [name for name, paths in found.items() if not paths]:
        raise InputError(
            f"The class folder {folder / empty[0]} has no pictures. Fill or remove it."
        )
    return found


def _entries(folder: Path) -> list[os.DirEntry]:
    try:
        with os.scandir(folder) as entries:
            return sorted((e for e in entries if _visible(e.name)), key=lambda e: e.name)
    except OSError as error:
        raise InputError(f"Cannot open the folder {folder}: {error.strerror}.") from None


def decode(files: Sequence[File], form: Format) -> UInt8[np.ndarray, "n size size channels"]:
    """Decodes in parallel. An error names the file."""
    shape = (len(files), form.size, form.size, form.channels)
    pixels = np.empty(shape, np.uint8)
    chunk = min(_CHUNK, len(files) // len(cpu.cores()) + 1)

    def fill(start: int) -> None:
        for index in range(start, min(start + chunk, len(files))):
            pixels[index] = _decode(files[index], form).reshape(shape[1:])

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # We have our own limit.
        list(cpu.in_parallel(fill, range(0, len(files), chunk)))
    return pixels


def _decode(file: File, form: Format) -> np.ndarray:
    image = whole(file, form.channels, round(3 * form.size / form.crop))
    side = min(image.size) * form.crop
    left, top = (image.width - side) / 2, (image.height - side) / 2
    box = left, top, left + side, top + side
    return np.asarray(image.resize((form.size,) * 2, Image.Resampling.BICUBIC, box))


def whole(file: File, channels: int, enough: int = 0) -> Image.Image:
    """One picture, at its own size or, if that decodes sooner, with `enough` pixels a side."""
    try:
        with Image.open(file) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if enough:
                opened.draft(None, (enough, enough))
            return _eight_bit(ImageOps.exif_transpose(opened), channels)
    except Image.DecompressionBombError:
        cause = f"it has more than {MAX_PIXELS:,} pixels. Shrink"
    except Image.UnidentifiedImageError:
        cause = "it is damaged, or in a format that Pillow does not read. Convert"
    except (OSError, ValueError, SyntaxError) as error:
        cause = f"{error}. Replace"
    name = file if isinstance(file, Path) else file.name
    raise InputError(f"Cannot read the picture {name}: {cause} it or remove it.")


def _eight_bit(image: Image.Image, channels: int) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to white.
        values = np.asarray(image, np.float32)
        white = 65535 if image.mode != "F" else 1
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its values are not between 0 and {white}")
        image = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("L" if channels == 1 else "RGB")
