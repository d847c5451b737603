"""Genes and their reads: simulated, or from a user's tables."""

import collections
import itertools
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from experiments.parts.splicing import Exons, Gene
from kernmeta.errors import InputError, require

Counted = tuple[Gene, list[str], dict[Exons, float]]


def random_gene(rng: np.random.Generator) -> tuple[list[int], dict[Exons, float]]:
    """5 to 30 exons, and the shares of 2 to 5 isoforms, each one exon away from another."""
    size, count = rng.integers(5, 31), rng.integers(2, 6)
    isoforms = [tuple(range(size))]
    while len(isoforms) < count:
        other = tuple(sorted({*isoforms[rng.integers(len(isoforms))]} ^ {int(rng.integers(size))}))
        if len(other) >= 4 and other not in isoforms:
            isoforms.append(other)
    shares = rng.lognormal(0, 0.7, count)
    lengths = np.maximum(rng.lognormal(5, 0.5, size), 75).astype(int).tolist()
    return lengths, dict(zip(isoforms, shares / shares.sum(), strict=True))


def simulate(
    rng: np.random.Generator, gene: Gene, shares: Mapping[Exons, float], depth: float
) -> dict[Exons, float]:
    """Reads start anywhere, and cover a base `depth` times on average."""
    counts: dict[Exons, float] = collections.defaultdict(float)
    for isoform, share in shares.items():
        owner = np.repeat(np.arange(len(isoform)), [gene.lengths[exon] for exon in isoform])
        places = max(len(owner) - gene.read + 1, 0)
        starts = np.repeat(np.arange(places), rng.poisson(share * depth / gene.read, places))
        ends = zip(owner[starts].tolist(), owner[starts + gene.read - 1].tolist(), strict=True)
        for (first, last), count in collections.Counter(ends).items():
            counts[isoform[first : last + 1]] += count
    return counts


def identifiable(gene: Gene, isoforms: Mapping[Exons, float]) -> bool:
    """Whether the isoforms' flow splits into paths in one way only, as it does if its paths are
    linearly independent. Otherwise no number of reads can tell which of them are real."""
    arcs = set()
    for isoform in isoforms:
        path = sorted(gene.of(isoform), key=lambda exons: (exons[0], exons[-1]))
        arcs |= set(itertools.pairwise([(), *path, ()]))
    ways: dict[Exons, int] = collections.defaultdict(int)
    for tail, head in sorted(arcs, key=lambda arc: (arc[0][:1], arc[0][-1:])):
        ways[head] += ways[tail] if tail else 1
    return ways[()] == len(arcs) - len(ways) + 1


def read(
    exons_file: str, counts_file: str, read_length: int, decimal: str = ""
) -> dict[str, Counted]:
    """Each gene, its exons' names and its counts. `docs/sparse.md` describes the tables."""
    tables = require("kernmeta.datasets.tables", "tables")
    cells = require("kernmeta.datasets.cells", "tables")

    def rows(file: str, *wanted: str) -> list[tuple]:
        table = tables.read_table(Path(file).expanduser(), wanted, decimal=decimal)
        *names, column = (table.column(name) for name in wanted)
        values = np.asarray(cells.numbers(column, table.style), float)
        least = int(wanted[2] == "length")
        if (bad := ~(values >= least) | (values == np.inf) | (least * values % 1 > 0)).any():
            kind = "a positive whole number" if least else "a count, which cannot be negative"
            cells.refuse(column, bad, f"where {file} needs {kind}")
        names = [[cells.text(cell) for cell in name] for name in names]
        return list(zip(*names, values.tolist(), strict=True))

    lengths: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for name, exon, length in rows(exons_file, "gene", "exon", "length"):
        if exon in lengths[name]:
            raise InputError(f"{exons_file} has the exon {exon!r} of {name!r} twice.")
        lengths[name][exon] = int(length)
    genes: dict[str, Counted] = {
        name: (Gene(list(own.values()), read_length), list(own), {})
        for name, own in lengths.items()
    }
    for name, text, count in rows(counts_file, "gene", "exons", "count"):
        parts = [part.strip() for part in text.split("+")]
        if name not in genes:
            raise InputError(f"{counts_file} has the gene {name!r}, and {exons_file} does not.")
        if unknown := [part for part in parts if part not in lengths[name]]:
            raise InputError(f"The gene {name!r} has no exon {unknown[0]!r} in {exons_file}.")
        gene, names, counts = genes[name]
        exons = tuple(sorted(set(map(names.index, parts))))
        if count and not gene.starts(exons):
            raise InputError(
                f"No read of {read_length} bases covers just {text!r} of {name!r}. Check the "
                "exons' lengths and --read_length."
            )
        counts[exons] = counts.get(exons, 0) + count
    return genes
