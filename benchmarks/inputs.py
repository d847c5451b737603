"""Generated files, for the commands that the suite times. Each takes a folder and a size."""

from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import pretrained, tables


def _table(root: Path, rows: int) -> Path:
    """A tenth of the targets are blank."""
    frame = tables.generated(rows, rows // 40 + 8)
    frame.assign(y=frame["y"].mask(frame.index % 10 == 0)).to_csv(root / "table.csv", index=False)
    return root / "table.csv"


def _model(root: Path, size: int) -> Path:
    tables.small_model().save(root / "model.safetensors")
    return root / "model.safetensors"


def _photos(root: Path, count: int) -> Path:
    """JPEG files of 320 by 240 pixels, in a folder for each ten, or else in two."""
    rng = np.random.default_rng(0)
    for index in range(count):
        (folder := root / "photos" / str(index % max(count // 10, 2))).mkdir(
            parents=True, exist_ok=True
        )
        image = Image.fromarray(rng.integers(256, size=(24, 32, 3), dtype=np.uint8))
        image.resize((320, 240)).save(folder / f"{index}.jpg")
    return root / "photos"


def _texts(root: Path, count: int) -> Path:
    rows = (f"{text},{i % 5}\n" for i, text in enumerate(pretrained.sentences(count)))
    (root / "texts.csv").write_text("text,label\n" + "".join(rows))
    return root / "texts.csv"


def _fasta(root: Path, count: int) -> Path:
    letters = np.random.default_rng(0).choice(list("ACGT"), (count, 80))
    records = (f">{i} class{i % 2}\n{''.join(row)}\n" for i, row in enumerate(letters))
    (root / "own.fa").write_text("".join(records))
    return root / "own.fa"


INPUTS = {"table": _table, "model": _model, "photos": _photos, "texts": _texts, "fasta": _fasta}
