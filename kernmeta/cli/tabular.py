"""`kernmeta fit`, `predict` and `evaluate`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kernmeta import storage
from kernmeta.cli import files, labelling
from kernmeta.cli.tool import Evaluate, Fit, Learning, Predict
from kernmeta.datasets import cells
from kernmeta.datasets.cells import CATEGORY, NUMBER
from kernmeta.errors import InputError
from kernmeta.models import FewShotClassifier, FewShotRegressor, load
from kernmeta.models.tables import Labelled, TableModel, labelled


def _rows(flags: Learning, path: Path) -> Labelled:
    """The file's training rows, each column of the kind that it looks or is said to be."""
    files.need(flags, "group", "target")
    if flags.time and flags.shuffle:
        raise InputError("--time and --shuffle contradict each other. Give one.")
    if cells.key(flags.group) == cells.key(flags.target):
        raise InputError("--group and --target must be different columns.")
    table = files.read(path, [flags.group, flags.target], flags)
    coded = set(table.select(flags.categorical))
    # A column with no name is the row number that some programs write.
    unused = {"", *table.select([flags.group, flags.target, *flags.drop])}
    names = [name for name in table.cells if name not in unused]
    kinds = [CATEGORY if name in coded else "" for name in names]
    frame = cells.typed_frame(table.select(names), kinds, table.style)

    target = table.column(flags.target)
    y = cells.typed(target, CATEGORY if target.name in coded else "", table.style)
    if y.dtype.kind == "M":
        raise InputError(f"The target {y.name!r} holds dates. Turn them into a number of days.")
    classify = y.dtype.kind != "f" or set(y.dropna().unique()) == {0, 1}
    time: Any = False if flags.shuffle else None
    if flags.time:
        time = cells.typed(table.column(flags.time), style=table.style)
    rows = labelled(frame, y, table.column(flags.group), time, classify)
    order = f", in order of {rows.time_name}" if rows.time_name else ""
    files.note(
        f"{len(rows.y):,} labelled rows in {rows.group.max() + 1:,} groups{order}. Predicting the "
        f"{'class' if classify else 'value'} of {y.name} from: {', '.join(names) or 'groups'}."
    )
    return rows


def fit(flags: Fit, path: Path) -> None:
    files.need(flags, "model")
    destination = files.destination(flags.model, path, flags.encoder, suffixes=[".safetensors"])
    if flags.text or flags.encoder or path.is_dir() or path.suffix == ".npz":
        model: Any = labelling.fit(flags, path)
    else:
        rows = _rows(flags, path)
        kind = FewShotClassifier if rows.classify else FewShotRegressor
        model = kind(seed=flags.seed, steps=flags.steps)
        model.model_ = TableModel.fit(rows, flags.steps, flags.seed)
    model.save(destination)
    files.note(f"Wrote {destination}.")


def predict(flags: Predict, path: Path) -> None:
    files.need(flags, "model")
    destination = files.output(flags.output, path, flags.model)
    model = load(flags.model).model_
    if not isinstance(model, TableModel):
        raise InputError(f"{flags.model} is not a table's model. Use it with `kernmeta classify`.")
    group, target = flags.group or model.group_name, flags.target or model.target.name
    table = files.read(path, [group, target, *model.columns.names], flags)
    kinds = [rule.kind for rule in model.columns.rules]
    frame = cells.typed_frame(table.select(model.columns.names), kinds, table.style)
    numeric = [name for name, kind in zip(frame, kinds, strict=True) if kind == NUMBER]
    named = any(isinstance(label, str) for label in model.classes)
    y = cells.typed(table.column(target), CATEGORY if named else NUMBER, table.style)
    groups, asked = table.column(group), y.isna().to_numpy()
    if not asked.any():
        raise InputError(
            f"Every row of {path} has a {target!r}. Leave it blank in those to predict."
        )

    adapted = model.adapt(frame[~asked], y[~asked], groups[~asked])
    votes = adapted.vote(frame[asked], groups[asked])
    if model.classes:
        chances = model.ensemble.predict(votes)
        labels = np.array([cells.text(label) for label in model.classes])[chances.argmax(axis=1)]
        found = {"prediction": labels, "confidence": chances.max(axis=1).round(4)}
    else:
        # Digits beyond these are float32's noise.
        digits = 5 - int(np.floor(np.log10(model.target.scale)))
        values = np.round([model.values(votes), *model.interval(votes, flags.level)], digits)
        found = dict(zip(("prediction", "lower", "upper"), values, strict=True))
    if len(bare := pd.unique(groups[asked][votes.shots == 0].map(cells.text))):
        listed = ", ".join(bare[:5]) + ", ..." * (len(bare) > 5)
        files.note(f"Groups with no labelled rows get the prior's prediction: {listed}.")
    added = {name: pd.Series(column, frame.index[asked]) for name, column in found.items()}
    files.write(destination, table, added, numeric + [target] * (not named))


def evaluate(flags: Evaluate, path: Path) -> None:
    from kernmeta.models import assessment  # These load matplotlib and more of scikit-learn.
    from kernmeta.reports import assessment as report
    from kernmeta.reports import plots

    folder = Path(flags.output_dir or f"runs/evaluate/{path.stem}")
    names = "report.md", "report.png", "scores.csv"
    page, plot, scores = (files.destination(folder / name, path) for name in names)
    rows = _rows(flags, path)
    found = assessment.assess(
        rows,
        tuple(sorted(set(flags.shots))),
        flags.level,
        flags.steps,
        flags.seed,
        lambda fold: files.note(f"Fitting {fold + 1} of {assessment.FOLDS}."),
    )
    text = report.text(found, flags.level, rows.time_name)
    print(text)
    storage.write(page, text)
    storage.write(scores, found.summary().to_csv())
    plots.save(report.figure(found, flags.level), plot)
    files.note(f"Wrote {page}, {plot.name} and {scores.name}.")
