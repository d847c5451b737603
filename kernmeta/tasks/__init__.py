"""Distributions over episodes, sampled on the device."""

from kernmeta.tasks.augmentation import Augmentation
from kernmeta.tasks.grouped import classes, groups
from kernmeta.tasks.pictures import head_poses, images
from kernmeta.tasks.series import forecasts
from kernmeta.tasks.sinusoids import sine

__all__ = ["Augmentation", "classes", "forecasts", "groups", "head_poses", "images", "sine"]
