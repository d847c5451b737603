"""Measures whole runs of the main job, as commands: python -m benchmarks.runs

It kills one many times and compares its end with an unbroken run's, times the checkpoints, and
sets many seeds in one program against the same seeds one after another.
"""

import dataclasses
import json
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.commands import finish, start
from benchmarks.harness import Row
from kernmeta import KernmetaError, storage
from kernmeta.cli import command
from kernmeta.cli.flags import option

_SINE = ["-m", "experiments.sine", "--shots=2", "--output_dir=."]


@dataclasses.dataclass(frozen=True)
class Flags:
    json: str = option("runs/benchmarks/runs.json", "Where to write the figures.")
    kills: int = option(20, "How often to kill the run; 0 to skip that.", minimum=0)
    seeds: int = option(8, "How many seeds to train; 0 to skip that.", minimum=0)


def checkpoints(folder: Path) -> list[Path]:
    return sorted(folder.glob("checkpoint-*"))


def survival(kills: int, root: Path) -> Row:
    """Every other kill waits for a half-written file. The rest come at a random moment."""
    job = [*_SINE, f"--steps={1000 * kills}", "--validate_every=100", "--validation_episodes=100"]
    rng, folder, torn = np.random.default_rng(0), root / "killed", 0
    for kill in range(kills):
        before, process = checkpoints(folder), start(job, folder)
        while process.poll() is None and checkpoints(folder) in (before, []):
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.05))
        while kill % 2 and process.poll() is None and not any(folder.glob(".*.partial")):
            pass
        process.kill()
        if process.wait() >= 0:
            raise KernmetaError(f"The run ended by itself before kill {kill + 1}.")
        torn += any(folder.glob(".*.partial"))
    ends = []
    for place in (folder, root / "unbroken"):
        finish(job, place)
        files = checkpoints(place)[-1], place / "result.safetensors"
        ends.append([{k: a.tobytes() for k, a in storage.load(f)[0].items()} for f in files])
    return {"kills": kills, "during_a_write": torn, "bit_identical": ends[0] == ends[1]}


def checkpoint_cost(root: Path) -> Row:
    """Saves the main job's last checkpoint again, as often as the job saved one."""
    seconds, folder = finish(_SINE, root / "main"), root / "main"
    arrays, metadata = storage.load(checkpoints(folder)[-1])
    count, began = len(metadata["history"]["records"]) - 1, time.perf_counter()
    for _ in range(count):
        storage.save(folder / "again.safetensors", arrays, metadata)
    share = (time.perf_counter() - began) / seconds
    return {"main_job_seconds": seconds, "checkpoints": count, "checkpoint_share": share}


def seeds(count: int, root: Path) -> Row:
    apart = sum(finish([*_SINE, f"--seed={i}"], root / "apart" / str(i)) for i in range(count))
    job = ["-m", "experiments.compare", "--methods=metaprox", "--settings=sine --shots=2"]
    together = finish([*job, f"--seeds={','.join(map(str, range(count)))}"], root / "together/all")
    return {"seeds": count, "seconds_apart": apart, "seconds_together": together}


def main(arguments: Sequence[str]) -> None:
    flags = command.parse(Flags, __doc__, arguments)
    with tempfile.TemporaryDirectory() as name:
        found = checkpoint_cost(Path(name))
        found |= survival(flags.kills, Path(name)) if flags.kills else {}
        found |= seeds(flags.seeds, Path(name)) if flags.seeds else {}
    print(json.dumps(found, indent=1))
    storage.write(Path(flags.json), json.dumps({"machine": harness.machine(), **found}, indent=1))


if __name__ == "__main__":
    command.execute(main)
