import jax
import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn import datasets, linear_model, svm

from kernmeta import InputError, convex
from kernmeta.convex import newton, quadratic, working
from kernmeta.convex.terms import TERMS

X, LABELS = datasets.load_breast_cancer(return_X_y=True)
X = (X - X.mean(axis=0)) / X.std(axis=0)
X = X / np.linalg.norm(X, axis=1, keepdims=True)
Y, (N, P) = 2.0 * LABELS - 1, X.shape
EXACT = {"fit_intercept": False, "tol": 1e-12, "max_iter": 10**6}


def logistic(w, l2, x=X):
    return np.logaddexp(0, -Y * (x @ w)).mean() + l2 / 2 * w @ w


def elastic(w, l1, l2=0, x=X):
    return ((x @ w - Y) ** 2).mean() / 2 + l1 * abs(w).sum() + l2 / 2 * w @ w


def newton_fit(l2, x=X, y=Y, **more):
    options = EXACT | {"C": 1 / (len(y) * l2), "solver": "newton-cholesky"} | more
    return linear_model.LogisticRegression(**options).fit(x, y)


@pytest.mark.parametrize("solver", ["auto", *convex.SOLVERS])
def test_every_solver_reaches_scikit_learns_optimum_and_its_gap_bounds_the_error(solver):
    slow = "smm" in solver
    l2 = 1 / (100 * N) if solver == "auto" or ("-" in solver and not slow) else 1 / N
    lasso = linear_model.ElasticNet(0.011, l1_ratio=10 / 11, **EXACT).fit(X, Y).coef_
    cases = [
        ({"loss": "logistic", "l2": l2}, lambda w: logistic(w, l2), newton_fit(l2).coef_[0]),
        ({"loss": "square", "l1": 0.01, "l2": 0.001}, lambda w: elastic(w, 0.01, 0.001), lasso),
    ]
    for problem, objective, best in cases:
        for budget in (2, 30 if slow else None):
            found = convex.minimize(X, Y, **problem, solver=solver, max_steps=budget)
            error = 1 - objective(best) / objective(found.value)
            assert -1e-12 <= error <= found.gap + 1e-12
            assert found.converged == (found.gap <= 1e-6)
            assert found.objective == pytest.approx(objective(found.value))
        assert error < 0.01 if slow else found.converged
    assert slow or np.array_equal(found.value == 0, lasso == 0)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("solver", ["auto", "catalyst-saga", "quickening-miso", "quickening-svrg"])
def test_a_sparse_lasso_with_a_centre_an_intercept_and_weights(solver):
    rng = np.random.default_rng(0)
    x, centre, weights = X * (abs(X) > 0.15), rng.normal(size=P), rng.integers(3, size=N)
    x[:, 3] = 0
    best = linear_model.Lasso(0.003, tol=1e-13, max_iter=10**6).fit(x, Y - x @ centre, weights)
    options = {"loss": "square", "l1": 0.003, "centre": centre, "weights": weights, "tol": 1e-9}
    found = convex.minimize(
        sparse.coo_array(x), Y, **options, intercept=True, solver=solver, start=np.ones(P)
    )
    assert found.converged
    np.testing.assert_allclose(found.value - centre, best.coef_, atol=1e-4)
    assert found.intercept == pytest.approx(best.intercept_, abs=1e-4)
    assert np.array_equal(found.value == centre, best.coef_ == 0)
    assert convex.minimize(x, Y, **options | {"tol": 1e-8}, intercept=True, start=found).steps == 0


@pytest.mark.parametrize("solver", ["auto", "catalyst-svrg", "quickening-miso"])
def test_multinomial_and_squared_hinge(solver):
    x, y = datasets.load_wine(return_X_y=True)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    best = newton_fit(0.01, x, y, fit_intercept=True)
    options = {"l2": 0.01, "solver": solver, "tol": 1e-10}
    found = convex.minimize(x, y, loss="multinomial", intercept=True, **options)
    np.testing.assert_allclose(found.value, best.coef_.T, atol=1e-4)
    np.testing.assert_allclose(found.intercept, best.intercept_, atol=1e-3)
    best = svm.LinearSVC(C=1 / (2 * N * 0.01), **EXACT).fit(X, Y).coef_[0]
    found = convex.minimize(X, Y, loss="squared_hinge", **options)
    np.testing.assert_allclose(found.value, best, atol=1e-4)


@pytest.mark.parametrize("name", TERMS)
def test_each_loss_agrees_with_its_derivatives_and_its_conjugate(name):
    term, rng = TERMS[name], np.random.default_rng(0)
    scores, change = rng.normal(size=(2, 6, 3))
    y = term.targets(np.arange(6.0) % 3 if term.coupled else np.sign(rng.normal(size=(6, 3))))
    gradient = jax.grad(lambda s: term.value(s, y).sum())
    slope, bent = jax.jit(lambda s, d: jax.jvp(gradient, (s,), (d,)))(scores, change)
    u = term.slope(scores, y)
    np.testing.assert_allclose([u, term.bend(u, y, change)], [slope, bent], atol=1e-5)
    fenchel = (u * scores - term.conjugate(u, y)).sum(axis=1)
    np.testing.assert_allclose(fenchel, term.value(scores, y), atol=1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_auto_solves_wild_scales_and_constant_and_duplicate_columns(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    n = 8000 if seed % 2 else 200  # The larger starts in float32.
    unit = rng.normal(size=(n, 20))
    unit[:, 0], unit[:, 1], unit[:, 2] = 1, unit[:, 3], 0
    y = np.sign(unit @ rng.normal(size=20) + 3 * rng.normal(size=n))
    x = unit * np.r_[1, 10, 1, 10, np.logspace(-6, 6, 16)]
    penalty = [{"l2": 1e-4}, {"l1": 1e-3}, {}][seed // 2 % 3]
    loss = "logistic" if seed < 6 else "square"
    found = convex.minimize(x, y, loss=loss, **penalty, intercept=seed % 4 == 0)
    assert found.converged
    if not penalty:
        same = convex.minimize(unit, y, loss=loss)
        assert found.objective == pytest.approx(same.objective, rel=2e-6)


@pytest.mark.parametrize("kind", [np.float32, sparse.csr_array])
def test_the_methods_for_many_columns_agree_with_those_for_few(kind, monkeypatch):
    problems = [
        {"loss": "logistic", "l2": 1e-4},
        {"loss": "logistic", "l1": 1e-3, "intercept": True},
    ]
    problems.append({"loss": "multinomial", "l1": 1e-2})
    few = [convex.minimize(X, Y if p["loss"] == "logistic" else LABELS, **p) for p in problems]
    best = linear_model.LogisticRegression(
        C=1e3 / N, l1_ratio=1, solver="saga", tol=1e-7, max_iter=10**4
    )
    np.testing.assert_allclose(few[1].value, best.fit(X, Y).coef_[0], atol=0.02)
    monkeypatch.setattr(newton, "MAX_HESSIAN", 0)
    monkeypatch.setattr(working, "_FEW", 8)
    monkeypatch.setattr(working, "_MAX_PIVOTED", 6)
    for problem, expected in zip(problems, few, strict=True):
        found = convex.minimize(kind(X), Y if problem["loss"] == "logistic" else LABELS, **problem)
        assert found.converged and found.objective == pytest.approx(expected.objective, rel=2e-6)


@pytest.mark.parametrize("seed", range(20))
def test_pivoting_meets_the_optimality_conditions_with_more_columns_than_rows(seed):
    rng = np.random.default_rng(seed)
    x, y, l1 = rng.normal(size=(15, 40)), rng.normal(size=15), np.full(40, 10 ** rng.uniform(-3, 0))
    start = rng.normal(size=40) * (seed % 2)
    w = quadratic.by_pivoting(x.T @ x, x.T @ (x @ start - y), start, l1, 1e-9)
    assert quadratic.violation(w, x.T @ (x @ w - y), l1).max() < 1e-7


def test_no_minimum_is_never_called_converged_and_an_exact_fit_is():
    for loss, y in [("logistic", np.sign(X[:, 0])), ("multinomial", X[:, 0] > 0)]:
        found = convex.minimize(X, y, loss=loss)
        assert not found.converged and found.gap == 1
    found = convex.minimize(X, X @ np.arange(P), loss="square")
    assert found.converged
    np.testing.assert_allclose(found.value, np.arange(P), atol=1e-5)


@pytest.mark.parametrize("solver", ["auto", "svrg", "quickening-miso"])
def test_a_group_penalty_meets_its_optimality_conditions(solver):
    groups = np.arange(P) % 10
    penalty = convex.group_lasso(groups, 0.03)
    found = convex.minimize(sparse.csr_array(X), Y, loss="square", penalty=penalty, solver=solver)
    pull = np.sqrt(np.bincount(groups, (X.T @ (X @ found.value - Y) / N) ** 2))
    used = np.bincount(groups, abs(found.value)) > 0
    assert found.converged and 0 < used.sum() < 10
    assert np.allclose(pull[used], 0.03, rtol=1e-3) and (pull[~used] < 0.03).all()


@pytest.mark.parametrize("solver", ["auto", "saga"])
def test_a_users_prox_runs_on_the_host_and_stops_on_the_residual(solver):
    def prox(v, step):
        assert type(v) is np.ndarray and v.dtype == float
        return np.maximum(v, 0)

    x, y = -X[:40, :6], Y[:40]
    found = convex.minimize(x, y, loss="square", penalty=convex.Penalty(prox), solver=solver)
    assert (found.criterion, found.converged) == ("fixed-point residual", True)
    np.testing.assert_allclose(found.value, optimize.nnls(x, y)[0], atol=1e-3)


def test_wrappers_speed_up_a_users_solver_and_every_stopping_rule_converges():
    def step(problem, state, rng):
        return state._replace(w=problem.descend(state.w))

    own = convex.Solver(lambda problem, w, old: convex.Iterate(w), step)

    def passes(solver, **problem):
        found = convex.minimize(X, Y, **problem or {"loss": "logistic", "l2": 1e-4}, solver=solver)
        assert found.converged
        return found.steps

    assert passes(convex.quickening(own)) < passes(convex.catalyst(own)) < passes(own) / 4
    for stop in ("absolute", "relative"):
        passes(convex.catalyst(convex.svrg(), stop=stop))
        passes(convex.catalyst(convex.svrg(), stop=stop), loss="square", l1=0.01)
    hard = {"loss": "logistic", "l2": 1 / (100 * N)}
    assert (
        max(passes(f"{w}-svrg", **hard) for w in ("catalyst", "quickening"))
        < passes("svrg", **hard) / 2
    )


def test_smm_takes_a_users_surrogate():
    def exact(problem):  # A square loss is its own tightest bound.
        def at(batch, w):
            x = batch.data.rows.x
            return x.T @ (batch.data.weight * x), x.T @ (batch.data.weight * batch.data.y)

        return convex.Surrogate(at, lambda p, w: np.linalg.solve(p[0] + 0.01 * np.eye(P), p[1]))

    best = convex.minimize(X, Y, loss="square", l2=0.01).objective
    found = convex.minimize(X, Y, loss="square", l2=0.01, solver=convex.smm(exact), max_steps=30)
    assert found.objective < 1.1 * best


def test_the_moreau_envelope_of_a_quadratic():
    w, problem = np.linspace(-1, 1, P), convex.problem(X, Y, loss="square")
    point = np.linalg.solve(X.T @ X / N + 0.1 * np.eye(P), X.T @ Y / N + 0.1 * w)
    found = convex.moreau_envelope(problem, w, 0.1)
    assert found.value == pytest.approx(elastic(point, 0) + 0.05 * ((point - w) ** 2).sum())
    np.testing.assert_allclose(found.gradient, 0.1 * (w - point), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.where(np.arange(N)[:, None] == 7, np.nan, X)}, "Row 7 of x is NaN"),
        ({"x": sparse.csr_array(np.where(np.eye(N, P), np.inf, X))}, "Row 0 of x"),
        ({"y": np.where(np.arange(N) == 3, np.inf, Y)}, r"y\[3\] is NaN or infinite"),
        ({"y": LABELS}, "labels of -1 and 1, but y holds 0"),
        ({"loss": "multinomial"}, "labels 0, 1, 2 and so on, but y holds -1"),
        ({"y": Y.astype(str)}, "y must hold real numbers"),
        ({"y": Y[1:]}, "y must have 569 rows"),
        ({"l1": -1}, "cannot be negative"),
        ({"solver": "sgd"}, "Unknown solver 'sgd'.*catalyst-svrg"),
        ({"solver": "miso"}, "miso needs l2 > 0"),
        ({"centre": np.ones(3)}, r"centre must have shape \(30,\)"),
        ({"weights": -np.ones(N)}, "weights cannot be negative"),
        ({"penalty": convex.group_lasso([0, 1], 1)}, "x has 30 columns"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        convex.minimize(**{"x": X, "y": Y, "loss": "logistic"} | change)


@pytest.mark.parametrize("smoothing", [0, -1.0, np.inf, np.array(-1.0)])
def test_a_smoothing_that_is_not_positive_is_refused(smoothing):
    with pytest.raises(InputError, match="smoothing must be positive"):
        solver = convex.catalyst(convex.ista(), smoothing=smoothing)
        convex.minimize(np.eye(2), [1.0, 2.0], loss="square", solver=solver)
