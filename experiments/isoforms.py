"""Finds genes' isoforms from read counts: python -m experiments.isoforms

With --exons and --counts it reads your tables. Otherwise it simulates genes, and scores itself.
Reads are single-ended and of one length. Alignment files and paired ends are not read.
"""

import dataclasses
import time
from typing import Any, NamedTuple

import numpy as np

from experiments.parts import reads, splicing
from experiments.parts.splicing import Gene
from kernmeta import InputError
from kernmeta.cli import summaries
from kernmeta.cli.flags import option
from kernmeta.reports import genomes, plots, tables


@dataclasses.dataclass(frozen=True)
class Flags(summaries.Flags):
    exons: str = option("", "A table with the columns gene, exon and length.")
    counts: str = option("", "A table with the columns gene, exons and count.")
    decimal: str = option("", "Their decimal mark, if they leave it in doubt.", choices=".,")
    read_length: int = option(100, "In bases.", minimum=2)
    genes: int = option(200, "How many to simulate.", minimum=1)
    depth: float = option(1000.0, "Simulated reads that cover a base.", minimum=0)
    depths: tuple[float, ...] = option((10.0, 100.0), "Other depths to try.", minimum=0)
    read_lengths: tuple[int, ...] = option((50, 300), "Other lengths.", minimum=2, below=301)


def own(flags: Flags) -> summaries.Report:
    if not (flags.exons and flags.counts):
        raise InputError("Give both --exons and --counts.")
    genes = reads.read(flags.exons, flags.counts, flags.read_length, flags.decimal)
    figures: dict[str, Any] = {}
    table: list = [["gene", "exons", "share", "reads"]]
    for name, (gene, names, counts) in genes.items():
        try:
            found = splicing.infer(gene, counts)
        except InputError as error:
            raise InputError(f"In the gene {name!r}: {error}") from None
        for isoform, amount in found.items():
            share, total = (
                amount / sum(found.values()),
                amount * (gene.span(isoform) - gene.read + 1),
            )
            table.append([name, "+".join(names[exon] for exon in isoform), share, total])
        if found and len(figures) < 10:
            figures[f"gene{len(figures) + 1}"] = genomes.isoforms(
                name, gene.lengths, {"found": found}
            )
    files = {"isoforms.csv": tables.comma_separated(table)}
    headline = "flow", "isoforms", (len(table) - 1) / len(genes), len(genes), 0
    return summaries.Report(*headline, table[:41], figures, files=files)


class _Tally(NamedTuple):
    """Of one gene. An isoform is right if it has just the exons of a true one."""

    right: int
    named: int
    true: int
    identifiable: bool
    seconds: float


def _rates(tallies: list[_Tally], suffix: str) -> dict[str, float]:
    right, named, true = (sum(tally[field] for tally in tallies) for field in range(3))
    return {f"precision{suffix}": right / max(named, 1), f"recall{suffix}": right / max(true, 1)}


def score(flags: Flags, depth: float, read: int) -> tuple[dict[str, float], tuple]:
    """A row of the table, and the first gene, to be drawn."""
    tallies, shown = [], tuple[Any, ...]()
    for number in range(flags.genes):
        rng = np.random.default_rng([flags.seed, number])
        lengths, truth = reads.random_gene(rng)
        gene = Gene(lengths, read)
        counts, began = reads.simulate(rng, gene, truth, depth), time.perf_counter()
        found, seconds = splicing.infer(gene, counts), time.perf_counter() - began
        sizes = len(found.keys() & truth), len(found), len(truth)
        tallies.append(_Tally(*sizes, reads.identifiable(gene, truth), seconds))
        shown = shown or ("a simulated gene", lengths, {"true": truth, "found": found})
    clear = [tally for tally in tallies if tally.identifiable]
    row = {"depth": depth, "read length": read, "identifiable": len(clear)}
    row |= _rates(tallies, "") | _rates(clear, " on those")
    return row | {"slowest, s": max(tally.seconds for tally in tallies)}, shown


def work(flags: Flags) -> summaries.Report:
    if flags.exons or flags.counts:
        return own(flags)
    main, shown = score(flags, flags.depth, flags.read_length)
    sweeps = {
        "depth": [score(flags, depth, flags.read_length)[0] for depth in flags.depths],
        "read length": [score(flags, flags.depth, read)[0] for read in flags.read_lengths],
    }
    figure, panels = plots.panels(2)
    for panel, (axis, rows) in zip(panels, sweeps.items(), strict=True):
        rows = sorted([main, *rows], key=lambda row: row[axis])
        curves = {k: ([r[axis] for r in rows], [r[k] for r in rows]) for k in list(main)[3:7]}
        plots.lines(panel, curves, xlabel=axis, xscale="symlog", ylim=(0, 1.02))
    rows = [main, *sweeps["depth"], *sweeps["read length"]]
    table: list = [list(main), *(list(row.values()) for row in rows)]
    figures = {"scores": figure, "gene": genomes.isoforms(*shown)}
    headline = "flow", "recall", main["recall"], flags.genes, 0
    return summaries.Report(*headline, table, figures, {"rows": rows})


STUDY = summaries.Study(__file__, __doc__, Flags, work)

if __name__ == "__main__":
    STUDY.main()
