"""The estimators on tables. One fitted model of each kind serves every test."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss

import kernmeta
from kernmeta import InputError, storage
from kernmeta.models import batches
from kernmeta.models.tables import labelled
from tests.helpers import ROOT, python
from tests.shops import FEATURES, NOISE, STEPS, parts, shops, split

SAVED = ROOT / "tests" / "models" / "format-1"
NEW = shops(100, seed=1)


@pytest.fixture(scope="module")
def model():
    """Fitted on the fewest groups allowed."""
    return kernmeta.FewShotRegressor(steps=STEPS).fit(*parts(shops(8)))


@pytest.fixture(scope="module")
def saved():
    return kernmeta.load(SAVED / "shops.safetensors")


def answer(model, support, query):
    return model.adapt(*parts(support)).predict(query, query["shop"])


def test_examples_help_and_intervals_hold_at_any_number_of_shots(model):
    errors, covered = [], []
    for shots, frame in [(0, NEW), (1, NEW), (4, NEW), (20, shops(60, 24, seed=2))]:
        support, query = split(frame, shots)
        adapted = model.adapt(*parts(support))
        low, high = adapted.predict_interval(query, 0.9, query["shop"])
        covered.append(query["sales"].between(low, high).mean())
        errors.append(np.std(adapted.predict(query, query["shop"]) - query["sales"]))
    # One draw of eight groups is luck; `test_parts.py` holds the average over draws to 90%.
    assert min(covered) > 0.78 and np.mean(covered) < 0.98
    assert errors[0] > 2 * errors[1] > 2 * errors[2] and errors[3] < 2 * NOISE


def test_a_large_group_adapts_in_the_primal(model):
    support, query = split(shops(1, 5100).assign(day=shops(1, 12)["day"].iloc[5]), 5001)
    found = model.adapt(*parts(support)).predict(*parts(query)[::2])
    assert np.sqrt(np.mean((found - query["sales"]) ** 2)) < 1.2 * NOISE


def test_a_group_is_answered_alike_alone_and_among_others(model):
    uneven = NEW.sample(frac=0.5, random_state=0)
    support, query = uneven[:500], uneven[500:]
    together = pd.Series(answer(model, support, query), query.index)
    for shop in ("007", "7", "NA"):
        known, asked = (rows[rows["shop"] == shop] for rows in (support, query))
        alone = model.adapt(known, known["sales"]).predict(asked)
        np.testing.assert_allclose(together[asked.index], alone, atol=0.02)


def test_a_group_with_no_examples_gets_the_prior_and_adapting_changes_nothing(model):
    support, query = split(NEW[:48], 3)
    prior = model.predict(query)
    found = answer(model, support[support["shop"] != "7"], query)
    np.testing.assert_allclose(found[query["shop"] == "7"], prior[query["shop"] == "7"], atol=0.01)
    assert np.abs(found - prior)[query["shop"] == "007"].min() > 1
    np.testing.assert_array_equal(model.predict(query), prior)
    assert model.predict(query[:0]).shape == (0,)


def test_ten_thousand_uneven_groups_take_few_calls_of_few_shapes():
    rng, shapes = np.random.default_rng(0), []
    known = rng.permutation(np.repeat(np.arange(10_000), rng.integers(0, 30, 10_000)))
    asked, y = rng.integers(10_000, size=50_000), rng.normal(size=(len(known), 1))
    x = rng.normal(size=(len(asked), 1))

    def total(support, query, count):
        shapes.append(support.x.shape)
        return query + (support.y[..., 0] * support.weight).sum(axis=1)[:, None, None]

    found = batches.answer(total, batches.supports(y, y, known, 10_000), x, asked)
    np.testing.assert_allclose(found[:, 0], x[:, 0] + np.bincount(known, y[:, 0])[asked], atol=1e-4)
    assert len(set(shapes)) == 2 and len(shapes) < 10


def test_columns_are_found_by_name_and_new_categories_and_gaps_work(model):
    query = NEW[:6]
    expected = model.predict(query)
    changed = query[["promo", "sales", "price", "day"]].rename(columns=str.upper)
    np.testing.assert_array_equal(model.predict(changed), expected)
    np.testing.assert_array_equal(model.predict(query[FEATURES].to_numpy()), expected)
    odd = model.predict(query.assign(promo="television", price=np.nan))
    assert np.abs(odd - 1000).max() < 100


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.predict(NEW.drop(columns="price")), "no column 'price'"),
        (lambda m: m.predict(NEW.assign(price="dear")), "'dear' in the column 'price'"),
        (lambda m: m.predict(NEW.assign(price=1e9)), "'price', which is far outside"),
        (lambda m: m.predict(np.ones((2, 5))), "5 columns, not 3"),
        (lambda m: m.predict_interval(NEW[:1], 90), "level must be between"),
        (lambda m: m.adapt(NEW, NEW["sales"][:5]), "y has 5 rows"),
        (lambda m: m.adapt(*parts(NEW)).predict(NEW), "give groups="),
        (lambda m: m.adapt(NEW[:3], [1, 2, 3]).predict(NEW, NEW["shop"]), "without groups="),
        (lambda m: m.fit(*parts(shops(7))), "Too few groups: 'shop' has 7"),
        (lambda m: m.fit(*parts(NEW.assign(sales=1))), "never varies"),
        (lambda m: m.fit(*parts(NEW.assign(price=NEW["sales"] / 7 + 1))), "'price' merely copies"),
        (lambda m: m.fit(*parts(NEW.assign(price=NEW["day"]))), "'day', 'price' hold dates"),
        (lambda m: m.fit(*parts(NEW.assign(shop=NEW["shop"].shift()))), "Row 0 has no group"),
        (lambda m: m.fit(*parts(NEW), time=NEW["promo"]), "must hold numbers or dates"),
        (lambda m: m.fit(*parts(NEW.assign(promo="x" + NEW.index.astype(str)))), "1,200 categ"),
        (lambda m: m.fit(np.ones((1200, 2001)), *parts(NEW)[1:]), "2,001 features"),
    ],
)
def test_bad_input_is_named(model, call, message):
    with pytest.raises(InputError, match=message):
        call(model)


def test_dated_rows_are_ordered_unless_the_user_says_otherwise():
    assert labelled(*parts(NEW), None, False).time_name == "day"
    assert labelled(*parts(NEW.astype({"day": str})), None, False).time_name == "day"
    assert labelled(*parts(NEW), False, False).time is None


def test_scikit_learns_manners(model):
    fresh = clone(model)
    assert fresh.get_params() == {"seed": 0, "steps": STEPS}
    with pytest.raises(NotFittedError, match="Call fit"):
        fresh.predict(NEW)
    shop = NEW[NEW["shop"] == "7"]
    assert model.adapt(shop[:6], shop["sales"][:6]).score(shop[6:], shop["sales"][6:]) > 0.5


def test_classes_are_learned_with_calibrated_probabilities(tmp_path):
    old, new = (f.assign(sales=np.where(f["sales"] > 1010, "up", "down")) for f in (shops(), NEW))
    model = kernmeta.FewShotClassifier(steps=STEPS).fit(*parts(old), time=False)
    support, query = split(new, 6)
    model.adapt(*parts(support)).save(tmp_path / "m")
    adapted = kernmeta.load(tmp_path / "m")
    chances = adapted.predict_proba(query, query["shop"])
    assert adapted.classes_.tolist() == ["down", "up"]
    prior = log_loss(query["sales"], model.predict_proba(query, query["shop"]))
    assert log_loss(query["sales"], chances) < 0.7 * prior
    right = adapted.predict(query, query["shop"]) == query["sales"]
    assert abs(chances.max(axis=1).mean() - right.mean()) < 0.07
    with pytest.raises(InputError, match=r"'sideways' in the column 'sales'.*down, up"):
        model.adapt(*parts(support.assign(sales="sideways")))


def test_a_saved_model_predicts_the_same_in_a_new_process(model, tmp_path):
    support, query = split(NEW[:36], 3)
    adapted = model.adapt(*parts(support))
    adapted.save(tmp_path / "model")
    query.to_parquet(tmp_path / "query")
    code = f"""
import kernmeta, pandas
query = pandas.read_parquet({str(tmp_path / "query")!r})
print(*kernmeta.load({str(tmp_path / "model")!r}).predict(query, query["shop"]))
"""
    done = python("-c", code)
    assert [*map(float, done.stdout.split())] == adapted.predict(query, query["shop"]).tolist()


def test_a_model_of_format_1_still_predicts_what_it_did(saved):
    rows = pd.read_csv(SAVED / "forecast.csv", dtype={"shop": str}, keep_default_na=False)
    asked = rows[rows["sales"] == ""]
    adapted = saved.adapt(*parts(rows))
    found = (
        adapted.predict(asked, asked["shop"]),
        *adapted.predict_interval(asked, 0.9, asked["shop"]),
    )
    expected = asked[["prediction", "lower", "upper"]].astype(float).T
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_damaged_newer_and_foreign_files_are_refused(tmp_path):
    path = tmp_path / "model"
    path.write_bytes((SAVED / "shops.safetensors").read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        kernmeta.load(path)
    arrays, facts = storage.load(SAVED / "shops.safetensors")
    storage.save(path, arrays, facts | {"version": 2})
    with pytest.raises(InputError, match=r"format version 2.*Upgrade"):
        kernmeta.load(path)
    with pytest.raises(InputError, match="not a model"):
        kernmeta.load(next((ROOT / "tests" / "training").glob("*.safetensors")))
