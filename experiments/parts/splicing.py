"""From a gene's read counts to its isoforms, as in FlipFlop (Bernard, Jacob, Mairal and Vert 2014).

A bin is the exons that a read covers. As a read slides along an isoform it passes through a path of
bins, so abundances are a flow, and their sum, which is the penalty, is the flow's size.
"""

import collections
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize

from kernmeta.errors import InputError
from kernmeta.sparse import flows
from kernmeta.sparse.graphs import Graph

Exons = tuple[int, ...]
MAX_BINS = 20_000
_MAX_ISOFORMS = 10
# Strengths, as shares of the bins' total length, and the extra cost of starting or ending early.
_PENALTIES = ((0.01, 100), (0.01, 10), (0.01, 2), (0.3, 0), (0.03, 0))


class Gene(NamedTuple):
    """Exons' lengths in the order of the genome, and the reads' length."""

    lengths: Sequence[int]
    read: int

    def span(self, exons: Iterable[int]) -> int:
        return sum(self.lengths[exon] for exon in exons)

    def starts(self, exons: Exons) -> int:
        """The places where a read that covers just these exons can start."""
        room = self.span(exons) - self.read + 1
        if len(exons) > 1:
            ends = self.lengths[exons[0]], self.lengths[exons[-1]]
            room = min(room, *ends, self.read - self.span(exons[1:-1]) - 1)
        return max(room, 0)

    def bins(self, junctions: Iterable[tuple[int, int]], exons: Iterable[int]) -> list[Exons]:
        """Every bin that the junctions allow, whether or not a read fell in it."""
        onward = collections.defaultdict(list)
        for before, after in sorted(set(junctions)):
            onward[before].append(after)
        runs: list[Exons] = [(exon,) for exon in exons]
        for run in runs:  # The list grows as it is read.
            if self.span(run[1:]) < self.read - 1:
                runs += [(*run, after) for after in onward[run[-1]]]
            if len(runs) > MAX_BINS:
                raise InputError(f"Short exons make more than {MAX_BINS:,} bins.")
        return [run for run in runs if self.starts(run)]

    def of(self, isoform: Exons) -> list[Exons]:
        return self.bins(itertools.pairwise(isoform), isoform)

    def arcs(self, bins: Sequence[Exons]) -> list[tuple[int, int]]:
        """A sliding read leaves its first exon, reaches a new one, or does both at once."""
        index, longer, found = {b: i for i, b in enumerate(bins)}, collections.defaultdict(list), []
        for exons, i in index.items():
            longer[exons[:-1]].append(i)
        for exons, i in index.items():
            spare = self.span(exons[1:]) - self.read
            if spare >= 0:
                found.append((i, index[exons[1:]]))
            else:
                found += [(i, j) for j in longer[exons[1:] if spare == -1 else exons]]
        return found

    def graph(self, bins: Sequence[Exons], inside: float) -> Graph:
        """An isoform may start or end with any exon, but pays `inside` more if one could go on."""
        later, earlier = {e for b in bins for e in b[1:]}, {e for b in bins for e in b[:-1]}
        entry = [
            1 + inside * (b[0] in later) if self.span(b[:-1]) < self.read else np.inf for b in bins
        ]
        leave = [
            inside * (b[-1] in earlier) if self.span(b[1:]) < self.read else np.inf for b in bins
        ]
        return Graph(len(bins), self.arcs(bins), 0, entry, leave)


def infer(gene: Gene, counts: Mapping[Exons, float]) -> dict[Exons, float]:
    """The isoforms, each with its reads for each base, by falling abundance.

    Flows under several penalties give candidates. Each set joins the best so far, is refitted
    with no penalty, and is pruned by the Bayesian information criterion.
    """
    counts = {exons: count for exons, count in counts.items() if count}
    if not counts:
        return {}
    junctions = (pair for exons in counts for pair in itertools.pairwise(exons))
    bins = gene.bins(junctions, sorted({exon for exons in counts for exon in exons}))
    y, length = (
        np.array(a, float)
        for a in zip(*((counts.get(b, 0), gene.starts(b)) for b in bins), strict=True)
    )
    best: tuple = (np.inf, [], [])
    for strength, inside in _PENALTIES:
        graph, scaled = gene.graph(bins, inside), y * length.sum() / y.sum()
        flow, _ = flows.convex(graph, strength * length.sum(), length, counts=scaled)
        paths = [nodes for nodes, _ in graph.decompose(flow, _MAX_ISOFORMS) if nodes not in best[1]]
        paths += best[1]
        members = np.array([np.isin(np.arange(len(bins)), path) for path in paths]).T
        score, kept, amounts = _pruned(length[:, None] * members, y)
        best = min(best, (score, [paths[k] for k in kept], amounts.tolist()))
    isoforms = [tuple(sorted({exon for node in path for exon in bins[node]})) for path in best[1]]
    return dict(sorted(zip(isoforms, best[2], strict=True), key=lambda pair: -pair[1]))


def _refit(design: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """Poisson's maximum likelihood by reweighted least squares, and half the criterion."""
    mean = y + 1
    for _ in range(6):
        weight = 1 / np.sqrt(mean + 0.01)
        amounts = optimize.nnls(design * weight[:, None], y * weight)[0]
        mean = design @ amounts
    # A read that no isoform explains is unlikely, but not impossible.
    return mean.sum() - y @ np.log(mean + 1e-3) + len(amounts) * np.log(1 + y.sum()) / 2, amounts


def _pruned(design: np.ndarray, y: np.ndarray) -> tuple[float, list[int], np.ndarray]:
    kept = list(range(design.shape[1]))
    score, amounts = _refit(design, y)
    while len(kept) > 1:
        trials = [[k for k in kept if k != out] for out in kept]
        fits = [_refit(design[:, trial], y) for trial in trials]
        best = min(range(len(fits)), key=lambda index: fits[index][0])
        if fits[best][0] >= score:
            break
        kept, (score, amounts) = trials[best], fits[best]
    return score, kept, amounts
