"""Whole commands, run as users run them, and the files that they are given."""

import itertools
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks import harness, pretrained, tables
from benchmarks.contests import Contest
from kernmeta import KernmetaError

# A child's peak starts at its parent's memory, so a small parent goes in between.
_WEIGHER = """import pathlib, resource, subprocess, sys
code = subprocess.call([sys.executable, *sys.argv[1:]])
pathlib.Path("peak").write_text(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
sys.exit(code)"""


def start(arguments: Sequence[str], folder: Path) -> subprocess.Popen:
    """Runs `python arguments` in `folder`. Commands in one parent share their caches."""
    settings = {"JAX_COMPILATION_CACHE_DIR": str(folder.parent / "compiled")}
    settings["KERNMETA_DATA"] = str(folder.parent / "decoded")
    settings["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
    settings["PYTHONPATH"] = os.pathsep.join(map(str, map(Path.absolute, map(Path, sys.path))))
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log.txt").open("w") as log:
        line = [sys.executable, *arguments]
        return subprocess.Popen(line, cwd=folder, env=os.environ | settings, stdout=log, stderr=log)


def finish(arguments: Sequence[str], folder: Path) -> float:
    """Runs a command to its end, and returns the seconds that it took."""
    began = time.perf_counter()
    if start(arguments, folder).wait():
        last = (folder / "log.txt").read_text().strip().rpartition("\n")[2]
        raise KernmetaError(f"The command failed: {last}")
    return time.perf_counter() - began


def contest(line: str, root: Path, data_dir: str, size: int) -> Contest:
    """Each call gets a new folder, so that none finds finished work.

    In the line, `{n}` is the size, `{data}` the data sets' folder, and any name in `INPUTS` a file
    of that size.
    """
    given: dict[str, object] = {"n": size, "data": Path(data_dir).expanduser().absolute()}
    given |= {name: make(root, size) for name, make in INPUTS.items() if f"{{{name}}}" in line}
    arguments, count = [word.format_map(given) for word in line.split()], itertools.count()

    def call() -> None:
        number = next(count)
        finish(arguments if number else ["-c", _WEIGHER, *arguments], root / f"call{number}")

    return Contest(call, peak=lambda: harness.gigabytes(int((root / "call0/peak").read_text())))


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
    frame = pd.DataFrame({"text": pretrained.sentences(count), "label": np.arange(count) % 5})
    frame.to_csv(root / "texts.csv", index=False)
    return root / "texts.csv"


def _fasta(root: Path, count: int) -> Path:
    letters = np.random.default_rng(0).choice(list("ACGT"), (count, 80))
    records = (f">{i} class{i % 2}\n{''.join(row)}\n" for i, row in enumerate(letters))
    (root / "own.fa").write_text("".join(records))
    return root / "own.fa"


INPUTS = {"table": _table, "model": _model, "photos": _photos, "texts": _texts, "fasta": _fasta}
