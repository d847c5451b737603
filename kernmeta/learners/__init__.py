"""Learners: how a model adapts to a support set, and what meta-training minimises."""

from kernmeta.learners import methods, priors
from kernmeta.learners.base import Info, Learner, Prediction
from kernmeta.learners.gradient import gradient_learner
from kernmeta.learners.kernel import kernel_learner
from kernmeta.learners.methods import METHODS

__all__ = [
    "METHODS",
    "Info",
    "Learner",
    "Prediction",
    "gradient_learner",
    "kernel_learner",
    "methods",
    "priors",
]
