"""Seeded data for the fixtures and the reference predictions.

Recorded outputs depend on these values: add a function instead of changing one. `RandomState` has
a frozen stream, and rounding makes the values, and so the row hashes, the same on every CPU.
"""

import numpy as np
import pandas as pd


def make_table(row_count, seed=0, kind="mixed"):
    """Return X and a numeric target. `kind` selects the columns and the duplication of rows."""
    rng = np.random.RandomState(seed)
    values = rng.normal(size=(row_count, 60 if kind == "wide" else 3)).round(3)
    X = pd.DataFrame(values).add_prefix("x")
    y = X["x0"] + X["x1"] * X["x2"] / 2 + (X["x1"] > 0.3) + rng.normal(0, 0.2, row_count)
    if kind == "mixed":
        codes = rng.randint(3, size=row_count)
        hours = pd.to_timedelta(rng.randint(9000, size=row_count), unit="h")
        X["colour"] = np.array(["red", "grün", "blue"])[codes]
        X["created"] = (pd.Timestamp("2024-01-01", tz="UTC") + hours).tz_convert("Europe/Paris")
        X["active"] = rng.rand(row_count) < 0.4
        X["year"] = 2024
        X.loc[1::7, "x2"] = np.nan
        X.loc[2::11, "colour"] = None
        X.loc[3, "x1"] = 40.0
        y += codes
    elif kind == "categories":
        codes = rng.randint(24, size=row_count)
        X["city"] = [f"city {code}" for code in codes]
        y += codes % 5
    elif kind == "duplicates":
        # The same rows for every seed, so that predictions look up the training rows' hashes.
        X, y = make_table(40, 0, "numeric")
        X["colour"] = np.resize(["red", "grün", "blue"], 40)
        X.loc[1::7, "x2"] = np.nan
        indices = rng.randint(40, size=row_count)
        X, y = X.iloc[indices].reset_index(drop=True), y[indices] + 3 * (indices % 2)
    return X, np.asarray(y).round(3)


def convert_target(y, kind):
    """Return the numeric target `y` as a target of the given `kind`."""
    match kind:
        case "numeric":
            return y
        case "skewed":
            return np.exp(1.5 * y).round(3)
        case "multiple":
            return pd.DataFrame({"first": y, "second": np.abs(y - 1)})
        case "binary":
            return y > 1
        case "classes":
            return np.array(["low", "middle", "high"])[np.digitize(y, [0.3, 1.6])]
    raise ValueError(f"Unknown target kind {kind!r}.")


def make_panel(lengths, freq="D", period=7, *, zone=None, covariates=False, intermittent=False):
    """Return a long frame of seasonal series with these `lengths`, which end at the same time."""
    rng = np.random.RandomState(0)
    if freq is None:
        times = np.arange(max(lengths))
    else:
        times = pd.date_range(end="2024-11-05", periods=max(lengths), freq=freq, tz=zone)
    frames = []
    for index, length in enumerate(lengths):
        steps = np.arange(length)
        y = 50 + 10 * index + 8 * np.sin(2 * np.pi * steps / period + index) + 0.03 * steps
        y += rng.normal(size=length) + rng.normal(0, 0.3, length).cumsum()
        frame = pd.DataFrame({"unique_id": f"café {index}", "ds": times[-length:]})
        if covariates:
            frame["price"] = rng.normal(5, 1, length).round(2)
            frame["offer"] = rng.choice(["none", "coupon", "sale"], length)
            frame["visits"] = rng.normal(20, 3, length).round(1)
            y += 5 * (frame["offer"] == "sale") - 3 * frame["price"]
            y += np.roll(frame["visits"], 1) / 2
        if intermittent:
            y = rng.poisson(3, length) * (rng.rand(length) < 0.25)
        frames.append(frame.assign(y=np.round(y, 2)))
    return pd.concat(frames, ignore_index=True)


def make_store_sales():
    """Return the daily sales of 3 items in 2 stores. The last series is 9 days old."""
    frame = make_panel([120] * 5 + [9])
    rng = np.random.RandomState(0)
    items, stores = np.divmod(pd.factorize(frame.pop("unique_id"))[0], 2)
    promo = rng.rand(len(frame)) < 0.2
    units = rng.poisson(frame["y"] / 60 * 3.0**items * (1 + promo))
    frame = frame.assign(store=stores, item=items, category=np.where(items, "tea", "rice"))
    return frame.assign(promo=promo, y=units)


def make_irregular_panel():
    """Return a frame whose fit produces most kinds of note."""
    frame = make_panel([70] * 7, covariates=True).rename(columns={"unique_id": "shop"})
    series, step = np.divmod(np.arange(len(frame)), 70)
    frame["offer"] = [f"offer {index % 20}" for index in range(len(frame))]
    frame.loc[series == 1, "y"] = np.nan
    frame.loc[(series == 2) & (step % 4 != 1), "y"] = np.nan
    frame.loc[(series == 3) & (step < 10), ["y", "price", "offer"]] = [0, np.nan, None]
    frame.loc[(series == 4) & (step > 68), ["y", "price", "offer"]] = [np.nan, np.nan, None]
    frame.loc[(series == 5) & (step > 40), ["y", "price", "offer"]] = [np.nan, np.nan, None]
    frame.loc[series == 6, "y"] = 7.0
    return pd.concat([frame, frame[:2], frame[:0].reindex([0])], ignore_index=True)
