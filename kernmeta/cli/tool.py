"""Few-shot predictions for your own tables, photos and text.

  kernmeta fit history.csv --group=shop --target=sales --model=shops.safetensors
  kernmeta predict new_shops.csv --model=shops.safetensors --output=forecast.csv
  kernmeta evaluate history.csv --group=shop --target=sales --time=week
  kernmeta classify examples/ unsorted/ --output=labels.csv

Each command explains itself with --help.
"""

import dataclasses
import importlib
import inspect
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from kernmeta.cli import command, flags
from kernmeta.cli.flags import option
from kernmeta.errors import InputError, choose


@dataclasses.dataclass(frozen=True)
class Reading:
    sheet: str = option("", "Which sheet of a workbook, if several have the columns.")
    decimal: str = option("", "The decimal mark, if the file leaves it in doubt.", choices=".,")
    dates: str = option("", "Day or month first, if that is in doubt.", choices=("dmy", "mdy"))


@dataclasses.dataclass(frozen=True)
class Learning(Reading):
    group: str = option("", "The column that names each row's group, such as its shop.")
    target: str = option("", "The column to predict: numbers, or classes.")
    time: str = option("", "The column that orders a group's rows. By default, that of dates.")
    shuffle: bool = option(False, "Treat a group's rows as interchangeable, though they are dated.")
    drop: tuple[str, ...] = option((), "Columns to leave out.")
    categorical: tuple[str, ...] = option((), "Columns, or the target, whose numbers are codes.")
    steps: int = option(1000, "The most meta-steps.", minimum=1)
    seed: int = option(0, "Fixes everything random.", minimum=0)


@dataclasses.dataclass(frozen=True)
class Fit(Learning):
    """kernmeta fit TABLE --group=COLUMN --target=COLUMN --model=FILE

    Learns from eight or more groups how to predict for a new one. Given class folders, a table
    with --text, or an .npz of features, meta-trains the head of `classify` on those classes.
    """

    model: str = option("", "Where to write the model.")
    text: str = option("", "The column of text, for a head.")
    encoder: str = option("", "For a head: a Hugging Face name or a folder.")


@dataclasses.dataclass(frozen=True)
class Predict(Reading):
    """kernmeta predict TABLE --model=FILE --output=FILE

    Rows with a target are their group's examples. Rows with a blank one get a prediction.
    """

    model: str = option("", "The file that `fit` wrote.")
    output: str = option("", "A .csv, .tsv, .parquet or .xlsx file. By default, prints CSV.")
    level: float = option(0.9, "The share of values that intervals hold.", minimum=0.01, below=1)
    group: str = option("", "The column of groups, if its name differs from that in `fit`.")
    target: str = option("", "Likewise for the target.")


@dataclasses.dataclass(frozen=True)
class Evaluate(Learning):
    """kernmeta evaluate TABLE --group=COLUMN --target=COLUMN

    Holds out whole groups, and reports error and coverage beside those of simple models.
    """

    shots: tuple[int, ...] = option(
        (0, 1, 2, 3, 5, 10, 20), "Numbers of labelled rows to try.", minimum=0, below=5001
    )
    level: float = option(0.9, "The share of values that intervals hold.", minimum=0.01, below=1)
    output_dir: str = option("", "Where to write the report and its plot. By default, under runs/.")


@dataclasses.dataclass(frozen=True)
class Classify(Reading):
    """kernmeta classify EXAMPLES ITEMS --output=FILE

    Gives each item a label and a confidence. The two inputs are class folders and a folder or a
    picture; or two tables of text; or two .npz files of `features`, the first with `labels`.
    """

    output: str = option("", "A .csv, .tsv, .parquet or .xlsx file. By default, prints CSV.")
    text: str = option("text", "The column of text.")
    target: str = option("label", "The examples' column of labels.")
    encoder: str = option("", "A Hugging Face name or a folder. By default, DINOv2 or MiniLM.")
    model: str = option("", "A head that `fit` wrote. It holds its encoder.")


# Each command's flags, how many inputs it takes, and the module that does its work.
_COMMANDS: dict[str, tuple[type, int, str]] = {
    "fit": (Fit, 1, "tabular"),
    "predict": (Predict, 1, "tabular"),
    "evaluate": (Evaluate, 1, "tabular"),
    "classify": (Classify, 2, "labelling"),
}


def main(arguments: Sequence[str]) -> None:
    if not arguments or arguments[0] in command.HELP:
        print(__doc__)
        return
    settings, count, module = choose("command", arguments[0], _COMMANDS)
    inputs, rest = flags.positional(settings, arguments[1:])
    description = inspect.getdoc(settings) or ""
    chosen: Any = command.parse(settings, description, rest)
    if len(inputs) != count:
        usage = description.splitlines()[0]
        raise InputError(f"Expected {count} input{'s' * (count > 1)}, not {inputs}. Usage: {usage}")
    importlib.import_module("kernmeta.models")  # It names any extra that is missing.
    work = getattr(importlib.import_module(f"kernmeta.cli.{module}"), arguments[0])
    work(chosen, *(Path(name).expanduser() for name in inputs))


def run() -> NoReturn:
    """The `kernmeta` command."""
    if sys.argv[1:] and command.HELP.isdisjoint(sys.argv):  # Help need not wait for JAX.
        command.cache_compilations()
    command.execute(main)
