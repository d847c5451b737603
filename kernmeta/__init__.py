"""Few-shot learning in JAX: meta-learn an encoder and a prior, then solve a kernel problem."""

from kernmeta import encoders, kernels, learners, tasks
from kernmeta.dual import solve_dual
from kernmeta.episodes import Episode, Examples, Tasks
from kernmeta.errors import InputError, KernmetaError, NumericalError
from kernmeta.learners import Learner, gradient_learner, kernel_learner, methods, priors
from kernmeta.solution import Solution
from kernmeta.training import Evaluation, Trained, evaluate, train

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
