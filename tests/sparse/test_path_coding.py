import itertools

import numpy as np
import pytest
from scipy import optimize

from kernmeta import InputError, convex
from kernmeta.sparse import PathCoding, flows


def listed(seed, p=6):
    """A random graph's penalties, and every path's nodes and cost."""
    rng, names = np.random.default_rng(seed), np.random.default_rng(seed).permutation(p)
    pairs = [pair for pair in itertools.combinations(names, 2) if rng.random() < 0.4]
    costs, entry, leave = rng.random(len(pairs)), 0.1 + rng.random(p), rng.random(p)
    price, members, totals = dict(zip(pairs, costs, strict=True)), [], []
    for size in range(1, p + 1):
        for path in itertools.combinations(names, size):
            if all(arc in price for arc in itertools.pairwise(path)):
                members.append(np.isin(np.arange(p), path))
                totals.append(entry[path[0]] + leave[path[-1]])
                totals[-1] += sum(map(price.get, itertools.pairwise(path)))
    return PathCoding(p, pairs, costs, entry, leave), np.array(members, float).T, np.array(totals)


@pytest.mark.parametrize("seed", range(12))
def test_everything_equals_what_listing_the_paths_gives(seed, monkeypatch):
    monkeypatch.setattr(flows, "_SMALL", 200 * (seed % 3 == 0))
    monkeypatch.setattr(flows, "_LARGE", 200 * (seed % 3 < 2))
    (coding, members, costs), rng = listed(seed), np.random.default_rng(seed)
    scale = 10.0 ** rng.integers(-4, 5)
    v, strength = rng.normal(size=6) * (rng.random(6) < 0.8), rng.uniform(0.05, 1)
    assert coding.dual_norm(v) == pytest.approx((abs(v) @ members / costs).max())
    assert coding.norm(scale * v) == pytest.approx(
        scale * optimize.linprog(costs, -members, -abs(v)).fun
    )

    covers = np.r_[0, np.full(63, np.inf)]  # The cheapest cover of each set of nodes, by its bits.
    masks = np.int64(2 ** np.arange(6) @ members)
    for support in range(1, 64):
        covers[support] = min(
            c + covers[support & ~m] for m, c in zip(masks, costs, strict=True) if support & m
        )
    assert coding.cover(v) == pytest.approx(covers[2 ** np.arange(6) @ (v != 0)])
    kept = (np.arange(64)[:, None] >> np.arange(6)) % 2
    best = kept[np.argmin(strength * covers + (1 - kept) @ v**2 / 2)]
    np.testing.assert_array_equal(
        coding.cover_prox(scale * v, scale**2 * strength), scale * v * best
    )

    def objective(amounts):
        short = np.maximum(abs(v) - members @ amounts, 0)
        return strength * costs @ amounts + short @ short / 2, strength * costs - short @ members

    options = {"jac": True, "bounds": [(0, None)] * len(costs), "tol": 1e-15}
    expected = np.minimum(abs(v), members @ optimize.minimize(objective, 0 * costs, **options).x)
    found = coding.prox(scale * v, scale * strength) / scale
    np.testing.assert_allclose(found, np.sign(v) * expected, atol=1e-6)
    assert np.array_equal(found == 0, expected < 1e-7)


def test_minimize_accepts_the_convex_penalty():
    (coding, members, costs), rng = listed(0), np.random.default_rng(0)
    x = rng.normal(size=(40, 6))
    y = x @ members[:, -1] + rng.normal(size=40)
    found = convex.minimize(x, y, loss="square", penalty=coding.penalty(0.3))
    pull = x.T @ (y - x @ found.value) / 40
    assert (found.converged, found.criterion) == (True, "duality gap")
    assert (abs(pull) @ members / costs).max() == pytest.approx(0.3, rel=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((3, [(0, 1), (1, 2), (2, 1)]), "cycle 1 -> 2 -> 1"),
        ((3, [(0, 3)]), "node 3, of 0 to 2"),
        ((3, [(0, 1)], -1), "costs must be"),
        ((3, [(0, 1)], 1, [1, 1, np.inf]), "No path passes through node 2"),
        ((2, [(0, 1)], 1, 0, [0, 1]), r"path \[0\] costs nothing"),
    ],
)
def test_a_bad_graph_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        PathCoding(*arguments)
