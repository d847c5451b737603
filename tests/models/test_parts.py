"""Encoding, time order, calibration and the verdict, none of which needs a fitted model."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from kernmeta import InputError
from kernmeta.models import calibration
from kernmeta.models.assessment import OURS, Assessment
from kernmeta.models.columns import Columns
from kernmeta.models.targets import classes_of, refuse_copies
from kernmeta.tasks.histories import histories, windows

RNG = np.random.default_rng(0)
GROUP = RNG.permutation(np.repeat(np.arange(30), RNG.integers(1, 15, 30)))
TIME = RNG.integers(6, size=len(GROUP))  # With many ties.


@pytest.mark.parametrize("time", [None, TIME])
def test_training_episodes_keep_to_one_chosen_group_and_to_its_past(time):
    index, rows = histories(GROUP, time, np.random.default_rng(1)), np.arange(len(GROUP))[:, None]
    tasks = windows(rows, 1.0 * rows, index, np.arange(0, 30, 2), shots=4, queries=5)
    keys = jax.random.split(jax.random.key(0), 300)
    drawn = jax.device_get(jax.jit(jax.vmap(tasks.sample, (None, 0)))(tasks.data, keys))
    sizes = set()
    for i in range(len(keys)):
        support, query = (part.x[i, part.weight[i] > 0, 0] for part in drawn[:2])
        (group,) = set(GROUP[[*support, *query]])
        assert group % 2 == 0 and len(set(support)) == len(support) and not {*support} & {*query}
        assert time is None or time[support].max(initial=-1) < time[query].min(initial=9)
        sizes.add(len(support))
    assert sizes >= {1, 2, 3, 4}


@pytest.mark.parametrize("shots", [0, 1, 5])
@pytest.mark.parametrize("time", [None, TIME])
def test_held_out_episodes_do_too(time, shots):
    index = histories(GROUP, time, np.random.default_rng(1))
    groups = np.flatnonzero(index.usable(shots))
    known, asked = index.split(groups, shots, 6, np.random.default_rng(2))
    for number, group in enumerate(groups):
        support, query = (rows.index[rows.owner == number] for rows in (known, asked))
        own = np.flatnonzero(group == GROUP)
        left = set(own) - set(support)
        if time is not None:
            assert sorted(time[support]) == sorted(time[own])[:shots]
            left = {row for row in own if time[row] > time[support].max(initial=-1)}
        assert len(set(support)) == shots and set(support) <= set(own) and set(query) <= left
        assert len(set(query)) == len(query) == min(6, len(left)) > 0


def test_features_come_from_training_rows_alone():
    old = pd.DataFrame({"a": [1, 3, None, 2], "gene": ["Aa", "aa", "Aa", "aa"], "same": 5})
    new = pd.DataFrame({"same": [9, 5], "GENE": ["aa", "new"], " a": ["4", "n/a"]})
    expected = [[2 / np.std([1, 3, 2]), 0, 0, -0.5, 0.5], [0, 0, 1, 0, 0]]
    np.testing.assert_allclose(Columns.learn(old).encode(new), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("count", "step", "periods"),
    [(5, "D", []), (30, "D", [7, 3.5, 7 / 3]), (110, "7D", [365.25, 182.625])],
)
def test_a_date_has_the_cycles_that_the_training_rows_go_through(count, step, periods):
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=count, freq=step)})
    columns = Columns.learn(frame)
    assert columns.rules[0].periods == periods
    assert columns.encode(frame).shape == (count, 1 + 2 * len(periods))


def test_classes_keep_their_values_and_order():
    labels, classes = classes_of(pd.Series([10, 9, None, 10], dtype=object))
    assert (labels.tolist(), classes) == ([1, 0, -1, 1], [9, 10])


def test_a_renamed_copy_of_the_classes_is_refused_but_a_mere_hint_is_not():
    y = pd.Series(["yes", "no"] * 20, name="sold")
    refuse_copies(pd.DataFrame({"hint": [1.0, 0.0] * 19 + [0.0, 0.0]}), y, True)
    with pytest.raises(InputError, match="'flag' merely copies the target 'sold'"):
        refuse_copies(pd.DataFrame({"flag": [1.0, 0.0] * 20}), y, True)


@pytest.mark.parametrize("shared", [0.0, 0.7, 1.0])
def test_intervals_from_eight_groups_cover_new_groups_on_average(shared):
    """However much of the error a group's rows share."""
    rng, group, covered = np.random.default_rng(0), np.repeat(np.arange(8), 30), []
    for _ in range(300):
        errors = shared**0.5 * rng.normal(size=8)[group] + (1 - shared) ** 0.5 * rng.normal(
            size=240
        )
        spread = calibration.quantiles(np.abs(errors), group)[None]
        width = calibration.Calibration(np.zeros(1), np.zeros(1), spread).widths(0.9)
        covered.append(2 * stats.norm.cdf(width) - 1)
    assert 0.87 < np.mean(covered) < 0.93


def test_the_better_member_gets_the_weight_and_equals_share_it():
    rng, group = np.random.default_rng(0), np.arange(600) // 10
    y, a, b = rng.normal(size=(3, 600, 1))
    assert calibration.weight(y + a, y + 0.05 * b, y, group, 0) > 0.94
    assert calibration.weight(y + a, y + b, y, group, 0) == pytest.approx(0.47, abs=0.06)


def test_overconfidence_is_undone():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(5000, 3))
    y = rng.multinomial(1, special.softmax(logits, axis=1))
    assert calibration.power(4 * logits, y, 5000) == pytest.approx(0.25, rel=0.05)


def test_the_verdict_names_the_simple_models_that_are_not_clearly_worse():
    ours = np.random.default_rng(0).uniform(1, 9, 40)
    scores = {"group": range(40), "shots": 3, OURS: ours, "group mean": ours + 0.5}
    scores |= {"pooled model": ours + np.resize([-2, 2.5], 40), "mixed model": 1.01 * ours}
    assert Assessment(pd.DataFrame(scores), False).as_good() == ["pooled model", "mixed model"]
