"""Pictures of genes and of motifs."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from kernmeta.reports import plots

_COLOURS = {"A": "tab:green", "C": "tab:blue", "G": "tab:orange", "T": "tab:red"}


def isoforms(
    title: str, lengths: Sequence[int], sets: Mapping[str, Mapping[tuple[int, ...], float]]
) -> Figure:
    """A row for each isoform of each set, with its share. Introns are drawn at one length."""
    figure, (panel,) = plots.panels(1)
    figure.set_figwidth(9)
    starts = np.cumsum([0, *lengths])[:-1] + 0.4 * np.mean(lengths) * np.arange(len(lengths))
    labels: list[str] = []
    for colour, (name, amounts) in enumerate(sets.items()):
        for exons, amount in amounts.items():
            row = len(labels)
            panel.plot(starts[[exons[0], exons[-1]]], [row, row], color="0.7", zorder=0)
            boxes = [(starts[exon], lengths[exon]) for exon in exons]
            panel.broken_barh(boxes, (row - 0.3, 0.6), color=f"C{colour}")
            labels.append(f"{name} {amount / sum(amounts.values()):.0%}")
    panel.set(xticks=[], yticks=range(len(labels)), yticklabels=labels)
    panel.set_title(plots.printable(title), parse_math=False)
    panel.invert_yaxis()
    return figure


def logos(motifs: Mapping[str, Float[np.ndarray, "k 4"]]) -> Figure:
    """Each position's chances of A, C, G and T, as letters as tall as the bits that they carry."""
    figure, panels = plots.panels(len(motifs))
    for panel, (title, chances) in zip(panels, motifs.items(), strict=True):
        bits = 2 + np.sum(chances * np.log2(chances + 1e-12), axis=1, keepdims=True)
        for position, heights in enumerate(chances * bits):
            floor = 0.0
            for index in np.argsort(heights):
                glyph = TextPath((0, 0), letter := "ACGT"[index], prop={"weight": "bold"}, size=1)  # type: ignore[arg-type]
                box = glyph.get_extents()
                fit = (
                    Affine2D()
                    .translate(-box.x0, -box.y0)
                    .scale(0.9 / box.width, heights[index] / box.height)
                )
                placed = fit.translate(position + 0.55, floor).transform_path(glyph)
                panel.add_artist(PathPatch(placed, color=_COLOURS[letter], linewidth=0))
                floor += heights[index]
        panel.set(xlim=(0.5, len(chances) + 0.5), ylim=(0, 2), ylabel="bits")
        panel.set_title(plots.printable(title), parse_math=False)
    return figure
