"""Few-shot learning in JAX: meta-learn an encoder and a prior, then solve a kernel problem."""

import importlib
from typing import TYPE_CHECKING, Any

from kernmeta import encoders, kernels, learners, tasks
from kernmeta.dual import solve_dual
from kernmeta.episodes import Episode, Examples, Tasks
from kernmeta.errors import InputError, KernmetaError, NumericalError
from kernmeta.learners import Learner, gradient_learner, kernel_learner, methods, priors
from kernmeta.solution import Solution
from kernmeta.training import Evaluation, Trained, evaluate, train

if TYPE_CHECKING:
    from kernmeta import convex, sparse  # noqa: F401
    from kernmeta.models import FewShotClassifier, FewShotRegressor, load  # noqa: F401

# These need pandas and scikit-learn, which are slow to import and may be absent.
_MODELS = ("FewShotClassifier", "FewShotRegressor", "load")

__all__ = [
    "Episode",
    "Evaluation",
    "Examples",
    "InputError",
    "KernmetaError",
    "Learner",
    "NumericalError",
    "Solution",
    "Tasks",
    "Trained",
    "encoders",
    "evaluate",
    "gradient_learner",
    "kernel_learner",
    "kernels",
    "learners",
    "methods",
    "priors",
    "solve_dual",
    "tasks",
    "train",
]


def __getattr__(name: str) -> Any:
    if name in ("convex", "sparse"):  # They need much of SciPy.
        return importlib.import_module(f"kernmeta.{name}")
    if name not in _MODELS:
        raise AttributeError(f"module 'kernmeta' has no attribute {name!r}")
    return getattr(importlib.import_module("kernmeta.models"), name)
