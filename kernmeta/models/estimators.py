"""`FewShotRegressor`, `FewShotClassifier` and their files, with scikit-learn's manners."""

import copy
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from sklearn import exceptions
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from kernmeta import storage
from kernmeta.encoders.ckn import CKN
from kernmeta.encoders.pretrained import Pretrained
from kernmeta.errors import InputError, choose
from kernmeta.models.items import ItemModel
from kernmeta.models.tables import TableModel, labelled


class NotFittedError(InputError, exceptions.NotFittedError):
    """A model that has not been fitted."""


class _FewShot(BaseEstimator):
    model_: Any

    def _fitted(self) -> Any:
        if not hasattr(self, "model_"):
            raise NotFittedError(f"This {type(self).__name__} has learned nothing yet. Call fit.")
        return self.model_

    def _holding(self, model: Any) -> Self:
        other = copy.copy(self)
        other.model_ = model
        return other

    def adapt(self, X: Any, y: Any, groups: Any = None) -> Self:
        """A new predictor that knows these labelled rows, in place of any it knew before.

        With `groups`, one call serves many groups. Rows whose target is missing are passed over.
        """
        return self._holding(self._fitted().adapt(X, y, groups))

    def save(self, path: str | Path) -> None:
        """Writes one safetensors file, with any labelled rows that `adapt` was given."""
        model = self._fitted()
        arrays, facts = model.saved()
        # An encoder that is an object is among the model's arrays; its name stands for it here.
        settings = {
            name: int(value) if isinstance(value, int | np.integer) else value and _name(value)
            for name, value in self.get_params(deep=False).items()
        }
        facts = {
            "estimator": type(self).__name__,
            "settings": settings,
            "kind": next(name for name, kind in _KINDS.items() if isinstance(model, kind)),
            "model": facts,
        }
        storage.save(Path(path).expanduser(), storage.flatten(arrays), facts)


def _name(encoder: Any) -> str:
    return encoder.name if isinstance(encoder, Pretrained | CKN) else str(encoder)


class FewShotRegressor(RegressorMixin, _FewShot):
    """Learns from many groups how to predict a number for a new group from a few of its rows.

    Args:
        seed: Fixes everything random.
        steps: The most meta-steps for a member of the ensemble.
    """

    def __init__(self, seed: int = 0, steps: int = 1000):
        self.seed = seed
        self.steps = steps

    def fit(self, X: Any, y: Any, groups: Any, time: Any = None) -> Self:
        """Meta-trains on at least eight groups, and calibrates on those that each member left out.

        Args:
            X: A data frame of numbers, categories, dates and gaps, or an array.
            y: The target. Rows where it is missing are passed over.
            groups: Each row's group.
            time: Each row's time, so that only a group's past is used to predict it. By default,
                the column of dates in `X`, if there is one. False makes rows interchangeable.
        """
        self.model_ = TableModel.fit(labelled(X, y, groups, time, False), self.steps, self.seed)
        return self

    def predict(self, X: Any, groups: Any = None) -> Float[np.ndarray, " m"]:
        """A value for each row. A group with no labelled rows gets the prior's."""
        model = self._fitted()
        return model.values(model.vote(X, groups))

    def predict_interval(
        self, X: Any, level: float = 0.9, groups: Any = None
    ) -> tuple[Float[np.ndarray, " m"], Float[np.ndarray, " m"]]:
        """The ends of intervals that hold this share of new groups' values."""
        model = self._fitted()
        return model.interval(model.vote(X, groups), level)


class FewShotClassifier(ClassifierMixin, _FewShot):
    """Tells new classes apart from a few examples of each, or known classes in a new group.

    For new classes, `adapt` is enough, and `fit` on other classes may improve it. For a table whose
    groups share their classes, `fit` with `groups` comes first, as for `FewShotRegressor`.

    Args:
        encoder: A Hugging Face name, a folder, what `encoders.pretrained.pretrained` returns,
            or a `CKN`. `X` is then pictures or strings. With None, `X` holds features.
        seed: Fixes everything random.
        steps: The most meta-steps for the head, or for a member of the ensemble.
    """

    def __init__(
        self, encoder: str | Path | Pretrained | CKN | None = None, seed: int = 0, steps: int = 1000
    ):
        self.encoder = encoder
        self.seed = seed
        self.steps = steps

    def fit(self, X: Any, y: Any, groups: Any = None, time: Any = None) -> Self:
        """Meta-trains the head on at least eight other classes or, with `groups`, fits a table."""
        if groups is None and time is None:
            self.model_ = ItemModel.untrained(self.encoder).fit(X, y, self.steps, self.seed)
        elif groups is None or self.encoder is not None:
            raise InputError("groups and time are for tables: give groups, and no encoder.")
        else:
            self.model_ = TableModel.fit(labelled(X, y, groups, time, True), self.steps, self.seed)
        return self

    def adapt(self, X: Any, y: Any, groups: Any = None) -> Self:
        """A new predictor that knows these labelled examples, in place of any it knew before."""
        model = getattr(self, "model_", None) or ItemModel.untrained(self.encoder)
        return self._holding(model.adapt(X, y, groups))

    @property
    def classes_(self) -> np.ndarray:
        """The classes, in the order of `predict_proba`'s columns."""
        return np.array(self._fitted().classes)

    @property
    def approximation_(self) -> float:
        """The share of the kernel that is left out, past 6,144 examples; otherwise 0."""
        return getattr(self._fitted(), "approximation", 0.0)

    def predict_proba(self, X: Any, groups: Any = None) -> Float[np.ndarray, "m classes"]:
        """Each row's probability for each of `classes_`."""
        return self._fitted().probabilities(X, groups)

    def predict(self, X: Any, groups: Any = None) -> np.ndarray:
        """Each row's likeliest class."""
        return self.classes_[self._fitted().scores(X, groups).argmax(axis=1)]


_KINDS: dict[str, Any] = {"table": TableModel, "items": ItemModel}
_ESTIMATORS = {kind.__name__: kind for kind in (FewShotRegressor, FewShotClassifier)}


def load(path: str | Path) -> Any:
    """Reads the estimator that `save` wrote. The file holds arrays and JSON, and never code."""
    arrays, facts = storage.load(Path(path).expanduser())
    if "estimator" not in facts:
        raise InputError(f"{path} is not a model but a checkpoint. Give a file from `fit`.")
    estimator = choose("estimator", facts["estimator"], _ESTIMATORS)(**facts["settings"])
    estimator.model_ = choose("model", facts["kind"], _KINDS).restore(arrays, facts["model"])
    return estimator
