import gc

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from kernmeta import (
    Evaluation,
    InputError,
    NumericalError,
    Tasks,
    Trained,
    encoders,
    evaluate,
    methods,
    tasks,
    train,
)
from kernmeta.learners import baselines
from kernmeta.training import Plan, Run, train_many
from kernmeta.training.evaluation import batches
from kernmeta.training.streams import Stream
from tests.helpers import assert_close, assert_identical, compilations

LEARNER, SINE = methods.common_mean(), tasks.sine(2, 4)


def test_metaprox_learns_sine_with_one_compilation_and_flat_memory():
    learner, marks = methods.metaprox(encoders.mlp((32, 32, 32, 8))), []

    def watch(history):
        gc.collect()
        marks.append((len(names), sum(a.nbytes for a in jax.live_arrays())))

    optimizer = optax.chain(
        optax.clip_by_global_norm(1), optax.adam(optax.cosine_decay_schedule(0.01, 2000))
    )
    with compilations() as names:
        trained = train(
            learner,
            SINE,
            optimizer,
            steps=1990,
            validation=SINE,
            validate_every=200,
            callback=watch,
        )
    assert marks[0][0] == marks[-1][0] == len(names) > 0
    assert marks[-1][1] <= 2 * marks[1][1]
    assert (trained.history.steps, trained.history.records[-1]["step"]) == (1990, 1990)
    assert np.median(evaluate(learner, trained, SINE).scores) < 0.01


def test_episodes_that_each_adapt_a_large_network_are_scored_a_few_at_a_time(monkeypatch):
    def spy(*arguments):
        for episodes, keys in batches(*arguments):
            sizes.append(len(keys))
            yield episodes, keys

    learner, sizes = methods.maml(encoders.mlp((1024, 1024)), inner_rate=1e-6), []
    trained = Trained(
        *jax.jit(learner.init)(jax.random.key(0), SINE.sample(None, jax.random.key(0)))
    )
    monkeypatch.setattr("kernmeta.training.evaluation.batches", spy)
    assert evaluate(learner, trained, SINE, episodes=3).episodes == 3 and sizes == [1, 1, 1]


def test_another_seed_compiles_nothing():
    first = train(LEARNER, SINE, steps=3, validation=SINE)
    with compilations() as names:
        second = train(LEARNER, SINE, steps=3, validation=SINE, seed=1)
    assert not names and first.history.records != second.history.records


def test_a_build_that_reads_a_changed_name_is_traced_anew():
    def build(rate):
        return methods.common_mean(strength=strength), optax.sgd(rate)

    scores, run = [], Run(SINE, SINE, values={"rate": 0.0})
    for strength in (0.1, 100.0):  # noqa: B007
        (trained,) = train_many(build, [run], Plan(1, validation_episodes=20))
        scores.append(trained.history.records[0]["validation"])
    assert scores[0] != scores[1]


def test_validation_selects_the_model_and_patience_stops_the_run():
    # Ascent makes every later model worse than the first.
    options = {"validation": SINE, "validate_every": 10, "validation_episodes": 250}
    trained = train(LEARNER, SINE, optax.sgd(-1e-3), steps=1000, patience=3, **options)
    assert (trained.history.steps, trained.history.best_step) == (30, 0)
    assert_identical(trained.params, train(LEARNER, SINE, steps=0).params)
    assert train(LEARNER, SINE, steps=1000, patience=2, min_gain=100, **options).history.steps == 20


def poisoned(data, key):
    """Sine, with a NaN in about one task in 300."""
    episode = SINE.sample(None, key)
    bad = jax.random.uniform(jax.random.fold_in(key, 1)) < 1 / 300
    return episode._replace(
        query=episode.query._replace(y=jnp.where(bad, jnp.nan, episode.query.y))
    )


def test_a_nan_in_one_task_is_named_and_never_reaches_the_parameters():
    bad = Tasks(None, poisoned)
    with pytest.raises(
        NumericalError, match=r"At step \d+, the loss of task \d \(of 8\)"
    ) as caught:
        train(LEARNER, bad, steps=500, batch_size=8)
    stopped = caught.value.trained
    assert stopped.history.steps > 0
    assert_identical(
        stopped.params, train(LEARNER, bad, steps=stopped.history.steps, batch_size=8).params
    )

    skipping = train(LEARNER, bad, steps=500, batch_size=8, max_skips=50)
    assert 0 < skipping.history.skipped < 50
    assert all(np.isfinite(a).all() for a in jax.tree.leaves(skipping.params))
    with pytest.raises(NumericalError, match="test episodes have a score that is not finite"):
        evaluate(LEARNER, skipping, bad)


def test_runs_trained_together_equal_runs_trained_alone_and_one_failure_harms_no_other():
    def build(rate):
        return LEARNER, optax.sgd(rate)

    runs = [
        Run(SINE, SINE, seed, values={"rate": rate}) for seed, rate in enumerate([1e-3, 1e30, 3e-3])
    ]
    together = train_many(build, runs, Plan(20, validate_every=10))
    assert isinstance(together[1], NumericalError)
    for run, found in zip(runs[::2], together[::2], strict=True):
        alone = train(
            LEARNER,
            SINE,
            build(**run.values)[1],
            steps=20,
            validation=SINE,
            seed=run.seed,
            validate_every=10,
        )
        assert_close(found.params, alone.params)
        assert_close(*(t.history.records[-1]["validation"] for t in (found, alone)))


def test_streams_and_seeds_share_no_episode():
    drawn = [
        next(batches(SINE, 1, seed, stream))[0].support.x for seed in (0, 1) for stream in Stream
    ]
    rows = np.concatenate(drawn)
    assert len(np.unique(rows, axis=0)) == len(rows)


def test_more_episodes_begin_with_the_same_ones_and_the_mean_is_right():
    zero = baselines.fixed(lambda support, x: 0 * x)
    few, many = (evaluate(zero, Trained(None, None), SINE, episodes=n) for n in (7, 10_001))
    assert_identical(few.scores, many.scores[:7])
    assert many.episodes == 10_001
    assert many.mean == pytest.approx((5**3 - 0.1**3) / (3 * 4.9) / 2, abs=2 * many.ci95)


def test_the_interval_by_hand():
    found = Evaluation("accuracy", np.array([0, 1, 0, 1]))
    assert found.ci95 == pytest.approx(3.182446 * (1 / 3) ** 0.5 / 2)
    assert str(found) == "accuracy 0.5 +- 0.92 over 4 episodes"
    assert Evaluation("mse", np.ones(1)).ci95 is None
    assert found.minus(found).ci95 == 0
    with pytest.raises(InputError, match="Cannot pair"):
        found.minus(Evaluation("accuracy", np.ones(1)))
