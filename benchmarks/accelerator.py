"""Tasks a second against batch size, on JAX's default device: python -m benchmarks.accelerator

PyTorch runs on the same device if it can. It cannot use a TPU, so there it is left out.
"""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

import jax
from tqdm import tqdm

from benchmarks import contests, harness, inner_solve, meta_step
from benchmarks.harness import Row
from kernmeta.cli import command
from kernmeta.cli.flags import option
from kernmeta.reports import tables

# The batch sizes of each case, on a CPU and on an accelerator.
BATCHES = {
    "inner_solve": ((16, 256), (16, 256, 4096)),
    "sine": ((16, 256), (16, 256, 4096)),
    "conv4_84": ((2, 4), (1, 4, 16)),
    "resnet12_84": ((2,), (1, 2, 4)),
}


@dataclasses.dataclass(frozen=True)
class Flags(harness.Flags):
    cases: tuple[str, ...] = option(tuple(BATCHES), "What to time.", choices=BATCHES)
    batches: tuple[int, ...] = option((), "Tasks at once; empty for each case's own.", minimum=1)


def measure(flags: Flags, case: str, batch: int) -> Row:
    if case == "inner_solve":
        own = inner_solve.Flags(peers=flags.peers)
        found = contests.hold(
            lambda: inner_solve.contest(own, "square", 5, 5, batch), flags.seconds
        )
    else:
        found = meta_step.measure(flags, "metaprox" if case == "sine" else case, batch)
    row: Row = {"case": case, "batch_size": batch, **found}
    row["tasks_a_second"] = {"kernmeta": (rate := batch / found["seconds"]["kernmeta"])}
    if found["speedup"]:
        row["tasks_a_second"]["PyTorch"] = rate / found["speedup"]
    return row


def plot(rows: list[Row]) -> Any:
    from kernmeta.reports import plots

    cases = list(dict.fromkeys(row["case"] for row in rows))
    figure, axes = plots.panels(len(cases), columns=2)
    for panel, case in zip(axes, cases, strict=True):
        own = [row for row in rows if row["case"] == case]
        for name in own[0]["tasks_a_second"]:
            rates = [row["tasks_a_second"][name] for row in own]
            panel.loglog([row["batch_size"] for row in own], rates, "o-", label=name)
        panel.set(title=case, xlabel="tasks at once", ylabel="tasks a second")
        plots.legend(panel)
    return figure


def main(arguments: Sequence[str]) -> None:
    flags, backend = command.parse(Flags, __doc__, arguments), jax.default_backend()
    if flags.has() and (harness.torch_device() == "cpu") != (backend == "cpu"):
        flags = dataclasses.replace(flags, peers=False)
        print("PyTorch cannot use this device, so it is left out.")
    todo = [(c, b) for c in flags.cases for b in flags.batches or BATCHES[c][backend != "cpu"]]
    rows = [measure(flags, *each) for each in tqdm(todo, file=sys.stderr)]
    header = ["case", "tasks at once", "tasks a second", "PyTorch's", "speed-up"]
    body = [
        [
            r["case"],
            r["batch_size"],
            *map(r["tasks_a_second"].get, ("kernmeta", "PyTorch")),
            r.get("speedup"),
        ]
        for r in rows
    ]
    print(f"On {jax.devices()[0].device_kind}:\n{tables.markdown([header, *body])}")
    harness.write("accelerator", flags, {"rows": rows}, plot(rows))


if __name__ == "__main__":
    command.execute(main)
