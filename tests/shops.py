"""A generated table of shops. Tests that fit it share compiled code, as its shapes are the same."""

import numpy as np
import pandas as pd

NAMES = ["007", "7", "NA", "=1+1", "Zürich"]
FEATURES = ["day", "price", "promo"]
STEPS = 100
NOISE = 5.0


def shops(count=24, days=12, seed=0):
    """Each shop has a level and a response to price of its own."""
    rng, rows = np.random.default_rng(seed), count * days
    shop = np.repeat(np.arange(count), days)
    price, promo = rng.uniform(1, 5, rows).round(2), rng.choice(["no", "leaflet", "radio"], rows)
    level, slope = rng.normal([[1000], [-20]], [[40], [8]], (2, count))[:, shop]
    sales = level + slope * (price - 3) + 30 * (promo == "radio") + rng.normal(0, NOISE, rows)
    names = np.array([*NAMES, *(f"shop {number}" for number in range(count))])
    day = pd.Timestamp("2024-03-05") + pd.to_timedelta(np.tile(np.arange(days), count), "D")
    columns = {"shop": names[shop], "day": day, "price": price, "promo": promo}
    return pd.DataFrame(columns | {"sales": sales.round(1)})


def parts(frame, target="sales"):
    return frame[FEATURES], frame[target], frame["shop"]


def split(frame, shots):
    """Each shop's first rows, and the rest."""
    first = frame.groupby("shop").cumcount() < shots
    return frame[first], frame[~first]
