"""Compares methods on identical test episodes: python -m experiments.compare --preset=paper

Any other flag, such as --steps or --data_dir, goes to every run.
"""

import dataclasses
import hashlib
import itertools
from collections.abc import Sequence
from pathlib import Path

from kernmeta import InputError, KernmetaError
from kernmeta.cli import command, comparing, comparison, flags
from kernmeta.cli.flags import option
from kernmeta.cli.settings import names
from kernmeta.training import devices


@dataclasses.dataclass(frozen=True)
class Flags:
    methods: tuple[str, ...] = option(
        ("metaprox", "metaoptnet_rr", "maml"), "Differences are from the first of these."
    )
    settings: str = option(
        "sine", "Experiments with their flags: 'sine --shots=5; sale --shots=1'."
    )
    seeds: tuple[int, ...] = option((0,), "They train together, in one program.", minimum=0)
    grid: str = option(
        "",
        "Values for validation to pick from: 'learning_rate=0.001 0.01; activation=relu tanh'.",
    )
    workers: int = option(0, "Processes to train in; 0 for one a core on a CPU.", minimum=0)
    output_dir: str = option(
        "", "Where to write. By default, runs/, whose finished runs are reused."
    )


def parse(arguments: Sequence[str]) -> tuple[Flags, list[str]]:
    """This command's flags, and those that it passes on."""
    files, rest = command.presets(Path(__file__).parent / "flags" / "compare", arguments)
    own = [argument for argument in rest if argument in command.HELP]
    for name in [*names(Flags), "flagfile"]:
        values, rest = flags.take(name, rest)
        own += [f"--{name}={value}" for value in values]
    for name in ("method", "seed"):
        if flags.take(name, rest)[0]:
            raise InputError(f"A comparison takes --{name}s, not '--{name}'.")
    return command.parse(Flags, __doc__, own, *files), rest


def main(arguments: Sequence[str]) -> None:
    chosen, common = parse(arguments)
    settings = list(dict.fromkeys(filter(None, map(str.strip, chosen.settings.split(";")))))
    methods, seeds = list(dict.fromkeys(chosen.methods)), list(dict.fromkeys(chosen.seeds))
    if not (settings and methods and seeds):
        raise InputError("--settings, --methods and --seeds each need at least one entry.")
    root = directory = Path(chosen.output_dir or "runs").expanduser()
    if not chosen.output_dir:
        directory /= f"compare/{hashlib.sha256(repr((chosen, common)).encode()).hexdigest()[:10]}"

    request = comparing.Request(settings, methods, seeds, chosen.grid, common)
    cells = comparing.fill_all(request, root, chosen.workers)
    columns = [list(column) for _, column in itertools.groupby(cells, lambda cell: cell.setting)]
    if devices.is_leader():
        print(comparison.write_tables(columns, directory))
        comparison.write_figures(columns, directory)
        print(f"Tables and figures: {directory}")
    if failed := sum(cell.best() is None for cell in cells):
        raise KernmetaError(
            f"{failed} of {len(cells)} entries failed. The tables say why, and hold the rest."
        )


if __name__ == "__main__":
    command.cache_compilations()
    command.execute(main)
