"""Learners: how a model adapts to a support set, and what meta-training minimises."""

from kernmeta.learners import priors
from kernmeta.learners.base import Info, Learner, Prediction
from kernmeta.learners.kernel import kernel_learner
from kernmeta.learners.methods import METHODS, metaprox

__all__ = ["METHODS", "Info", "Learner", "Prediction", "kernel_learner", "metaprox", "priors"]
