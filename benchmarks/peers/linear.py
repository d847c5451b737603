"""Linear models in scikit-learn, Cyanure and skglm. Each gets the layout that it likes, for free.

A peer is a function from a tolerance to weights. The likeliest winners come first.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

Peers = Iterator[tuple[str, Callable[[float], np.ndarray]]]


def _columns(x: Any) -> Any:
    return sparse.csc_matrix(x) if sparse.issparse(x) else np.asfortranarray(x)


def _rows(x: Any) -> Any:
    return sparse.csr_matrix(x, shape=x.shape) if sparse.issparse(x) else x


def _fit(kind: type, x: Any, y: np.ndarray, **options: Any) -> Callable[[float], np.ndarray]:
    return lambda tol: kind(fit_intercept=False, tol=tol, **options).fit(x, y).coef_


def sklearn(x: Any, y: np.ndarray, loss: str, l2: float = 0, l1: float = 0) -> Peers:
    from sklearn.linear_model import Lasso, LogisticRegression, Ridge

    (n, p), dense = x.shape, not sparse.issparse(x)
    if l1:
        for gram in [True, False][not dense :]:
            options = {"alpha": l1, "precompute": gram, "copy_X": False, "max_iter": 10**5}
            yield f"scikit-learn {'Gram' if gram else 'CD'}", _fit(Lasso, _columns(x), y, **options)
    elif loss == "square":
        solver = "cholesky" if p <= 5000 else "sparse_cg"
        yield f"scikit-learn {solver}", _fit(Ridge, x, y, alpha=n * l2, solver=solver, copy_X=False)
    else:
        solvers = ["newton-cholesky"] * bool(p * (y.max() + 1) <= 3000) + ["newton-cg", "lbfgs"]
        for solver in solvers[:1] + ["liblinear"] * (loss == "logistic") + solvers[1:]:
            options = {"C": 1 / (n * l2), "dual": solver == "liblinear", "max_iter": 10**4}
            yield (
                f"scikit-learn {solver}",
                _fit(LogisticRegression, _rows(x), y, solver=solver, **options),
            )


def cyanure(x: Any, y: np.ndarray, loss: str, l2: float = 0, l1: float = 0) -> Peers:
    from cyanure import estimators

    kind = estimators.Regression if loss == "square" else estimators.Classifier
    name = "multiclass-logistic" if loss == "multinomial" else loss
    options: dict[str, Any] = {"penalty": "l1" if l1 else "l2", "lambda_1": l1 or l2}
    options |= {} if loss == "square" else {"loss": name}
    options |= {"verbose": False, "max_iter": 150, "duality_gap_interval": 5}
    for solver in ("qning-miso", "catalyst-miso"):
        fit = _fit(kind, _rows(x), y, solver=solver, **options)
        yield f"Cyanure {solver}", lambda tol, fit=fit: fit(tol).T  # type: ignore[misc]


def skglm(x: Any, y: np.ndarray, loss: str, l2: float = 0, l1: float = 0) -> Peers:
    from skglm import Lasso

    if l1:
        Lasso(l1, fit_intercept=False).fit(_columns(x[:50]), y[:50])  # Numba compiles here.
        yield "skglm", _fit(Lasso, _columns(x), y, alpha=l1, max_iter=1000)
