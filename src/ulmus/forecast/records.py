"""Model-file records of the forecaster and its fitted model."""

from typing import Any

from ulmus.forecast.config import ForecasterConfig
from ulmus.forecast.continuation.fusion import KUPBI, Fusion
from ulmus.forecast.effects import Effects, ExogenousFeatures
from ulmus.forecast.effects.event_design import EventCalendar
from ulmus.forecast.effects.event_table import EventTable
from ulmus.forecast.effects.events import EventEffects
from ulmus.forecast.effects.multipliers import CovariateEncoding, Multipliers
from ulmus.forecast.fitting import FittedForecaster
from ulmus.forecast.forecaster import Forecaster
from ulmus.forecast.hierarchy import Hierarchy
from ulmus.forecast.intervals import Intervals
from ulmus.forecast.members.local import Arima, ExponentialSmoothing, SeasonalNaive
from ulmus.forecast.members.neural import BackboneTask
from ulmus.forecast.members.phase import PhaseModel
from ulmus.forecast.members.phase_features import PhaseEncoder
from ulmus.forecast.members.pretrained import PretrainedModel
from ulmus.forecast.members.window import WindowModel
from ulmus.forecast.members.window_features import WindowEncoder, WindowModelConfig
from ulmus.forecast.members.window_training import WindowDesign
from ulmus.forecast.model import ForecastModel
from ulmus.forecast.preprocessing import SeriesPreprocessor
from ulmus.forecast.quantiles import QuantileCalibration
from ulmus.forecast.scaling import Scaling
from ulmus.store import RecordSpec, register_records


def _convert_events(value: Any) -> dict[str, Any] | None:
    table = EventTable.from_parameter(value)
    return table.to_columns() if table else None


RECORDS = register_records(
    RecordSpec(
        Forecaster,
        "Forecaster",
        "backbone continuation events fit_validation holidays horizon lookback loss pretrained "
        "random_state season validation",
        converters={"events": _convert_events},
    ),
    RecordSpec(KUPBI, "KUPBI", "causal gate main_weight temperature top_k"),
    RecordSpec(
        FittedForecaster,
        "FittedForecaster",
        "settings:config history model chosen_on:selection_length partitioned:is_partitioned "
        "hierarchy aggregates",
    ),
    RecordSpec(Hierarchy, "Hierarchy", "groupings parents names weights"),
    RecordSpec(
        ForecasterConfig,
        "Settings",
        "horizon lookback backbone continuation absolute:absolute_loss validation fit_validation "
        "seasons holidays seed pretrained events",
    ),
    RecordSpec(
        ForecastModel,
        "ForecastModel",
        "horizon lens:preprocessor members weights intervals "
        "running_intervals:cumulative_intervals calibration",
    ),
    RecordSpec(
        SeriesPreprocessor,
        "Lens",
        "season n_known scaling effects learned:train_lengths plain:standardise_only "
        "cleaning_season multipliers events",
    ),
    RecordSpec(
        Scaling,
        "Scaling",
        "centre scale noise:naive_mae pooled:is_pooled covariate_centre covariate_scale",
    ),
    RecordSpec(
        Effects,
        "Effects",
        "drivers:features lag penalties:alphas common:shared_coef own:series_coef",
    ),
    RecordSpec(
        ExogenousFeatures,
        "Drivers",
        "axis known:known_names flags:is_binary holidays horizon yearly:use_yearly_terms "
        "limit_outliers has_multipliers",
    ),
    RecordSpec(
        Multipliers, "Multipliers", "encodings lag shared_coef series_variances series_coef centres"
    ),
    RecordSpec(CovariateEncoding, "CovariateEncoding", "kind reference scale bounds"),
    RecordSpec(
        EventEffects,
        "EventEffects",
        "calendar is_multiplicative columns shared_coef series_variances inflation spread "
        "closure_thresholds series_coef is_closed levels",
    ),
    RecordSpec(EventCalendar, "EventCalendar", "axis holidays table"),
    RecordSpec(EventTable, "EventTable", "names days days_before days_after"),
    RecordSpec(Intervals, "Intervals", "steps quantiles n_points growth has_regimes"),
    RecordSpec(QuantileCalibration, "QuantileCalibration", "scores spread_factor effect_spread"),
    RecordSpec(SeasonalNaive, "Repeat", "season n_seasons median:use_median"),
    RecordSpec(ExponentialSmoothing, "Smoothing", "style:method season"),
    RecordSpec(Arima, "Arima", "season reverting:is_reverting"),
    RecordSpec(
        PhaseModel,
        "PhaseModel",
        "encoder horizon absolute_loss first_origin sample_fraction readout",
    ),
    RecordSpec(PhaseEncoder, "PhaseEncoder", "periods centre gain hidden_layer"),
    RecordSpec(PretrainedModel, "PretrainedModel", "name horizon absolute_loss"),
    RecordSpec(WindowModel, "WindowModel", "design readout clip:residual_clip"),
    RecordSpec(WindowDesign, "Design", "encoder share:sample_fraction dtype fusion"),
    RecordSpec(WindowEncoder, "WindowEncoder", "recipe:config horizon nodes:hidden_layer"),
    RecordSpec(
        WindowModelConfig,
        "Recipe",
        "lookback least_history:min_history absolute:absolute_loss n_nodes scaled:is_scaled "
        "period:cycle_period memory:cycle_memory guide:baseline_model far:use_rolling_means "
        "phased:use_phase long_season covariates:use_past_covariates half_life "
        "recursive:is_recursive max_sample_fraction",
    ),
    RecordSpec(Fusion, "Fusion", "settings:config keys:id_hashes shares:proxy_weights"),
    RecordSpec(
        BackboneTask, "Task", "horizon lookback absolute:absolute_loss continuation axis seed"
    ),
)
