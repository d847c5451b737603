"""mini-ImageNet: 100 ImageNet classes (Vinyals et al. 2016), in Ravi and Larochelle's split."""

import csv
from pathlib import Path

from kernmeta.datasets import pictures
from kernmeta.datasets.folders import Classes, Splits, read_splits
from kernmeta.datasets.pictures import Format
from kernmeta.errors import InputError

_SPLITS = ("train", "val", "test")


def read_mini_imagenet(data_dir: str | Path | None, size: int = 84) -> Splits:
    """Reads `<data_dir>/mini_imagenet/`, as class folders or as `images/` with three lists."""
    folder = Path(data_dir or "DIR").expanduser() / "mini_imagenet"
    if data_dir and all((folder / split).is_dir() for split in _SPLITS):
        parts: list[Classes] = [pictures.by_class(folder / split) for split in _SPLITS]
    elif data_dir and (folder / "images").is_dir():
        parts = [_listed(folder / f"{split}.csv") for split in _SPLITS]
    else:
        raise InputError(
            "mini-ImageNet was not found, and ImageNet's terms do not let us download it. Get the "
            "pictures from https://image-net.org and the lists from "
            "https://github.com/twitter-research/meta-learning-lstm (data/miniImagenet). Lay them "
            f"out as {folder}/{{train,val,test}}/<class>/*.jpg, or as {folder}/images/*.jpg with "
            f"{folder}/{{train,val,test}}.csv, and pass --data_dir={data_dir or 'DIR'}."
        )
    return read_splits(folder.resolve(), parts, Format(size))


def _listed(path: Path) -> Classes:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {path} as UTF-8 text: {error}.") from None
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines) if "".join(row).strip()]
    if len(rows) < 2 or [cell.lower() for cell in rows[0]] != ["filename", "label"]:
        raise InputError(f"{path} must begin with the line filename,label and list some pictures.")
    classes: dict[str, dict[Path, None]] = {}
    for row in rows[1:]:
        if len(row) != 2 or not all(row):
            raise InputError(f"{path} has the line {','.join(row)!r}, not a file name and a label.")
        classes.setdefault(row[1], {})[path.parent / "images" / row[0]] = None
    return {label: sorted(classes[label]) for label in sorted(classes)}
