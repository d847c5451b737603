"""What a good statistician would fit to a grouped table.

Each function takes training rows and returns `predict(support_x, support_y, query_x)` for one new
group. The mixed models are written out, because statsmodels takes minutes over independent slopes
and refuses collinear columns; a test checks them against it.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import optimize, special, stats
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_predict
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

Predict = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def encoder() -> Pipeline:
    """Standardised numbers with marks for gaps, and one-hot categories."""
    numbers = SimpleImputer(add_indicator=True), make_column_selector(dtype_include="number")
    one_hot = OneHotEncoder(drop="if_binary", handle_unknown="ignore", sparse_output=False)
    categories = one_hot, make_column_selector(dtype_exclude="number")
    return make_pipeline(make_column_transformer(numbers, categories), StandardScaler())


def _with_one(x: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(x)), x])


def _tuned(model: object, grid: object, scoring: str, *rows: np.ndarray) -> GridSearchCV:
    x, y, group = rows
    return GridSearchCV(model, grid, scoring=scoring, cv=GroupKFold(5)).fit(x, y, groups=group)


def pooled_ridge(x: np.ndarray, y: np.ndarray, group: np.ndarray) -> Predict:
    grid = {"alpha": np.logspace(-2, 4, 7)}
    model = _tuned(Ridge(), grid, "neg_mean_squared_error", x, y, group)
    return lambda support, known, query: model.predict(query)


def pooled_logistic(x: np.ndarray, y: np.ndarray, group: np.ndarray) -> Predict:
    grid = {"C": np.logspace(-3, 2, 6)}
    model = _tuned(LogisticRegression(max_iter=1000), grid, "neg_log_loss", x, y, group)
    return lambda support, known, query: model.predict_proba(query)[:, 1]


def mixed(x: np.ndarray, y: np.ndarray, group: np.ndarray, effects: str = "intercept") -> Predict:
    """A linear mixed model by maximum likelihood: "intercept", "independent" or "correlated".

    The random effects' covariance is `noise * root @ root.T`. The noise and the fixed effects are
    profiled out, and the latter have a slight ridge, for collinear columns.
    """
    rows = np.column_stack([_with_one(x), y])
    size = 1 if effects == "intercept" else x.shape[1] + 1
    moments = np.stack([rows[group == g].T @ rows[group == g] for g in np.unique(group)])
    cross, total, eye = moments[:, :size], moments.sum(axis=0), np.eye(size)
    free = np.tril_indices(size) if effects == "correlated" else np.diag_indices(size)

    def profile(entries: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        root = np.zeros((size, size))
        root[free] = entries
        half = root.T @ cross
        inner = eye + half[:, :, :size] @ root
        solved = np.linalg.solve(inner, half)
        reduced = total - np.tensordot(half, solved, ((0, 1), (0, 1)))
        reduced[:-1, :-1] += 0.01 * np.eye(len(reduced) - 1)
        fixed = np.linalg.solve(reduced[:-1, :-1], reduced[:-1, -1])
        residual = np.append(-fixed, 1)
        noise = residual @ reduced @ residual / len(y)
        whitened = cross - cross[:, :, :size] @ root @ solved
        pulls = whitened @ residual
        slope = 2 * (whitened[:, :, :size].sum(axis=0) - pulls.T @ pulls / noise) @ root
        deviance = len(y) * np.log(noise) + np.linalg.slogdet(inner)[1].sum()
        return deviance, slope[free], root, fixed

    start = np.diag([1.0] + [0.2] * (size - 1))[free]
    found = optimize.minimize(
        lambda v: profile(v)[:2], start, jac=True, method="L-BFGS-B", options={"maxiter": 200}
    )
    *_, root, fixed = profile(found.x)

    def predict(support: np.ndarray, known: np.ndarray, query: np.ndarray) -> np.ndarray:
        support, query = _with_one(support), _with_one(query)
        a, b = support[:, :size] @ root, query[:, :size] @ root
        return query @ fixed + b @ np.linalg.solve(eye + a.T @ a, a.T @ (known - support @ fixed))

    return predict


def boosting(x: np.ndarray, y: np.ndarray, group: np.ndarray) -> Predict:
    """Boosted trees, plus the group's mean residual, shrunk as held-out groups advise."""
    trees = HistGradientBoostingRegressor(early_stopping=False, min_samples_leaf=10)
    grid = [{"max_depth": [depth], "max_iter": [count]} for depth, count in _TREES]
    model = _tuned(trees, grid, "neg_mean_squared_error", x, y, group).best_estimator_
    residuals = y - cross_val_predict(model, x, y, groups=group, cv=GroupKFold(5))
    shift = mixed(x[:, :0], residuals, group)
    return lambda support, known, query: (
        model.predict(query) + shift(support[:, :0], known - model.predict(support), query[:, :0])
    )


_TREES = [(2, 40), (2, 150), (4, 40), (4, 150)]


def mixed_logistic(x: np.ndarray, y: np.ndarray, group: np.ndarray, slopes: bool) -> Predict:
    """Normal random effects, integrated out over fixed quasi-random draws."""
    design, size = _with_one(x), x.shape[1] + 1 if slopes else 1
    draws = stats.norm.ppf(stats.qmc.Sobol(size, seed=0).random(512 if slopes else 128)).T
    member = (np.unique(group)[:, None] == group).astype(float)

    def logits(v: np.ndarray, design: np.ndarray) -> np.ndarray:
        return (design @ v[size:])[:, None] + (design[:, :size] * v[:size]) @ draws

    def cost(v: np.ndarray) -> tuple[float, np.ndarray]:
        scores = logits(v, design)
        fits = member @ special.log_expit((2 * y[:, None] - 1) * scores)
        pull = (member.T @ special.softmax(fits, axis=1)) * (y[:, None] - special.expit(scores))
        slope = np.append(np.sum(design[:, :size] * (pull @ draws.T), 0), pull.sum(1) @ design)
        return v @ v / 2 - special.logsumexp(fits, axis=1).sum(), v - slope

    start = np.concatenate([[1.0], np.full(size - 1, 0.1), np.zeros(design.shape[1])])
    v = optimize.minimize(cost, start, jac=True, method="L-BFGS-B", options={"maxiter": 60}).x

    def predict(support: np.ndarray, known: np.ndarray, query: np.ndarray) -> np.ndarray:
        fits = special.log_expit((2 * known[:, None] - 1) * logits(v, _with_one(support)))
        return special.expit(logits(v, _with_one(query))) @ special.softmax(fits.sum(axis=0))

    return predict


REGRESSORS: dict[str, Callable[..., Predict]] = {
    "pooled ridge": pooled_ridge,
    "random intercept": mixed,
    "independent slopes": partial(mixed, effects="independent"),
    "correlated slopes": partial(mixed, effects="correlated"),
    "boosting": boosting,
}
CLASSIFIERS: dict[str, Callable[..., Predict]] = {
    "pooled logistic": pooled_logistic,
    "logistic, random intercept": partial(mixed_logistic, slopes=False),
    "logistic, independent slopes": partial(mixed_logistic, slopes=True),
}
