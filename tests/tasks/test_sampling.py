import jax
import numpy as np
import pytest
from scipy import stats

from kernmeta import InputError, tasks
from tests.helpers import KEY


def draw(distribution, count):
    sample = jax.jit(jax.vmap(distribution.sample, (None, 0)))
    return jax.device_get(sample(distribution.data, jax.random.split(KEY, count)))


def test_sine_has_the_published_ranges_and_noise():
    clean, noisy = (draw(tasks.sine(2, 8, noisy=noise), 2000) for noise in (False, True))
    x, y = clean.query.x, clean.query.y
    fit = np.linalg.pinv(np.concatenate([np.sin(x), np.cos(x)], axis=2)) @ y
    np.testing.assert_allclose(
        fit[:, :1] * np.sin(clean.support.x) + fit[:, 1:] * np.cos(clean.support.x),
        clean.support.y,
        atol=1e-3,
    )
    ranges = [
        (x, -5, 10),
        (np.hypot(fit[:, 0], fit[:, 1]), 0.1, 4.9),
        (np.arctan2(fit[:, 1], fit[:, 0]), 0, 3.14),
    ]
    ranges += [(noisy.query.y - y, 0, 1), (noisy.support.y - clean.support.y, 0, 1)]
    for values, low, width in ranges:
        assert stats.kstest(values.ravel(), stats.uniform(low, width).cdf).pvalue > 1e-3


def test_one_pooled_function_meets_new_inputs_each_time():
    x, y, _ = draw(tasks.sine(2, pool=[[1.0, 0.0]]), 2).support
    assert not np.isin(x[0], x[1]).any()
    np.testing.assert_allclose(y, 5 * np.sin(x), atol=1e-5)


def test_classes_and_rows_are_drawn_evenly_whatever_their_order():
    labels = np.repeat(np.arange(50), 8)
    found = draw(tasks.classes(np.arange(400), labels, ways=5, shots=2, queries=3), 2000)
    rows = np.concatenate([found.support.x, found.query.x], axis=1)
    assert all(len(set(episode)) == 25 for episode in rows)
    chosen = found.classes.argmax(axis=2)
    for part in (found.support, found.query):
        assert (np.take_along_axis(chosen, part.y.argmax(axis=2), 1) == labels[part.x]).all()
    assert len(set(chosen[:100].ravel())) == 50
    # Each class takes each label equally often, and neighbours in the file are no likelier a pair.
    assert stats.chisquare(np.bincount((5 * chosen + np.arange(5)).ravel())).pvalue > 1e-3
    pairs = np.bincount((found.support.x[:, 0] % 8) * 8 + found.query.x[:, 0] % 8, minlength=64)
    assert stats.chisquare(pairs[~np.eye(8, dtype=bool).ravel()]).pvalue > 1e-3


def test_small_groups_are_padded_and_never_share_a_row_between_support_and_query():
    group = np.repeat(["one", "three", "many"], [1, 3, 20])
    found = draw(tasks.groups(np.arange(24.0), np.arange(24), group, shots=4, queries=2), 100)
    assert found.support.y.dtype == np.float32
    for task in range(100):
        support, query = (p.x[task][p.weight[task] > 0].astype(int) for p in found[:2])
        (name,) = set(group[[*support, *query]])
        assert len({*support, *query}) == len(support) + len(query)
        assert (len(support), len(query)) == {"one": (0, 1), "three": (2, 1), "many": (4, 2)}[name]


def test_a_forecast_knows_nothing_from_its_origin_on():
    series = np.random.default_rng(0).uniform(0, 50, (1, 30))
    options = {"lags": 3, "shots": 4, "queries": 5, "history": 25}
    before = draw(tasks.forecasts(series, **options), 1)
    scaled = (series[0] - series[0, :25].min()) / np.ptp(series[0, :25])
    np.testing.assert_allclose(before.support.y.ravel(), scaled[21:25], atol=1e-6)
    np.testing.assert_allclose(before.query.y.ravel(), scaled[25:], atol=1e-6)
    np.testing.assert_allclose(before.query.x[0, 1], scaled[23:26], atol=1e-6)
    after = draw(tasks.forecasts(series + 1000 * (np.arange(30) >= 25), **options), 1)
    jax.tree.map(np.testing.assert_array_equal, after.support, before.support)


def test_a_flat_past_gives_finite_episodes():
    found = draw(tasks.forecasts(np.zeros((2, 20)), lags=2, shots=1, queries=2), 4)
    assert all(np.isfinite(a).all() for a in jax.tree.leaves(found))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (
            lambda: tasks.classes(np.zeros(9), [*"aaaaaabbb"], ways=2, shots=5, queries=1),
            "Class b has 3 .* need 6",
        ),
        (
            lambda: tasks.classes(np.zeros(4), [*"aabb"], ways=5, shots=1, queries=1),
            "5 ways .* are 2",
        ),
        (lambda: tasks.classes([], [], ways=2, shots=1, queries=1), "some rows"),
        (
            lambda: tasks.groups([1, np.nan], [1, 2], [0, 0], shots=1, queries=1),
            "Row 1 of x is NaN",
        ),
        (lambda: tasks.groups([1, 2], [1], [0, 0], shots=1, queries=1), r"y has shape \(1,\)"),
        (lambda: tasks.groups(["a"], [1], [0], shots=1, queries=1), "x must hold numbers"),
        (
            lambda: tasks.groups([1, 2], [1, 2], [0, np.nan], shots=1, queries=1),
            "Row 1 has no label",
        ),
        (lambda: tasks.forecasts(np.zeros((2, 9)), lags=5, shots=3, queries=2), "10 or more"),
        (lambda: tasks.sine(0), "shots must be at least 1"),
    ],
)
def test_bad_data_is_named(call, words):
    with pytest.raises(InputError, match=words):
        call()


def test_indexing_many_rows_neither_reads_nor_copies_the_images():
    images = np.broadcast_to(np.uint8(0), (100_000, 1000, 1000, 3))  # 300 GB, were it real.
    found = tasks.classes(images, np.arange(100_000) % 1000, ways=5, shots=1, queries=1)
    assert np.shares_memory(found.data[0][:1, :1], images[:1, :1])
