"""The cases whose outputs after a new fit are recorded in `reference/`, by name."""

from dataclasses import replace

import numpy as np
from scipy.stats import loguniform, randint

import ulmus
from tests.models.cases import (
    FLOAT32_TOLERANCE,
    LARGE_PORTFOLIO_TOLERANCE,
    ForecastCase,
    FunctionCase,
    TableCase,
)
from tests.models.factories import make_panel, make_table
from tests.models.fixtures import FIXTURES
from tests.models.outputs import collect_table_outputs
from ulmus import CAWI, KUPBI, Forecaster, RVFLRegressor, UlmusClassifier, UlmusRegressor
from ulmus.copulas import choose_copula, fit_copulas, held_out_scores
from ulmus.forecast import ContinuationLibrary
from ulmus.tabular import Stream, score_grid

COPULA_FAMILIES = ("gaussian", "t", "clayton", "frank", "gumbel")
ACTIVATIONS = (
    *("sigmoid", "sine", "tribas", "radbas", "tanh", "selu", "threshold", "identity"),
    *("wavelet", "fourier", "complex", "fuzzy", "rbf", "laplacian"),
)
WEIGHTS = ("uniform", "normal", "orthogonal", "cawi", "aligned", "rewired", "stabilised")


def make_network_cases():
    estimators = {}
    for family in ("ELM", "RVFL", "DeepRVFL", "BLS", "KernelELM", "GrowingRVFL"):
        for task in ("Classifier", "Regressor"):
            estimators[f"{family}-{task}".lower()] = getattr(ulmus, family + task)(24)
    for activation in ACTIVATIONS:
        estimators[f"activation-{activation}"] = RVFLRegressor(16, activation=activation)
    for weights in WEIGHTS:
        estimators[f"weights-{weights}"] = RVFLRegressor(16, weights=weights)
    for family in COPULA_FAMILIES:
        estimators[f"cawi-{family}"] = RVFLRegressor(16, weights=CAWI(family, "normal"))
    for loss in ("absolute", "huber", "quartic"):
        estimators[f"loss-{loss}"] = RVFLRegressor(16, loss=loss)
    for architecture in ("stacked", "self-stacking", "autoencoder"):
        estimators[f"deep-{architecture}"] = ulmus.DeepRVFLRegressor(12, architecture=architecture)
    adversarial = ulmus.IntervalNetwork(80, n_hidden=8, adversarial=True)
    estimators |= {
        "rvfl-defaults": RVFLRegressor(),
        "rvfl-forgetting": RVFLRegressor(16, n_networks=3, forgetting=0.8),
        "elm-minimum-norm": ulmus.ELMRegressor(16, alpha=0, scale=1),
        "kernel-exact": ulmus.KernelELMRegressor("all", kernel="rbf"),
        "loss-fuzzy": ulmus.RVFLClassifier(16, loss=ulmus.FuzzyTargets()),
        "intervals-network": RVFLRegressor(16, intervals="network"),
        "intervals-adversarial": RVFLRegressor(16, intervals=adversarial),
        "random-features": ulmus.RandomFeatures(8, weights="cawi"),
        "autoencoder": ulmus.ELMAutoencoder(4),
        "autoencoder-sparse": ulmus.ELMAutoencoder(4, sparsity=0.05),
        "clustering": ulmus.ELMClustering(3),
        "novelty": ulmus.RandomPriorNovelty(64),
    }
    return {name: TableCase(estimator) for name, estimator in estimators.items()} | {
        "rvfl-weighted": TableCase(RVFLRegressor(16), weighted=True),
        "rvfl-multiple-targets": TableCase(RVFLRegressor(16), target="multiple"),
        "rvfl-duplicates": TableCase(RVFLRegressor(16), columns="duplicates"),
        "rvfl-large": TableCase(RVFLRegressor(64), 9000, tolerance=FLOAT32_TOLERANCE),
    }


def make_portfolio_cases():
    regressor = UlmusRegressor()
    cases = {f"effort-{n}": TableCase(UlmusRegressor(effort=n)) for n in (1, 2, 3, 4, 5)} | {
        "classes": TableCase(UlmusClassifier()),
        "balanced": TableCase(UlmusClassifier(class_weight="balanced"), target="binary"),
        "weighted": TableCase(regressor, weighted=True),
        "multiple-targets": TableCase(regressor, target="multiple"),
        "skewed": TableCase(regressor, 200, target="skewed"),
        "categories": TableCase(regressor, 200, "categories"),
        "duplicates": TableCase(regressor, 150, "duplicates"),
        "wide": TableCase(regressor, 150, "wide"),
        "tiny": TableCase(regressor, 25),
    }
    # Feature learning rounds to float32, whatever the dtype of the readouts.
    cases = {name: replace(case, tolerance=FLOAT32_TOLERANCE) for name, case in cases.items()} | {
        "medium": TableCase(UlmusClassifier(effort=2), 1100, tolerance=LARGE_PORTFOLIO_TOLERANCE),
        "large": TableCase(UlmusRegressor(effort=1), 5000, tolerance=LARGE_PORTFOLIO_TOLERANCE),
    }
    return {f"portfolio-{name}": case for name, case in cases.items()}


def make_forecast_cases():
    daily = make_panel([160, 140])
    kupbi = KUPBI(top_k=3, temperature=0.05)
    cases = {
        "long": ForecastCase(Forecaster(12), make_panel([1500], "h", 24)),
        "short-series": ForecastCase(Forecaster(4), make_panel([120, 90, 30, 12, 5])),
        "monthly": ForecastCase(Forecaster(6), make_panel([96], "MS", 12)),
        "quarterly": ForecastCase(Forecaster(4), make_panel([40, 32], "QS", 4)),
        "weekly": ForecastCase(Forecaster(4), make_panel([200], "W", 52)),
        "integer-steps": ForecastCase(Forecaster(4), make_panel([150], None, 9)),
        "zone": ForecastCase(Forecaster(6), make_panel([400], "h", 24, zone="America/New_York")),
        "intermittent": ForecastCase(Forecaster(4), make_panel([120] * 3, intermittent=True)),
        "missing-values": ForecastCase(Forecaster(4), daily.drop(daily.index[5::13])),
        "covariates": ForecastCase(
            Forecaster(4),
            make_panel([160, 140], covariates=True),
            {"known": ["price", "offer"], "past": ["visits"]},
        ),
        "holidays": ForecastCase(Forecaster(10, holidays="US"), make_panel([800])),
        "absolute": ForecastCase(Forecaster(4, loss="absolute"), daily),
        "kupbi": ForecastCase(Forecaster(4, backbone="linear", continuation=kupbi), daily),
        "kupbi-rvfl": ForecastCase(
            Forecaster(4, backbone="rvfl", continuation=KUPBI(causal=False, gate=0.5)), daily
        ),
        "notes": FIXTURES["forecast-notes"],
        "second-fit": FIXTURES["forecast-second-fit"],
    }
    for name, case in cases.items():
        if case.estimator.backbone == "auto":  # the prior computes in float32
            cases[name] = replace(case, tolerance=FLOAT32_TOLERANCE)
    for backbone in ("linear", "rvfl", "recursive"):
        cases[backbone] = ForecastCase(Forecaster(4, backbone=backbone), daily)
    networks = {name: case for name, case in FIXTURES.items() if name.startswith("network-")}
    return {f"forecast-{name}": case for name, case in cases.items()} | networks


def compute_pruning():
    X, y = make_table(120)
    return collect_table_outputs(RVFLRegressor(32).fit(X, y).prune(8), X[:6])


def compute_bls_growth():
    X, y = make_table(120)
    model = ulmus.BLSRegressor(8).fit(X, y).grow(X, y, n_groups=1, n_enhancement=12)
    return collect_table_outputs(model, X[:6])


def compute_growth_trace():
    trace = ulmus.GrowingRVFLRegressor(12).fit(*make_table(200, kind="numeric")).trace_
    return {"trace": trace}


def compute_merge():
    X, y = make_table(160)
    model = RVFLRegressor(16).fit(X[:100], y[:100])
    model.merge(model.empty_copy().partial_fit(X[100:], y[100:]))
    return collect_table_outputs(model, X[:6])


def compute_stream():
    batches = [make_table(150, seed) for seed in range(3)]
    model = RVFLRegressor(16).fit(Stream(lambda: iter(batches)))
    return collect_table_outputs(model, make_table(6, 3)[0])


def compute_score_grid():
    grid = {"activation": ["relu", "tanh"], "n_hidden": [8, 16], "alpha": [0.1, 10]}
    return {"errors": score_grid(RVFLRegressor(), *make_table(120), **grid)}


def compute_copulas():
    rng = np.random.RandomState(0)
    X = (rng.normal(size=(200, 3)) + rng.normal(size=(200, 1))).round(3)
    points = rng.uniform(0.05, 0.95, (4, 3))
    outputs = {"choice": choose_copula(X).family, "scores": dict(held_out_scores(X))}
    for copula in fit_copulas(X):
        outputs[copula.family] = {
            "tau": copula.tau_,
            "logpdf": copula.logpdf(points),
            "sample": copula.sample(4, random_state=1),
        }
    return outputs


def compute_comparison():
    models = {"elm": ulmus.ELMRegressor(8), "rvfl": RVFLRegressor(8)}
    return {"table": ulmus.compare(models, make_table(90, kind="numeric"), seeds=2, cv=3).table}


def compute_search():
    X, y = make_table(90, kind="numeric")
    space = {
        "n_hidden": randint(4, 24),
        "scale": loguniform(0.1, 3),
        "activation": ["relu", "tanh"],
    }
    search = ulmus.HeuristicSearchCV(
        ulmus.ELMRegressor(weights="uniform"), space, n_iter=12, population=5, cv=2
    ).fit(X, y)
    return {
        "parameters": search.best_params_,
        "score": search.best_score_,
        "predict": search.predict(X[:6]),
    }


def compute_backtests():
    outputs = {}
    for retrain in ("never", "update", "refit"):
        result = ulmus.backtest(Forecaster(3), make_panel([130, 110]), n_windows=2, retrain=retrain)
        outputs[retrain] = {
            "metrics": result.metrics,
            "by_step": result.metrics_by("step"),
            "forecasts": result.forecasts(),
        }
    return outputs


def compute_sampled_windows():
    """More windows than a model trains on, so that the hashes of the ids select a sample."""
    frame = make_panel([400] * 200)
    model = Forecaster(2, lookback=8, backbone="linear", continuation=None).fit(frame)
    return {"predict": model.predict(80)[:12]}


def compute_continuation():
    frame = make_panel([150])
    values = frame[["y"]].to_numpy()
    train = (values - values.mean()) / values.std()
    library = ContinuationLibrary(train, lookback=8, horizon=4)
    model = Forecaster(3, lookback=8, backbone="linear").fit(frame)
    return {
        "proxy": library.proxy(train[None, -8:], top_k=3),
        "training_proxy": library.training_proxy(top_k=3)[::30],
        "look_alikes": model.look_alikes(top_k=2),
    }


FUNCTIONS = {
    "pruning": compute_pruning,
    "bls-growth": compute_bls_growth,
    "growth-trace": compute_growth_trace,
    "merge": compute_merge,
    "stream": compute_stream,
    "score-grid": compute_score_grid,
    "copulas": compute_copulas,
    "comparison": compute_comparison,
    "search": compute_search,
    "forecast-sampled-windows": compute_sampled_windows,
    "forecast-continuation": compute_continuation,
}
REFERENCE_CASES = (
    make_network_cases()
    | make_portfolio_cases()
    | make_forecast_cases()
    | {name: FunctionCase(function) for name, function in FUNCTIONS.items()}
    | {"forecast-backtests": FunctionCase(compute_backtests, FLOAT32_TOLERANCE)}
)
