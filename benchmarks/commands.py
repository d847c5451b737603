"""Whole commands, run as users run them."""

import itertools
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks import harness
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


def contest(line: str, root: Path, given: Mapping[str, object]) -> Contest:
    """`line`, with the `given` names filled in. Each call starts in an empty folder."""
    arguments, count = [word.format_map(given) for word in line.split()], itertools.count()

    def call() -> None:
        number = next(count)
        finish(arguments if number else ["-c", _WEIGHER, *arguments], root / f"call{number}")

    def peak() -> float:
        return harness.gigabytes(int((root / "call0/peak").read_text()))

    return Contest(call, peak=peak, early=False)
