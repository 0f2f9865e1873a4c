"""The cases that are saved as model files. Each name is the stem of a file in `format-N/`."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import clone

import ulmus
from tests.forecast.fake_chronos import patch_chronos
from tests.models.cases import FLOAT32_TOLERANCE, ForecastCase, TableCase, make_backbones
from tests.models.factories import make_irregular_panel, make_panel, make_store_sales, make_table
from ulmus import KUPBI, Forecaster


def run_command(arguments, frame, path):
    """Run `ulmus` on `frame`, as a CSV file with decimal commas. `path` is the last argument."""
    subprocess.run(
        [sys.executable, "-m", "ulmus", *arguments.split(), str(path)],
        input=frame.to_csv(index=False, sep=";", decimal=",", date_format="%d/%m/%Y").encode(),
        stdout=subprocess.DEVNULL,
        check=True,
    )


class TableCommandCase(TableCase):
    def save(self, path):
        X, y = self.make_data(self.row_count, 0)
        arguments = "fit - --target y --na=-200 --model rvfl --set n_hidden=6 -o"
        run_command(arguments, X.assign(y=y), path)

    def collect_outputs(self, model):
        return super().collect_outputs(model) | {"na": model.conventions_.na}


class ForecastCommandCase(ForecastCase):
    def save(self, path):
        arguments = "forecast - --horizon 3 --backbone linear --decimal , --save"
        run_command(arguments, self.split_frame()[0], path)

    def collect_outputs(self, model):
        return super().collect_outputs(model) | {"decimal": model.conventions_.decimal}


class EmptyCopyCase(TableCase):
    def fit(self):
        return super().fit().empty_copy()

    def evaluate(self, model):
        return {"partial_fit": self.collect_outputs(model.partial_fit(*self.make_data(30, 2)))}


class RareClassCase(TableCase):
    def make_data(self, row_count, seed):
        X, y = super().make_data(row_count, seed)
        return X, y > 2.3


class OutlierCase(TableCase):
    def make_data(self, row_count, seed):
        X, y = super().make_data(row_count, seed)
        return X, np.where((np.arange(row_count) == 55) & (seed == 0), 1e9, y)


class TextCase(TableCase):
    def make_data(self, row_count, seed):
        X, y = super().make_data(row_count, seed)
        rng = np.random.RandomState(seed)
        words = rng.choice(["the", "a", "café", "room", "view", "stay", "bed"], (row_count, 6))
        is_good = rng.rand(row_count) < 0.5
        X["review"] = [" ".join(row) for row in np.c_[words, np.where(is_good, "great", "dirty")]]
        return X, y + 4 * is_good


class LabelCase(TableCase):
    def make_data(self, row_count, seed):
        X, y = make_table(row_count, seed, self.columns)
        return X, pd.DataFrame({"high": y > 1, "positive": X["x0"] > 0})


class CompactCase(TableCase):
    def save(self, path):
        self.fit().save(path, compact=True)

    def evaluate(self, model):
        X = self.make_data(6, 1)[0]
        extra = {"quantiles": model.predict_quantiles(X, [0.1, 0.9]), "explain": model.explain(X)}
        return self.collect_outputs(model) | extra


class CodeCase(CompactCase):
    def make_data(self, row_count, seed):
        X, y = super().make_data(row_count, seed)
        codes = np.random.RandomState(seed).randint(60, size=row_count)
        return X.assign(postcode=10_000 + 37 * codes), y + 2 * (codes * 3 % 7)


class SecondFitCase(ForecastCase):
    """The first fit is so short that `update` repeats it, which adds a note."""

    def fit(self):
        rows = self.split_frame()[0]
        return clone(self.estimator).fit(rows[:20]).update(rows[20:])


class IrregularCase(ForecastCase):
    """The series end at different times, so the future covariates cover all of the times."""

    def collect_outputs(self, model):
        times = self.frame["ds"].dropna().unique()
        index = pd.MultiIndex.from_product([self.frame["shop"].dropna().unique(), times])
        future = index.to_frame(index=False, name=["shop", "ds"]).assign(price=5.0, offer="offer 1")
        return {"predict": model.predict(80, future=future), "note_count": len(model.notes_)}


class WideCase(ForecastCase):
    """The frame has a column for each series, and no column `y` to revise."""

    def collect_updated_outputs(self, model):
        return {"update": self.collect_outputs(model.update(self.split_frame()[1]))}


class PretrainedCase(ForecastCase):
    def save(self, path):
        with patch_chronos():
            super().save(path)

    def evaluate(self, model):
        with patch_chronos():
            return super().evaluate(model)


def make_table_fixtures():
    interval_network = ulmus.IntervalNetwork(n_hidden=4, n_networks=2)
    estimators = {
        "elm-fuzzy-targets": ulmus.ELMClassifier(6, loss=ulmus.FuzzyTargets(2.0, 16)),
        "rvfl-interval-network": ulmus.RVFLRegressor(6, intervals=interval_network),
        "rvfl-forgetting": ulmus.RVFLRegressor(6, n_networks=2, forgetting=0.8),
        "rvfl-huber": ulmus.RVFLRegressor(6, loss="huber"),
        "deep-classifier": ulmus.DeepRVFLClassifier(4, architecture="self-stacking"),
        "deep-regressor": ulmus.DeepRVFLRegressor(4, architecture="autoencoder"),
        "deep-ensemble": ulmus.DeepRVFLRegressor(4, depth=2),
        "bls-classifier": ulmus.BLSClassifier(6, n_groups=2, group_size=3),
        "bls-regressor": ulmus.BLSRegressor(6, n_groups=2, group_size=3),
        "kernel-classifier": ulmus.KernelELMClassifier(12),
        "kernel-regressor": ulmus.KernelELMRegressor(12, kernel="matern"),
        "growing-classifier": ulmus.GrowingRVFLClassifier(6, n_candidates=5),
        "growing-regressor": ulmus.GrowingRVFLRegressor(6, n_candidates=5),
        "random-features": ulmus.RandomFeatures(5, direct_links=True),
        "autoencoder": ulmus.ELMAutoencoder(3),
        "clustering": ulmus.ELMClustering(3, n_hidden=4),
        "novelty": ulmus.RandomPriorNovelty(12, n_priors=4),
    }
    for activation in ("fourier", "complex", "fuzzy", "rbf"):
        estimators[f"nodes-{activation}"] = ulmus.ELMRegressor(8, activation=activation)
    regressor = ulmus.UlmusRegressor(effort=1)
    monotonic = ulmus.UlmusRegressor(effort=1, loss="tweedie", monotonic={"x0": 1})
    classifier = ulmus.UlmusClassifier(effort=1)
    return {name: TableCase(estimator) for name, estimator in estimators.items()} | {
        "portfolio-skewed": TableCase(ulmus.UlmusRegressor(effort=2), 80, "numeric", "skewed"),
        "portfolio-categories": TableCase(classifier, 110, "categories"),
        "portfolio-duplicates": TableCase(regressor, 130, "duplicates"),
        "rvfl-dual": TableCase(ulmus.RVFLRegressor(30), 25, target="multiple"),
        "portfolio-outlier": OutlierCase(regressor, 60, "numeric", tolerance=FLOAT32_TOLERANCE),
        "portfolio-text": TextCase(regressor, 110, "numeric", tolerance=FLOAT32_TOLERANCE),
        "compact-codes": CodeCase(regressor, 600, "numeric", tolerance=FLOAT32_TOLERANCE),
        "portfolio-labels": LabelCase(classifier, 60, "numeric", tolerance=FLOAT32_TOLERANCE),
        "portfolio-monotonic": TableCase(monotonic, 80, "numeric", "skewed"),
        "compact-portfolio": CompactCase(regressor, 80, tolerance=FLOAT32_TOLERANCE),
        "compact-kernel": CompactCase(ulmus.KernelELMRegressor(12), tolerance=FLOAT32_TOLERANCE),
        "rare-class": RareClassCase(ulmus.RVFLClassifier(6), 300, "numeric", "numeric"),
        "empty-copy": EmptyCopyCase(ulmus.RVFLRegressor(6)),
        "command-fit": TableCommandCase(ulmus.RVFLRegressor(), columns="numeric"),
    }


def make_forecast_fixtures():
    events = {"name": ["fair"] * 2, "date": ["2024-09-14", "2024-11-02"]}
    linear = Forecaster(3, lookback=8, backbone="linear")
    covariates = {"known": ["price", "offer"], "past": ["visits"]}
    daily = make_panel([70])
    wide = make_panel([70], "B", 5).drop(columns="unique_id")
    wide = wide.assign(south=wide["y"] * 2, comment="text").rename(columns={"y": "north"})
    empty_tails = make_panel([70] * 3)
    empty_tails.loc[[66, *range(110, 140)], "y"] = np.nan
    fixtures = {
        "forecast-empty-tails": ForecastCase(linear, empty_tails),
        "forecast-auto": ForecastCase(Forecaster(3), make_panel([48, 40, 6], "MS", 12)),
        "forecast-pretrained": PretrainedCase(
            Forecaster(3, pretrained="period-4"),
            make_panel([28, 24], "QS", 4),
            tolerance=FLOAT32_TOLERANCE,
        ),
        "forecast-covariates": ForecastCase(
            Forecaster(3, lookback=8, backbone="linear", holidays="US"),
            make_panel([400, 120], covariates=True),
            covariates,
        ),
        "forecast-zone": ForecastCase(
            linear, make_panel([150, 120], "h", 24, zone="America/New_York")
        ),
        "forecast-recursive": ForecastCase(
            Forecaster(3, lookback=8, backbone="recursive"), make_panel([70], None)
        ),
        "forecast-notes": IrregularCase(linear, make_irregular_panel(), covariates),
        "forecast-wide": WideCase(linear, pd.concat([wide[:2], wide]), {"duplicates": "mean"}),
        "forecast-binned": ForecastCase(
            Forecaster(2, lookback=4, backbone="linear"),
            make_panel([150, 130]),
            {"freq": "W", "duplicates": "sum"},
            update_steps=9,
        ),
        "forecast-opening-days": ForecastCase(
            linear, daily[np.isin(daily["ds"].dt.day_of_week, [0, 1, 3, 4, 5])]
        ),
        "forecast-hierarchy": ForecastCase(
            Forecaster(3, lookback=8, backbone="linear", holidays="US", events=events),
            make_store_sales(),
            {"id_col": ["store", "item"], "static": ["category"], "known": ["promo"]}
            | {"hierarchy": [[], ["category"]], "missing": "zero"},
        ),
        "forecast-second-fit": SecondFitCase(linear, daily),
        "command-forecast": ForecastCommandCase(linear, daily),
    }
    for name, backbone in make_backbones().items():
        estimator = Forecaster(
            4, lookback=16, backbone=backbone, continuation=KUPBI(), fit_validation=False
        )
        case = ForecastCase(estimator, make_panel([120, 120]))
        fixtures[f"network-{name}"] = replace(case, tolerance=FLOAT32_TOLERANCE)
    return fixtures


FIXTURES = make_table_fixtures() | make_forecast_fixtures()
