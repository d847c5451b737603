"""Fit, adapt and predict for users' own tables, photos and text; and the model file."""

from kernmeta.errors import require

require("pandas", "tables")
require("pyarrow", "tables")
require("sklearn", "tables")

from kernmeta.models.estimators import FewShotClassifier, FewShotRegressor, load  # noqa: E402

__all__ = ["FewShotClassifier", "FewShotRegressor", "load"]
