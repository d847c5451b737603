"""Times every feature, with the worst ratio to a peer first: python -m benchmarks.suite

Each case runs in a new process with nothing compiled: once cold, and then warm, in turns with its
peers. Memory is the growth of the process's peak or, for a command, the whole peak. Growth is the
large case's warm time and memory over the usual one's, whose input is a tenth.
"""

import dataclasses
import math
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks import commands, contests, harness
from benchmarks.contests import OURS, Contest
from benchmarks.features import FEATURES, INTERFACES
from benchmarks.harness import Row
from benchmarks.inputs import INPUTS
from kernmeta import KernmetaError
from kernmeta.cli import command
from kernmeta.cli.flags import option

SIZES = ("small", "usual", "large")


@dataclasses.dataclass(frozen=True)
class Flags(harness.Flags):
    only: tuple[str, ...] = option(
        tuple(INTERFACES), "Interfaces or features.", choices=[*INTERFACES, *FEATURES]
    )
    sizes: tuple[str, ...] = option(SIZES, "Which.", choices=SIZES)
    data_dir: str = option("", "Where the data sets are. Without it, what needs them is left out.")


def _contest(flags: Flags, name: str, size: int, root: Path) -> Contest:
    job = FEATURES[name].job
    if isinstance(job, str):
        given: dict[str, object] = {"n": size, "data": Path(flags.data_dir).expanduser().absolute()}
        given |= {key: make(root, size) for key, make in INPUTS.items() if f"{{{key}}}" in job}
        return commands.contest(job, root, given)
    return job(flags.peers, size)


def measure(flags: Flags, name: str) -> list[Row]:
    feature, rows = FEATURES[name], {}
    sizes = dict(zip(SIZES, (feature.small, feature.usual, 10 * feature.usual), strict=True))
    for label in [s for s in flags.sizes if sizes[s]] if feature.unit else ["usual"]:
        case = f"{name}, {sizes[label]:,} {feature.unit}" if feature.unit else name
        with tempfile.TemporaryDirectory() as root:
            build = partial(_contest, flags, name, sizes[label], Path(root))
            rows[label] = row = contests.apart(build, flags.seconds, feature.lanes)
        row |= {"case": case, "feature": name, "size": label}
        beside = f", {row['speedup']:.3g}x {row['fastest']}" if row["speedup"] else ""
        print(f"{case}: {row['seconds'][OURS]:.3g} s{beside}", file=sys.stderr, flush=True)
    if {"usual", "large"} <= set(rows):
        usual, large = rows["usual"], rows["large"]
        large["time growth"] = large["seconds"][OURS] / usual["seconds"][OURS]
        large["memory growth"] = large["megabytes"] / max(usual["megabytes"], 1)
    return list(rows.values())


def main(arguments: Sequence[str]) -> None:
    flags, rows, failures = command.parse(Flags, __doc__, arguments), [], []
    for name in dict.fromkeys(n for given in flags.only for n in INTERFACES.get(given, [given])):
        if "{data}" in str(FEATURES[name].job) and not flags.data_dir:
            print(f"{name} needs --data_dir, so it is left out.", file=sys.stderr)
            continue
        try:
            rows += measure(flags, name)
        except Exception as error:  # A peer may raise anything, and the other rows still count.
            failures.append(f"{name}: {error}")
    rows.sort(key=lambda row: row["speedup"] or math.inf)
    contests.report("suite", flags, rows, "time growth", "memory growth")
    if failures:
        raise KernmetaError("\n".join(failures))


if __name__ == "__main__":
    command.execute(main)
