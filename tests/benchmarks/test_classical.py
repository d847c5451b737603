"""The rivals of `experiments.tables` are what they claim to be, and its protocol holds."""

import numpy as np
import pytest

from benchmarks.peers import classical
from experiments import tables

SLEEP = tables.STUDIES["sleepstudy"]


@pytest.mark.filterwarnings("ignore:::statsmodels")
@pytest.mark.parametrize(
    ("effects", "options"),
    [
        ("intercept", {}),
        ("independent", {"re_formula": "1", "vc_formula": {"slope": "0 + Days"}}),
        ("correlated", {"re_formula": "Days"}),
    ],
)
def test_the_mixed_models_match_statsmodels(effects, options):
    from statsmodels.regression.mixed_linear_model import MixedLM

    frame = SLEEP.read("")
    theirs = MixedLM.from_formula("Reaction ~ Days", frame, groups="Subject", **options)
    x, y, group = (frame[name].to_numpy(float) for name in ("Days", "Reaction", "Subject"))
    ours = classical.mixed(x[:, None], y, group, effects)(x[:10, None], y[:10], x[:10, None])
    np.testing.assert_allclose(ours, theirs.fit(reml=False).fittedvalues[:10], rtol=1e-3)


def test_the_mixed_logistic_model_recovers_a_groups_chances():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(15), 60)
    x, own = rng.normal(size=(900, 1)), rng.normal(size=(2, 15))[:, group]
    chance = 1 / (1 + np.exp(-own[0] - (1 + own[1]) * x[:, 0]))
    y, errors = rng.random(900) < chance, []
    for slopes in (False, True):
        predict = classical.mixed_logistic(x, y, group, slopes)
        found = [predict(x[rows], y[rows], x[rows]) for rows in np.split(np.arange(900), 15)]
        errors.append(np.abs(np.concatenate(found) - chance).mean())
    assert errors[1] < min(0.1, 0.8 * errors[0])


def test_every_group_is_held_out_once_and_a_support_in_time_is_a_past():
    frame, seen = SLEEP.read(""), []
    for train, episodes in tables.folds(frame, SLEEP._replace(time="Days")):
        for support, query in episodes:
            (subject,) = set(frame["Subject"][[*support, *query]])
            assert subject not in set(frame["Subject"][train])
            assert frame["Days"][support].tolist() == [0, 1, 2] and len(query) == 7
            seen.append(subject)
    assert sorted(seen) == sorted(set(frame["Subject"]))
