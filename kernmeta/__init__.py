"""Few-shot learning in JAX: meta-learn an encoder and a prior, then solve a kernel problem.

Each name is imported when it is first used, so that a program waits only for what it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernmeta import convex, datasets, encoders, kernels, learners, sparse, tasks, training
    from kernmeta.dual import solve_dual
    from kernmeta.episodes import Episode, Examples, Tasks
    from kernmeta.errors import InputError, KernmetaError, NumericalError
    from kernmeta.learners import Learner, gradient_learner, kernel_learner, methods, priors
    from kernmeta.models import FewShotClassifier, FewShotRegressor, load
    from kernmeta.solution import Solution
    from kernmeta.training import Evaluation, Trained, evaluate, train

_PACKAGES = "convex", "datasets", "encoders", "kernels", "learners", "sparse", "tasks", "training"
_NAMES = {
    "dual": ("solve_dual",),
    "episodes": ("Episode", "Examples", "Tasks"),
    "errors": ("InputError", "KernmetaError", "NumericalError"),
    "learners": ("Learner", "gradient_learner", "kernel_learner", "methods", "priors"),
    "models": ("FewShotClassifier", "FewShotRegressor", "load"),
    "solution": ("Solution",),
    "training": ("Evaluation", "Trained", "evaluate", "train"),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
# The estimators need an extra, which `import *` must not ask for.
__all__ = [name for name, module in _HOMES.items() if module != "models"]
__all__ += ["encoders", "kernels", "learners", "tasks"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES and name not in _PACKAGES:
        raise AttributeError(f"module 'kernmeta' has no attribute {name!r}")
    module = importlib.import_module(f"kernmeta.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return sorted({*globals(), *_PACKAGES, *_HOMES})
