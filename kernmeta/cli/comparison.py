"""The tables and figures of a comparison."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kernmeta import storage
from kernmeta.cli.comparing import Cell
from kernmeta.reports import tables
from kernmeta.reports.tables import interval
from kernmeta.training import Evaluation

Row = dict[str, Any]
_COLUMNS = ["setting", "method", "metric", "mean", "ci95"]
_COLUMNS += ["versus", "difference", "difference_ci95", "train_seconds", "published"]
_COLUMNS += ["seeds", "episodes", "unconverged", "trial", "failure"]


def _over_seeds(evaluations: Sequence[Evaluation]) -> Evaluation:
    """One seed's interval is over episodes. Several seeds' is over seeds, so it covers training."""
    if len(evaluations) == 1:
        return evaluations[0]
    return Evaluation(evaluations[0].metric, np.array([found.mean for found in evaluations]))


def _row(cell: Cell, reference: Cell) -> Row:
    row: Row = dict.fromkeys(_COLUMNS) | {"setting": cell.setting, "method": cell.method}
    trial, versus = cell.best(), reference.best()
    if trial is None:
        return row | {"failure": next(iter(cell.failures.values()))}
    runs = cell.finished[trial]
    test = _over_seeds([run.test for run in runs])
    row |= {"metric": test.metric, "mean": test.mean, "ci95": test.ci95, "trial": trial}
    row |= {"seeds": len(runs), "episodes": runs[0].test.episodes}
    row["published"] = runs[0].summary["published"]
    row["unconverged"] = sum(run.test.unconverged for run in runs)
    row["train_seconds"] = float(np.mean([run.summary["train_seconds"] for run in runs]))
    if versus is not None and cell is not reference:
        pairs = zip(runs, reference.finished[versus], strict=True)
        gap = _over_seeds([ours.test.minus(theirs.test) for ours, theirs in pairs])
        row |= {"versus": reference.method, "difference": gap.mean, "difference_ci95": gap.ci95}
    return row


def _score(row: Row) -> str:
    return "failed" if row["failure"] else interval(row["mean"], row["ci95"])


def _overview(rows: list[Row]) -> tables.Table:
    """Methods against settings, with the published figure in brackets."""
    body: dict[str, list[str]] = {}
    for row in rows:
        published = "" if row["published"] is None else f" ({row['published']:g})"
        body.setdefault(row["method"], [row["method"]]).append(_score(row) + published)
    return [["method", *dict.fromkeys(row["setting"] for row in rows)], *body.values()]


def _details(rows: list[Row]) -> tables.Table:
    header = ["setting", "method", "test", f"minus {rows[0]['method']}"]
    header += ["train s", "published", "note"]
    body = []
    for row in rows:
        paired = row["versus"] and interval(row["difference"], row["difference_ci95"], "+")
        stuck = row["unconverged"] and f"{row['unconverged']} episodes unconverged"
        note = "; ".join(filter(None, [row["failure"], row["trial"], stuck]))
        names, facts = (row["setting"], row["method"]), (row["train_seconds"], row["published"])
        body.append([*names, _score(row), paired, *facts, note])
    return [header, *body]


def write_tables(columns: Sequence[Sequence[Cell]], directory: Path) -> str:
    """Writes the tables, and returns the Markdown. Each column's first method is its reference."""
    cells = [cell for column in columns for cell in column]
    rows = [_row(cell, column[0]) for column in columns for cell in column]
    seeds = len(next(iter(cells[0].trials.values())))
    caption = (
        f"Test scores with 95% intervals over {f'{seeds} seeds' if seeds > 1 else 'episodes'}, "
        "and published figures in brackets. All methods in a setting meet the same episodes."
    )
    notes = {
        f"{cell.setting}: {runs[0].summary['note']}": None
        for cell in cells
        for runs in cell.finished.values()
        if runs[0].summary["note"]
    }
    both = _overview(rows), _details(rows)
    text = "\n".join(
        [*map(tables.markdown, both), *(tables.escaped(line) + "\n" for line in (caption, *notes))]
    )
    trials = [
        [
            cell.setting,
            cell.method,
            trial,
            cell.validation(trial) if trial in cell.finished else None,
        ]
        for cell in cells
        for trial in cell.trials
    ]
    files = {
        "table.md": text,
        "table.tex": "\n".join(map(tables.latex, both)),
        "table.csv": tables.comma_separated([_COLUMNS, *(list(row.values()) for row in rows)]),
        "validation.csv": tables.comma_separated(
            [["setting", "method", "trial", "validation"], *trials]
        ),
    }
    for name, content in files.items():
        storage.write(directory / name, content)
    return text


def write_figures(columns: Sequence[Sequence[Cell]], directory: Path) -> None:
    """Convergence and fits, from each method's first seed."""
    from kernmeta.reports import plots

    figure, axes = plots.panels(len(columns), columns=2)
    for number, (panel, column) in enumerate(zip(axes, columns, strict=True), 1):
        panel.set_title(column[0].setting, parse_math=False)
        chosen = [(cell, trial) for cell in column if (trial := cell.best()) is not None]
        if not chosen:
            continue
        curves, models, experiment = {}, {}, column[0].experiment
        first = chosen[0][0].trials[chosen[0][1]][0]
        study = experiment.study(first)
        for cell, trial in chosen:
            settings, result = cell.trials[trial][0], cell.finished[trial][0]
            assert result.trained.history
            curves[cell.method] = result.trained.history.records
            models[cell.method] = (
                settings.learner(experiment.classify, study.encoder),
                result.trained,
            )
        plots.learning_curves(panel, curves, result.test.metric)
        if experiment.plot:
            fits = experiment.plot(first, study, models)
            plots.save(fits, directory / f"fits-{number}.png")
    plots.save(figure, directory / "convergence.png")
