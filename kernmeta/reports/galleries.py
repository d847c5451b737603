"""Pictures of an episode of images, with what was predicted for them."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from kernmeta.reports import plots

Images = Float[np.ndarray, "n h w c"]

_CLASSES, _EACH = 10, 5  # The most that are shown.
_INCHES = 0.62


def _cell(panel: Axes, image: np.ndarray, column: float, row: float) -> None:
    extent = (column, column + 0.92, row + 0.92, row)
    panel.imshow(np.broadcast_to(image, (*image.shape[:2], 3)).clip(0, 1), extent=extent)


def _board(count: int, columns: float, rows: float, margin: float) -> tuple[Figure, list[Axes]]:
    """`count` panels, one above the other, in which a picture is one unit wide."""
    figure = Figure(figsize=(_INCHES * (columns + margin), _INCHES * count * (rows + 0.7)))
    figure.subplots_adjust(0, 0, 1, 1, 0, 0)
    axes = [figure.add_subplot(count, 1, index + 1) for index in range(count)]
    for panel in axes:
        panel.set(xlim=(-margin, columns), ylim=(rows, -0.7), autoscale_on=False)
        panel.set_axis_off()
    return figure, axes


def _text(panel: Axes, x: float, y: float, text: str, **options: object) -> None:
    panel.text(x, y, text, fontsize=8, va="center", parse_math=False, **options)  # type: ignore[arg-type]


def classes(
    support: Images,
    queries: Images,
    names: Sequence[str],
    answers: Mapping[str, Int[np.ndarray, " m"]],
) -> Figure:
    """A row for each class: its support, then its queries, each with the row it was put in.

    Both sets of images go through the classes in turn.
    """
    ways, rows = len(names), min(len(names), _CLASSES)
    shots, asked = (min(len(x) // ways, _EACH) for x in (support, queries))
    figure, axes = _board(len(answers), shots + 0.5 + max(asked, 4), rows, margin=3.5)
    for panel, (method, chosen) in zip(axes, answers.items(), strict=True):
        right = chosen == np.arange(len(chosen)) % ways
        _text(panel, 0, -0.3, "support")
        _text(panel, shots + 0.5, -0.3, f"queries: {method} gets {right.mean():.0%} right")
        for row in range(rows):
            name = plots.printable(names[row])
            _text(panel, -0.15, row + 0.46, f"{name[-24:]}   {row + 1}", ha="right")
            for shot in range(shots):
                _cell(panel, support[shot * ways + row], shot, row)
            for query in range(asked):
                index, x = query * ways + row, shots + 0.5 + query
                colour = "tab:green" if right[index] else "tab:red"
                _cell(panel, queries[index], x, row)
                panel.add_patch(Rectangle((x, row), 0.92, 0.92, fill=False, color=colour, lw=2))
                box = {"facecolor": colour, "edgecolor": "none", "pad": 1.5}
                _text(panel, x + 0.06, row + 0.15, str(chosen[index] + 1), color="w", bbox=box)
    return figure


def values(
    support: Images,
    queries: Images,
    targets: Float[np.ndarray, " n+m"],
    answers: Mapping[str, np.ndarray],
) -> Figure:
    """The support above the queries, with each target, and each method's value for the queries."""
    columns = max(len(support), len(queries))
    figure, (panel,) = _board(1, columns, 2.9 + 0.3 * len(answers), margin=2)
    lines = [(1.1, "target", targets[: len(support)]), (2.6, "target", targets[len(support) :])]
    lines += [(2.9 + 0.3 * i, *answer) for i, answer in enumerate(answers.items())]
    for top, name, images in [(0, "support", support), (1.5, "queries", queries)]:
        _text(panel, -0.15, top + 0.46, name, ha="right")
        for column, image in enumerate(images):
            _cell(panel, image, column, top)
    for y, name, numbers in lines:
        _text(panel, -0.15, y, name, ha="right")
        for column, number in enumerate(numbers):
            _text(panel, column + 0.46, y, f"{number:.2f}", ha="center")
    return figure


def sheet(rows: Mapping[str, Sequence[np.ndarray] | np.ndarray], stretch: bool = True) -> Figure:
    """A named row of pictures `[h, w, c]` each, which `stretch` spreads from black to white."""
    figure, (panel,) = _board(1, max(map(len, rows.values())), len(rows), margin=3)
    for row, (name, images) in enumerate(rows.items()):
        _text(panel, -0.15, row + 0.46, plots.printable(name), ha="right")
        for column, image in enumerate(images):
            image = (image - image.min()) / (np.ptp(image) or 1) if stretch else image
            _cell(panel, image, column, row)
    return figure
