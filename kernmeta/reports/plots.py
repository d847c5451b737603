"""Plots, drawn without pyplot so that they need no screen and change no global state."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from kernmeta import storage
from kernmeta.learners import Prediction

Records = Sequence[Mapping[str, Any]]


def panels(count: int, columns: int = 3) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels."""
    columns = min(count, columns)
    rows = -(-count // columns)
    width, height = 4.2 * columns + 0.6, 3.3 * rows + 0.2
    figure = Figure(figsize=(width, height))
    # Fixed margins: an automatic layout would draw everything twice.
    margins = {"left": 0.8 / width, "right": 1 - 0.15 / width}
    margins |= {"bottom": 0.55 / height, "top": 1 - 0.35 / height}
    figure.subplots_adjust(**margins, wspace=0.25, hspace=0.4)
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def save(figure: Figure, path: Path) -> None:
    """Writes a PNG file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    storage.write(path, buffer.getvalue())


def style(index: int) -> dict[str, Any]:
    """Tells up to 30 lines apart."""
    return {"color": f"C{index % 10}", "linestyle": ["-", "--", "-."][index // 10 % 3]}


def printable(text: str) -> str:
    """The bundled font has few scripts, so other letters are spelled as escapes."""
    return text.encode("latin-1", "backslashreplace").decode("latin-1")


def legend(panel: Axes) -> None:
    """Labels are users' text, so a `$` in one starts no formula."""
    for text in panel.legend(edgecolor="none", fontsize=8).get_texts():
        text.set_parse_math(False)


def learning_curves(panel: Axes, runs: Mapping[str, Records], metric: str) -> None:
    """Each run's validation score against the step."""
    for index, (name, records) in enumerate(runs.items()):
        steps, scores = ([record[key] for record in records] for key in ("step", "validation"))
        panel.plot(steps, scores, marker=".", markersize=4, label=name, **style(index))
    panel.set(xlabel="meta-step", ylabel=f"validation {metric}")
    if metric == "mse":
        panel.set_yscale("log")
        # Plain numbers, because loading the formula parser takes longer than the whole plot.
        panel.yaxis.set_major_formatter("{x:g}")
        low, high = panel.get_ylim()
        panel.set_yticks([], minor=True)
        if high < 100 * low:
            panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 4 * low else "all"))
    legend(panel)


def fits(
    x: Float[np.ndarray, " m"],
    truths: Float[np.ndarray, "tasks m"],
    support: tuple[Float[np.ndarray, "*tasks n"], Float[np.ndarray, "tasks n"]],
    predictions: Mapping[str, Prediction],
    labels: tuple[str, str] = ("x", "y"),
) -> Figure:
    """A panel for each task: the truth, the support and each method's prediction along `x`."""
    figure, axes = panels(len(truths))
    places = np.broadcast_to(support[0], support[1].shape)
    for task, panel in enumerate(axes):
        panel.plot(x, truths[task], color="0.75", linewidth=4, label="truth")
        for index, (name, prediction) in enumerate(predictions.items()):
            panel.plot(x, prediction.scores[task, :, 0], label=name, linewidth=1.3, **style(index))
        panel.plot(places[task], support[1][task], "ko", markersize=5, label="support")
        panel.set(xlabel=labels[0], title=f"test task {task + 1}")
    axes[0].set_ylabel(labels[1])
    legend(axes[0])
    return figure


def dots(label: str, values: Mapping[str, float]) -> Figure:
    """A row for each name, with a dot at its value."""
    figure, (panel,) = panels(1)
    figure.subplots_adjust(left=0.55)
    panel.plot(list(values.values()), list(values), "o")
    panel.set(xlabel=label)
    panel.tick_params(labelsize=8)
    panel.invert_yaxis()
    return figure


def lines(panel: Axes, curves: Mapping[str, tuple[Any, Any]], **settings: Any) -> None:
    """Named curves `(x, y)`. The settings are those of `Axes.set`."""
    for index, (name, (x, y)) in enumerate(curves.items()):
        panel.plot(x, y, label=name, marker="." if len(x) < 20 else "", **style(index))
    panel.set(**settings)
    legend(panel)


def curves(curves: Mapping[str, tuple[Any, Any]], **settings: Any) -> Figure:
    """`lines`, in a figure of their own."""
    figure, (panel,) = panels(1)
    lines(panel, curves, **settings)
    return figure
