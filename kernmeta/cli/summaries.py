"""The files of a study that fits estimators, and so has no single training run to report."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernmeta import storage
from kernmeta.cli import flags
from kernmeta.reports import plots, tables


def write(
    name: str, settings: Any, summary: Mapping[str, Any], table: tables.Table, dots: Mapping
) -> None:
    """Prints the table. Writes it, the results, the flags and a plot of `dots`, by its label."""
    given = dataclasses.asdict(settings)
    output = given.pop("output_dir")
    repeat = flags.serialize(given)
    folder = Path(output or f"runs/{name}/{storage.checksum({}, repeat)}").expanduser()
    ((label, values),) = dots.items()
    figure, (panel,) = plots.panels(1)
    figure.subplots_adjust(left=0.55)
    panel.plot(list(values.values()), list(values), "o")
    panel.set(xlabel=label)
    panel.tick_params(labelsize=8)
    panel.invert_yaxis()
    plots.save(figure, folder / "results.png")
    storage.write(folder / "run.flags", repeat)
    storage.write(folder / "table.md", tables.markdown(table))
    results = {"experiment": name, "seed": settings.seed, **summary, "settings": given}
    storage.write(folder / "results.json", json.dumps(results, indent=2) + "\n")
    print(f"{tables.markdown(table)}\nResults: {folder}")
