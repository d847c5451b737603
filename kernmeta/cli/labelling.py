"""`kernmeta classify`, and `kernmeta fit` for its head."""

import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernmeta.cli import files
from kernmeta.cli.tool import Classify, Fit
from kernmeta.datasets import cells, pictures
from kernmeta.datasets.tables import Table
from kernmeta.encoders.pretrained import PHOTOS, TEXT
from kernmeta.errors import InputError
from kernmeta.models import FewShotClassifier, load
from kernmeta.models.items import ItemModel


class _Examples(NamedTuple):
    """Items with their labels, and the encoder that suits them."""

    items: Any
    labels: Any
    encoder: str | None


def _examples(flags: Classify | Fit, path: Path) -> _Examples:
    if path.is_dir():
        found = pictures.by_class(path)
        labels = [name for name, paths in found.items() for _ in paths]
        return _Examples([file for paths in found.values() for file in paths], labels, PHOTOS)
    if path.suffix == ".npz":
        return _Examples(_array(path, "features"), _array(path, "labels"), None)
    files.need(flags, "text", "target")
    table = files.read(path, [flags.text, flags.target], flags)
    texts = table.column(flags.text).map(cells.text)
    if (blank := (texts == "").to_numpy()).any():
        cells.refuse(texts, blank, "where an example is needed. Fill it in, or leave the row out")
    return _Examples(texts.tolist(), table.column(flags.target).map(cells.text), TEXT)


def _array(path: Path, name: str) -> np.ndarray:
    try:
        with np.load(path) as arrays:
            return arrays[name]
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read the array {name!r} of {path}: {error}.") from error


def _items(flags: Classify, path: Path, encoder: str | None) -> tuple[Table, pd.Index, Any]:
    """The table to add labels to, its rows that hold an item, and those items."""
    if encoder == TEXT:
        table = files.read(path, [flags.text], flags)
        texts = table.column(flags.text).map(cells.text)
        return table, texts.index[texts != ""], texts[texts != ""].tolist()
    if encoder == PHOTOS:
        items: Any = [path] if path.is_file() else pictures.find(path)
        frame = pd.DataFrame({"file": map(str, items)})
    else:
        items = _array(path, "features")
        frame = pd.DataFrame({"row": range(len(items))})
    if not len(items):
        raise InputError(f"{path} has nothing to classify.")
    return Table(path, frame, "", cells.Style()), frame.index, items


def _classifier(flags: Classify | Fit, examples: _Examples, **settings: int) -> FewShotClassifier:
    if flags.encoder and not examples.encoder:
        raise InputError("Features need no encoder. Leave out --encoder.")
    return FewShotClassifier(flags.encoder or examples.encoder, **settings)


def fit(flags: Fit, path: Path) -> FewShotClassifier:
    if flags.group or flags.time:
        raise InputError("--group and --time are for tables, not for photos, text or features.")
    examples = _examples(flags, path)
    files.note(f"Meta-training on {len(examples.items):,} examples.")
    model = _classifier(flags, examples, seed=flags.seed, steps=flags.steps)
    return model.fit(examples.items, examples.labels)


def classify(flags: Classify, known: Path, unknown: Path) -> None:
    inputs = (path for path in (known, unknown) if not path.is_dir())
    destination = files.output(flags.output, *inputs, flags.model)
    if flags.model and flags.encoder:
        raise InputError("A model holds its own encoder. Give --model or --encoder, not both.")
    examples = _examples(flags, known)
    table, rows, items = _items(flags, unknown, examples.encoder)
    model = load(flags.model) if flags.model else _classifier(flags, examples)
    if flags.model and not isinstance(model.model_, ItemModel):
        raise InputError(f"{flags.model} is a table's model. Use it with `kernmeta predict`.")
    files.note(f"Classifying {len(items):,} items from {len(examples.items):,} examples.")
    adapted = model.adapt(examples.items, examples.labels)
    chances = adapted.predict_proba(items)
    label, confidence = adapted.classes_[chances.argmax(axis=1)], chances.max(axis=1).round(4)
    added = {"label": pd.Series(label, rows), "confidence": pd.Series(confidence, rows)}
    files.write(destination, table, added)
