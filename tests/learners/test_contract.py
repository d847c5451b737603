"""What every method must do. To test your own, add it to `METHODS`."""

import re
from functools import partial

import jax
import numpy as np
import optax
import pytest

from kernmeta import Episode, Examples, InputError, encoders, evaluate, tasks, train
from kernmeta.learners.methods import CLASSIFIERS, METHODS
from kernmeta.training.step import Carry, meta_step
from tests import helpers
from tests.helpers import KEY, assert_close, assert_identical, episode

ENCODER = encoders.mlp((8, 4), "tanh")
CASES = [(name, True) for name in METHODS]
CASES += [(name, False) for name in ("metaprox", "dkt_rbf", "dkt_spectral", "maml", "reptile")]


@pytest.mark.parametrize(("name", "classify"), CASES)
def test_finite_and_blind_to_order_padding_and_other_queries(name, classify):
    learner, plain = METHODS[name](ENCODER, classify=classify), episode(classify)
    params, state = jax.jit(learner.init)(KEY, plain)

    def outputs(e, x):
        adapted, info = learner.adapt(params, state, e.support, KEY)
        loss, _ = learner.objective(params, state, e, KEY)
        return learner.predict(params, state, adapted, x).scores[:4], loss, info.converged

    def gradient(e):
        return jax.grad(lambda p: learner.objective(p, state, e, KEY)[0])(params)

    def padded(rows, order):
        x, y = (np.r_[a[order], np.full_like(a[:2], np.nan)] for a in rows[:2])
        return Examples(x, y, np.r_[np.ones(len(rows.y)), 0, 0])

    changed = Episode(padded(plain.support, [4, 2, 0, 5, 1, 3]), padded(plain.query, slice(None)))
    outliers = np.r_[plain.query.x, np.full((50, 3), 100, np.float32)]
    scores, loss, converged = jax.jit(outputs)(plain, plain.query.x)
    again, grads = jax.jit(lambda e, x: (outputs(e, x), gradient(e)))(changed, outliers)
    assert converged
    assert scores.shape == plain.query.y.shape
    assert_close(again[0], scores, 1e-3)
    assert_close(again[1], loss, 1e-3)
    leaves = jax.tree.leaves(grads)
    assert all(g.dtype == np.float32 and np.isfinite(g).all() for g in leaves)
    assert any(np.any(g) for g in leaves)


@pytest.mark.parametrize("name", METHODS)
def test_learns_with_one_trace_and_resumes_exactly_from_its_saved_state(name, tmp_path):
    classify = name in (*CLASSIFIERS, "feature_transfer")
    learner, traces = METHODS[name](ENCODER, classify=classify), []
    counted = learner._replace(objective=lambda *a: traces.append(1) or learner.objective(*a))
    distribution = helpers.blobs() if classify else tasks.sine(5, 5)
    run = partial(
        train,
        counted,
        distribution,
        optax.adam(0.01),
        batch_size=4,
        validate_every=100,
        settings={},
    )

    first = run(steps=7, directory=tmp_path)
    whole = run(steps=300)
    assert len(traces) == 1  # The second call shares the first one's program.
    assert_identical(run(steps=300, directory=tmp_path)[:2], whole[:2])
    gain = evaluate(learner, whole, distribution).minus(evaluate(learner, first, distribution))
    assert (gain.mean if classify else -gain.mean) > 0


@pytest.mark.parametrize("name", METHODS)
def test_lowers_for_accelerators_with_the_head_at_full_precision(name):
    classify = name in CLASSIFIERS
    # With no layers to speak of, every product is the head's.
    learner, optimizer = METHODS[name](encoders.identity(), classify=classify), optax.sgd(0.1)
    example = episode(classify, shots=9, features=9)
    params, state = jax.eval_shape(learner.init, KEY, example)
    batch = jax.tree.map(lambda a: np.stack([a, a]), example), jax.random.split(KEY)
    step = jax.jit(partial(meta_step, learner, optimizer))
    carry = Carry(params, state, optimizer.init(params))
    text = jax.export.export(step, platforms=["tpu", "cuda"])(carry, *batch).mlir_module()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    assert products or not jax.tree.leaves(params)
    assert all("HIGHEST, HIGHEST" in line for line in products)
    assert not re.search(r"f64|custom_call @\w*callback", text)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_refuses_regression_and_names_the_methods_that_suit(name):
    with pytest.raises(InputError, match=f"{name} needs classes.*metaprox.*maml"):
        METHODS[name](ENCODER, classify=False)
    with pytest.raises(InputError, match="one-hot"):
        METHODS[name](ENCODER).init(KEY, episode(classify=False))


@pytest.mark.parametrize("name", ["dkt_rbf", "maml", "anil", "reptile"])
def test_an_encoder_with_running_statistics(name):
    learner = METHODS[name](helpers.Normalized(), classify=True)
    params, state, _ = train(learner, helpers.blobs(), steps=3, batch_size=3)
    assert np.any(state["batch_stats"]["BatchNorm_0"]["mean"])

    @jax.jit
    def first_score(x):
        adapted, _ = learner.adapt(params, state, example.support, KEY)
        return learner.predict(params, state, adapted, x).scores[0]

    example = episode(True, features=6)
    among = [np.r_[example.query.x[:1], np.full((50, 6), value)] for value in (0.0, 100.0)]
    assert_identical(*map(first_score, among))
