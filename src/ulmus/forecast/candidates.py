"""The ensemble's candidates and their prior weights. The candidates depend only on data shape."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ulmus.blocks import Array
from ulmus.forecast import defaults
from ulmus.forecast.config import ForecasterConfig
from ulmus.forecast.continuation.fusion import KUPBI
from ulmus.forecast.members import local
from ulmus.forecast.members.base import ForecastMember
from ulmus.forecast.members.local import SeasonalNaive
from ulmus.forecast.members.phase import PhaseModel
from ulmus.forecast.members.window_features import WindowModelConfig
from ulmus.forecast.model import forecast_validation
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.forecast.seasonality import compute_persistence, is_random_walk
from ulmus.forecast.validation import ValidationSet, reweight_prior


def build_local_members(
    config: ForecasterConfig, data: PreprocessedPanel, seasons: tuple[int, ...]
) -> list[ForecastMember]:
    """Return the candidates that need no training."""
    season = seasons[0]
    has_trend = season <= defaults.MAX_TREND_SEASON
    n_averaged = max(season if has_trend else 0, defaults.MIN_AVERAGED_STEPS)
    members: list[ForecastMember] = [SeasonalNaive(period) for period in (1, season, seasons[-1])]
    members.append(SeasonalNaive(seasons[-1], defaults.AVERAGED_SEASONS, config.absolute_loss))
    members.append(SeasonalNaive(1, n_averaged, config.absolute_loss))
    is_pooled = data.scaling.is_pooled
    if config.horizon > defaults.MAX_SHORT_HORIZON and config.uses_phase_model and is_pooled.any():
        return list(dict.fromkeys(members))  # so far ahead, smoothing adds nothing to that model
    methods = local.SMOOTHING_METHODS if has_trend else local.SMOOTHING_METHODS[:1]
    members += [local.ExponentialSmoothing(method, season) for method in methods]
    n_horizons = data.count_training_horizons(config.horizon)
    is_short = season <= defaults.MAX_ARIMA_SEASON and config.horizon <= defaults.MAX_SHORT_HORIZON
    if is_short and 1 <= n_horizons < defaults.MAX_ARIMA_HORIZONS:
        members += [local.Arima(season, is_reverting=False), local.Arima(season, is_reverting=True)]
    return list(dict.fromkeys(members))


def build_window_configs(
    config: ForecasterConfig, data: PreprocessedPanel, seasons: tuple[int, ...]
) -> list[WindowModelConfig]:
    """Return the distinct window configurations for `data`. Each one's index is in its seed."""
    if not data.scaling.is_pooled.any():
        return []
    profile = PanelProfile.from_data(config, data, seasons)
    season = profile.season
    short, medium, long = profile.lookbacks
    half_life = profile.length / 2
    auto = config.backbone == "auto"
    linear = config.backbone == "linear"
    rvfl = config.backbone in ("auto", "rvfl")
    recursive = config.backbone == "recursive"
    is_short_horizon = config.horizon <= defaults.MAX_SHORT_HORIZON
    # The estimate of a long cycle with few repeats is mostly noise.
    noisy_cycle = not profile.has_many_cycles and season > defaults.MAX_SHORT_SEASON
    # Over a long horizon, a well-estimated cycle predicts more than the window's shape does.
    use_shape = rvfl and (is_short_horizon or not profile.has_many_cycles)
    use_baseline = auto and is_short_horizon and season <= defaults.MAX_TREND_SEASON
    damped, theta = ("damped", "theta") if use_baseline else (None, None)

    def build_rvfl(lookback: int, period: int = 0, **options: Any) -> WindowModelConfig:
        return profile.build_config(lookback, period, n_nodes=profile.n_nodes, **options)

    recent = {"cycle_memory": defaults.RECENT_CYCLE_MEMORY, "half_life": half_life}
    long_cycle = {"cycle_memory": defaults.LONG_CYCLE_MEMORY, "is_scaled": True}
    one_step = {"is_recursive": True, "use_rolling_means": False, "use_past_covariates": False}
    table = {  # name: (predicate, configuration)
        "linear_long_cycle": (auto, profile.build_config(long, season)),
        "cycle": (rvfl and not noisy_cycle, build_rvfl(medium, season)),
        "recent_cycle": (rvfl and not noisy_cycle, build_rvfl(short, season, **recent)),
        "long": (rvfl and noisy_cycle, build_rvfl(long, is_scaled=True)),
        "recent": (rvfl and noisy_cycle, build_rvfl(medium, is_scaled=True, half_life=half_life)),
        "long_season": (rvfl, build_rvfl(medium, seasons[-1], **long_cycle)),
        "short_shape": (use_shape, build_rvfl(short, is_scaled=True, baseline_model=damped)),
        "medium_shape": (use_shape, build_rvfl(medium, is_scaled=True, baseline_model=theta)),
        "linear_cycle": (linear, profile.build_config(medium, season)),
        "linear_recent_cycle": (linear, profile.build_config(long, season, half_life=half_life)),
        "linear_short": (linear, profile.build_config(short)),
        "linear_scaled": (linear, profile.build_config(medium, is_scaled=True)),
        "recursive_short": (recursive, build_rvfl(short, is_scaled=True, **one_step)),
        "recursive_medium": (recursive, build_rvfl(medium, is_scaled=True, **one_step)),
    }
    names = [name for name, (applies, _) in table.items() if applies]
    if config.uses_phase_model:
        names = _list_supporting_models(profile, has_noisy_cycle=noisy_cycle)
    return list(dict.fromkeys(table[name][1] for name in names))


def _list_supporting_models(profile: PanelProfile, *, has_noisy_cycle: bool) -> list[str]:
    """Return the few window models that add to the phase model, for their time."""
    if profile.config.horizon <= defaults.MAX_SHORT_HORIZON:
        is_small = has_noisy_cycle and profile.n_points < defaults.MAX_TUNING_WINDOWS
        return ["medium_shape", "short_shape", "recent"] if is_small else ["medium_shape"]
    recent = "recent" if has_noisy_cycle else "recent_cycle"
    is_large = profile.n_points >= defaults.MIN_LONG_LOOKBACK_POINTS
    return [recent, "cycle", "linear_long_cycle"] if is_large else [recent]


def compute_prior_weights(members: list[ForecastMember], validation: ValidationSet) -> Array:
    """Return each member's relative weight before its validation error is known."""
    data = validation.data
    # A level shift in the raw values would look like a random walk.
    train_panel = replace(data.panel, values=data.targets).resize_series(data.train_lengths)
    if is_random_walk(train_panel, data.season):  # any gain on validation is probably chance
        is_naive = [member == SeasonalNaive(1) for member in members]
        prior = np.where(is_naive, 1.0, defaults.RANDOM_WALK_PRIOR_WEIGHT)
    else:
        n_horizons = data.count_training_horizons(validation.horizon)
        if validation.is_small_sample:
            n_horizons /= compute_persistence(train_panel, data.season)
        prior = np.array([member.get_prior_weight(n_horizons) for member in members])
    is_local = [m.lookback is None and not isinstance(m, PhaseModel) for m in members]
    indices = np.flatnonzero(is_local).tolist()
    if indices and validation.is_small_sample:  # local members are out of sample at any origin
        earlier = validation.sample_earlier_set()
        forecasts = [forecast_validation(members[i], earlier) for i in indices]
        prior[indices] = reweight_prior(prior[indices], forecasts, earlier)
    return prior


@dataclass(frozen=True)
class PanelProfile:
    """The dimensions of the pooled training data, which determine the candidates."""

    config: ForecasterConfig
    season: int
    long_season: int  # equal to `season` if there is only one
    length: int  # the median training length
    n_nodes: int
    n_points: int  # in all series together

    @classmethod
    def from_data(
        cls, config: ForecasterConfig, data: PreprocessedPanel, seasons: tuple[int, ...]
    ) -> PanelProfile:
        lengths = data.train_lengths[data.scaling.is_pooled]
        usable = lengths[lengths >= config.min_train_length]
        length = int(np.median(usable if len(usable) else lengths))
        n_windows = np.maximum(lengths - config.horizon - seasons[0], 0).sum()
        n_nodes = int(np.clip(n_windows // defaults.WINDOWS_PER_NODE, *defaults.NODE_BOUNDS))
        if config.uses_phase_model:
            n_nodes = min(n_nodes, defaults.MAX_SUPPORTING_NODES)
        return cls(config, seasons[0], seasons[-1], length, n_nodes, int(lengths.sum()))

    @property
    def has_many_cycles(self) -> bool:
        return 1 < self.season <= self.length / defaults.MANY_CYCLES

    @property
    def lookbacks(self) -> list[int]:
        """Short, medium and long. Each is its span plus 1, to include the difference over it."""
        horizon = self.config.horizon
        season = self.season
        short = season if season in defaults.SINGLE_SEASON_LOOKBACKS else max(2 * season, 4)
        if season < defaults.MAX_SHORT_SEASON < horizon:
            short = max(short, min(2 * horizon, defaults.MAX_SHORT_LOOKBACK))
        medium = max(2 * short, min(self.long_season, defaults.MEDIUM_LOOKBACK))
        if horizon >= defaults.LONG_HORIZON:
            medium = max(medium, defaults.MEDIUM_LOOKBACK)
        limit = min(defaults.MAX_LOOKBACK, self.length)
        if isinstance(self.config.continuation, KUPBI):  # a KUP-BI chain must precede each window
            limit = min(limit, (self.length - horizon) // 3)
        return [max(min(span + 1, limit), 2) for span in (short, medium, 2 * medium)]

    def build_config(self, lookback: int, period: int = 0, **options: Any) -> WindowModelConfig:
        """Complete a configuration. A cycle `period` that is too long for the data is dropped."""
        n_origins = self.length - self.config.horizon
        if not 1 < period <= min(self.length / defaults.MIN_SEASON_REPEATS, n_origins):
            period = 0
            options.pop("cycle_memory", None)  # so that equivalent configurations compare equal
        options.setdefault("use_rolling_means", True)
        if options.get("n_nodes") and not options.get("is_recursive"):
            options["use_phase"] = self.has_many_cycles
            if self.season < self.long_season <= self.length / defaults.MIN_LONG_CYCLES:
                options["long_season"] = self.long_season
        min_history = max((lookback + 1) // 2, min(self.season, lookback))
        min_history = max(min(min_history, n_origins // 2), 2)
        if self.config.uses_phase_model and self.config.absolute_loss:
            n_windows = defaults.MAX_REFINED_WINDOWS_PER_HORIZON
            options["max_sample_fraction"] = min(n_windows / self.config.horizon, 1.0)
        if self.config.lookback:
            lookback = min_history = self.config.lookback
            options["use_rolling_means"] = False
        options |= {"absolute_loss": self.config.absolute_loss, "cycle_period": period}
        return WindowModelConfig(lookback, max(min_history, period), **options)
