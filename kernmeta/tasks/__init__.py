"""Distributions over episodes, sampled on the device."""

from kernmeta.tasks.grouped import classes, groups
from kernmeta.tasks.series import forecasts
from kernmeta.tasks.sinusoids import sine

__all__ = ["classes", "forecasts", "groups", "sine"]
