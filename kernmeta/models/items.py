"""Photos, texts or feature vectors of new classes: from a user's items to the head, and back."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int, PyTree

from kernmeta import linalg, storage
from kernmeta.datasets import cells
from kernmeta.encoders.ckn import CKN
from kernmeta.encoders.pretrained import Pretrained, pretrained
from kernmeta.errors import InputError, at_least
from kernmeta.models import calibration, head
from kernmeta.models.columns import Column, Columns
from kernmeta.models.targets import as_column, classes_of

MAX_EXAMPLES = 100_000
MAX_CLASSES = 1000
_ENCODERS: dict[str, Any] = {"pretrained": Pretrained, "ckn": CKN.restore}
_POWER = 3.0  # For the untrained head, until held-out examples say otherwise.


class Space(NamedTuple):
    """Features are centred, and scaled to a mean squared length of 1, which the kernel expects."""

    centre: Float[np.ndarray, " d"]
    radius: Float[np.ndarray, ""]

    @classmethod
    def of(cls, x: Float[np.ndarray, "n d"]) -> "Space":
        radius = np.sqrt(x.var(axis=0, dtype=float).sum())
        return cls(x.mean(axis=0, dtype=float), np.array(radius or 1.0))

    def place(self, x: Float[np.ndarray, "n d"]) -> Float[np.ndarray, "n d"]:
        if x.shape[1] != len(self.centre):
            raise InputError(f"X has {x.shape[1]} features, not {len(self.centre)}.")
        # The kernel is 0 long before the clip, which keeps squares within float32.
        return np.clip((x - self.centre) / self.radius, -1e6, 1e6).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class ItemModel:
    """An encoder, a head, and any examples. A `trained` head keeps its columns and its space."""

    encoder: Pretrained | CKN | None
    trained: bool = False
    columns: Columns | None = None
    space: Any = None
    params: PyTree = None
    start: float = _POWER
    x: Any = None
    labels: Any = None
    known: Sequence[Any] = ()

    @classmethod
    def untrained(cls, encoder: str | Path | Pretrained | CKN | None) -> "ItemModel":
        return cls(pretrained(encoder) if isinstance(encoder, str | Path) else encoder)

    def _features(self, items: Any) -> Float[np.ndarray, "n d"]:
        if self.encoder is not None:
            return linalg.unit_rows(self.encoder(items))
        if self.columns is not None:
            return self.columns.encode(items)
        x = np.asarray(items)
        if x.dtype.kind not in "biuf" or x.ndim < 2:
            raise InputError(
                "With no encoder, X must be numbers of shape [items, features]. For photos or "
                "text, give encoder=."
            )
        if not (finite := np.isfinite(x)).all():
            raise InputError(f"Row {np.argwhere(~finite)[0, 0]} of X is NaN or infinite.")
        return x.reshape(len(x), np.prod(x.shape[1:]))

    def _placed(self, items: Any) -> tuple["ItemModel", Float[np.ndarray, "n d"]]:
        """The items in the head's space, which an untrained model takes from them."""
        if self.trained:
            return self, self.space.place(self._features(items))
        tabular = self.encoder is None and isinstance(items, pd.DataFrame)
        model = ItemModel(self.encoder, columns=Columns.learn(items) if tabular else None)
        x = model._features(items)
        space, params = Space.of(x), head.untrained(x.shape[1])
        return dataclasses.replace(model, space=space, params=params), space.place(x)

    def fit(self, items: Any, y: Any, steps: int, seed: int) -> "ItemModel":
        at_least(1, steps=steps)
        labels, _ = _labels(y, len(items))
        model, x = self._placed(items)
        params, power = head.meta_train(x, labels, steps, seed)
        return dataclasses.replace(model, trained=True, params=params, start=power)

    def adapt(self, items: Any, y: Any, groups: Any) -> "ItemModel":
        _refuse(groups)
        labels, classes = _labels(y, len(items))
        if len(labels) > MAX_EXAMPLES or len(classes) > MAX_CLASSES:
            raise InputError(
                f"There are {len(labels):,} examples of {len(classes):,} classes, and the limits "
                f"are {MAX_EXAMPLES:,} and {MAX_CLASSES:,}. Keep a sample."
            )
        model, x = self._placed(items)
        return dataclasses.replace(model, x=x, labels=labels, known=classes)

    @property
    def classes(self) -> Sequence[Any]:
        if not self.known:
            raise InputError("This model has no examples yet. Call adapt with some of each class.")
        return self.known

    @functools.cached_property
    def _adapted(self) -> PyTree:
        assert self.classes
        return head.solve(self.params, self.x, self.labels)

    @property
    def approximation(self) -> float:
        return float(self._adapted[1].approximation)

    @functools.cached_property
    def _power(self) -> float:
        return head.power(self.params, self.x, self.labels, self.start)

    def scores(self, items: Any, groups: Any) -> Float[np.ndarray, "m c"]:
        """Logits, before the calibration that only probabilities need."""
        _refuse(groups)
        return head.logits(self.params, self._adapted[0], self.space.place(self._features(items)))

    def probabilities(self, items: Any, groups: Any) -> Float[np.ndarray, "m c"]:
        return calibration.tempered(self.scores(items, groups), self._power)

    def saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Arrays and JSON values, for `restore`. The encoder's weights are among them."""
        arrays = {name: getattr(self, name) for name in ("space", "params", "x", "labels")}
        encoder = self.encoder and {"name": self.encoder.name, "config": self.encoder.config}
        kind = "ckn" if isinstance(self.encoder, CKN) else "pretrained"
        return {**arrays, "encoder": self.encoder and dict(self.encoder.arrays)}, {
            "encoder": encoder and {"kind": kind, **encoder},
            "trained": self.trained,
            "columns": self.columns and [rule._asdict() for rule in self.columns.rules],
            "power": self.start,
            "classes": self.known,
        }

    @classmethod
    def restore(cls, arrays: Mapping[str, np.ndarray], facts: Mapping[str, Any]) -> "ItemModel":
        encoder, space = facts["encoder"], Space(**storage.under("space", arrays))
        if encoder and encoder["kind"] not in _ENCODERS:
            raise InputError(f"The model has a {encoder['kind']} encoder. Upgrade kernmeta.")
        weights = storage.under("encoder", arrays)
        return cls(
            encoder and _ENCODERS[encoder["kind"]](encoder["name"], encoder["config"], weights),
            facts["trained"],
            facts["columns"] and Columns(tuple(Column(**rule) for rule in facts["columns"])),
            space,
            storage.unflatten(head.untrained(len(space.centre)), storage.under("params", arrays)),
            facts["power"],
            arrays.get("x"),
            arrays.get("labels"),
            facts["classes"],
        )


def _labels(y: Any, rows: int) -> tuple[Int[np.ndarray, " n"], list]:
    column = as_column(y, "y", rows)
    labels, classes = classes_of(column)
    if (labels < 0).any():
        cells.refuse(column, labels < 0, "where a label is needed. Fill it in, or leave it out")
    if len(classes) < 2:
        raise InputError(f"There must be examples of two or more classes, not of {classes}.")
    return labels, classes


def _refuse(groups: Any) -> None:
    if groups is not None:
        raise InputError("groups= is for a table. Call fit with groups first.")
