"""The flags, the clock and the files of a study that has no single meta-training run to report."""

import contextlib
import dataclasses
import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import jax

from kernmeta import storage
from kernmeta.cli import command, flags
from kernmeta.cli.flags import option
from kernmeta.errors import InputError
from kernmeta.reports import plots, tables
from kernmeta.training import devices


@dataclasses.dataclass(frozen=True)
class Flags:
    seed: int = option(0, "Fixes everything random.", minimum=0)
    data_dir: str = option("", "Where the data sets are.")
    output_dir: str = option("", "Where to write. By default, a folder under runs/ for the flags.")


class Report(NamedTuple):
    """What a study found. The first five fields describe its headline figure.

    Attributes:
        table: Printed, and saved as Markdown.
        figures: Saved as PNG files, by name.
        details: Further entries of `results.json`.
        files: Further files, by name.
    """

    method: str
    metric: str
    mean: float | None
    episodes: int
    steps: int
    table: tables.Table
    figures: Mapping[str, Any]
    details: Mapping[str, Any] = {}
    ci95: float | None = None
    files: Mapping[str, bytes | str] = {}


@dataclasses.dataclass
class Clock:
    """Seconds spent working, and those spent compiling."""

    seconds: float = 0.0
    compiling: float = 0.0

    @contextlib.contextmanager
    def running(self) -> Iterator["Clock"]:
        spans, began = [], time.perf_counter()

        def listen(event: str, start_time: float, end_time: float, **kwargs: Any) -> None:
            if "/compile/" in event:
                spans.append((start_time, end_time))

        jax.monitoring.register_event_time_span_listener(listen)
        try:
            yield self
        finally:
            jax.monitoring.unregister_event_time_span_listener(listen)
        compiling, reached = 0.0, 0.0
        for start, end in sorted(spans):  # Traces nest.
            compiling, reached = compiling + max(end - max(start, reached), 0), max(end, reached)
        self.compiling += compiling
        self.seconds += time.perf_counter() - began - compiling


class Study(NamedTuple):
    """A module of `experiments/`, with any presets in `flags/<name>/`."""

    file: str
    description: str | None
    settings: type
    work: Callable[[Any], Report]

    def run(self, arguments: Sequence[str]) -> dict[str, Any]:
        """Prints the table, writes the files, and returns what `results.json` holds."""
        name = Path(self.file).stem
        presets, rest = command.presets(Path(self.file).parent / "flags" / name, arguments)
        settings: Any = command.parse(self.settings, self.description or "", rest, *presets)
        given = dataclasses.asdict(settings)
        output, repeat = given.pop("output_dir"), flags.serialize(given)
        folder = Path(output or f"runs/{name}/{storage.checksum({}, repeat)}").expanduser()
        _refuse_other(folder, repeat)
        with Clock().running() as clock:
            report = self.work(settings)
        storage.write(folder / "run.flags", repeat)
        for title, figure in report.figures.items():
            plots.save(figure, folder / f"{title}.png")
        for title, content in {"table.md": tables.markdown(report.table), **report.files}.items():
            storage.write(folder / title, content)
        headline = ("method", "metric", "mean", "ci95", "episodes", "steps")
        results = {"experiment": name, "seed": settings.seed}
        results |= {key: getattr(report, key) for key in headline}
        results |= {"train_seconds": clock.seconds, "compile_seconds": clock.compiling}
        results |= {**report.details, "settings": given}
        storage.write(folder / "results.json", json.dumps(results, indent=2, default=float) + "\n")
        print(f"{tables.markdown(report.table)}\nResults and plots: {folder}")
        return results

    def main(self, lanes: int = 1) -> NoReturn:
        """A study that trains convolutions splits the CPU into up to so many `lanes`."""
        devices.one_for_each_core(lanes)
        command.cache_compilations()
        command.execute(self.run)


def _refuse_other(folder: Path, repeat: str) -> None:
    kept = folder / "run.flags"
    if (folder / "results.json").exists() and not (
        kept.exists() and kept.read_bytes() == repeat.encode()
    ):
        raise InputError(f"{folder} holds a run with other flags. Choose another --output_dir.")
