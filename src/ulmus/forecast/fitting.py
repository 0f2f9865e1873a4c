"""Fitting: evaluate the candidates on validation, weight them, calibrate, and refit on all data."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ulmus.blocks import Array, report_progress
from ulmus.forecast import candidates, defaults
from ulmus.forecast.config import ForecasterConfig, require_history, require_no_covariates
from ulmus.forecast.continuation.fusion import KUPBI
from ulmus.forecast.effects import ExogenousFeatures
from ulmus.forecast.effects.event_design import EventCalendar
from ulmus.forecast.effects.event_table import EventTable, compute_day_span
from ulmus.forecast.hierarchy import Groupings, Hierarchy
from ulmus.forecast.intervals import calibrate_intervals
from ulmus.forecast.members.base import ForecastMember
from ulmus.forecast.members.neural import BackboneTask, FittedBackbone, NeuralBackbone
from ulmus.forecast.members.phase import PhaseModel
from ulmus.forecast.members.pretrained import PretrainedModel, load_pipeline
from ulmus.forecast.members.window import WindowModel
from ulmus.forecast.model import ForecastModel, forecast_validation, has_sufficient_history
from ulmus.forecast.peers import PeerProfiles, PeerSource
from ulmus.forecast.preprocessing import SeriesPreprocessor
from ulmus.forecast.prior.inputs import Periods
from ulmus.forecast.quantiles import QuantileCalibration
from ulmus.forecast.scaling import PreprocessedPanel, Scaling
from ulmus.forecast.seasonality import find_seasons, list_periods
from ulmus.forecast.series_blocks import sample_panel
from ulmus.forecast.validation import ValidationSet, count_validation_steps, fit_member_weights
from ulmus.messages import InputError, Note, format_list
from ulmus.timeseries import History, TimeAxis
from ulmus.timeseries.panel import Panel, Windows


@dataclass(frozen=True, eq=False)
class FittedForecaster:
    """A model with the history that it was fitted on: a forecaster's `model_`."""

    config: ForecasterConfig
    history: History
    model: ForecastModel
    selection_length: int  # the median series length when the members were selected
    is_partitioned: bool = False  # fitted on a Dask panel, of which `history` is only a sample
    hierarchy: Hierarchy | None = None
    aggregates: FittedForecaster | None = None  # of the hierarchy

    @classmethod
    def fit(
        cls, history: History, config: ForecasterConfig, groupings: Groupings = ()
    ) -> FittedForecaster:
        hierarchy = Hierarchy.from_history(history, groupings) if groupings else None
        fitted = cls(config, history, fit_model(history, config), _get_median_length(history))
        fitted = fitted._note_unseen_events()
        if hierarchy:
            return fitted.add_hierarchy(hierarchy, hierarchy.aggregate_history(history))
        return fitted

    def add_hierarchy(self, hierarchy: Hierarchy, history: History) -> FittedForecaster:
        """Fit a second model, on the `history` of the aggregates."""
        return replace(self, hierarchy=hierarchy, aggregates=self.fit(history, self.config))

    @property
    def network(self) -> FittedBackbone | None:
        has_network = isinstance(self.config.backbone, NeuralBackbone)
        return cast(FittedBackbone, self.model.members[0]) if has_network else None

    @property
    def fallback_methods(self) -> dict[str, Array]:
        """The indices of the series that get a fallback forecast, by their method in `summary`."""
        scaling = self.model.preprocessor.scaling
        panel = self.history.panel
        windows = Windows.from_lengths(panel.lengths)
        n_usable = sum(has_sufficient_history(m, scaling, windows) for m in self.model.members)
        masks = {
            "partly simple: short": (n_usable > 0) & (n_usable < len(self.model.members)),
            "simple: constant": (n_usable == 0) & (scaling.naive_mae == 0),
            "simple: too short": (n_usable == 0) & (scaling.naive_mae > 0),
        }
        if peers := PeerProfiles.fit([PeerSource(self.history, self.model, panel)], windows):
            is_borrowed = peers.compute_weights(windows) > 0
            masks = {method: mask & ~is_borrowed for method, mask in masks.items()}
            masks["from peers: new"] = is_borrowed
        return {method: np.flatnonzero(mask) for method, mask in masks.items() if mask.any()}

    def require_full_history(self) -> FittedForecaster:
        """Return `self`, or raise if `history` is only a sample of the fitted series."""
        if self.is_partitioned:
            raise InputError(
                "history_not_stored",
                "This forecaster was fitted on a Dask panel, and does not hold its series. Pass "
                "the data to forecast, as in predict(history=frame).",
            )
        return self

    def update(self, history: History, *, is_revised: bool = False) -> FittedForecaster:
        """Train on a `history` that extends this one or, if `is_revised`, changes its values."""
        updated = self._update_bottom(history, is_revised=is_revised)
        if not (self.hierarchy and self.aggregates):
            return updated
        hierarchy = self.hierarchy.extend_to_history(history)
        sums = hierarchy.aggregate_history(history)
        is_revised = is_revised or not sums.panel.extends(self.aggregates.history.panel)
        aggregates = self.aggregates.update(sums, is_revised=is_revised)
        return replace(updated, hierarchy=hierarchy, aggregates=aggregates)

    def _update_bottom(self, history: History, *, is_revised: bool) -> FittedForecaster:
        if not is_revised and np.array_equal(history.panel.lengths, self.history.panel.lengths):
            return replace(self, history=history)
        # Members selected on short series may include no seasonal or window model. Selecting again
        # when the length doubles keeps the number of full fits logarithmic.
        season = max(self.config.seasons or history.axis.seasons, default=1)
        min_length = max(defaults.MIN_SELECTION_STEPS, defaults.MIN_SELECTION_SEASONS * season)
        length = _get_median_length(history)
        if self.selection_length < min_length and length >= 2 * self.selection_length:
            template = "Refitted when the median series length reached {length:,} steps."
            notes = (*history.notes, Note("refitted", template, length=length))
            return self.fit(replace(history, notes=notes), self.config)
        model = self.model.refit(history.panel) if is_revised else self.model.update(history.panel)
        return replace(self, history=history, model=model)._note_unseen_events()

    def replace_events(self, events: Any) -> FittedForecaster:
        """Apply the current value of the parameter `events`. A change in the history refits."""
        table = EventTable.from_parameter(events)
        if table == (old_table := self.config.events):
            return self
        preprocessor = self.model.preprocessor
        if not (table and old_table and preprocessor.events):
            raise InputError(
                "events_need_fit",
                "{@events} was added or removed after the fit. Call fit again, or restore it.",
            )
        table.require_overlap(self.history, self.config.horizon)
        span = compute_day_span(self.history)
        calendar = replace(preprocessor.events.calendar, table=table)
        preprocessor = replace(preprocessor, events=replace(preprocessor.events, calendar=calendar))
        model = replace(self.model, preprocessor=preprocessor)
        if changed := table.find_rows(*span) ^ old_table.find_rows(*span):
            if self.is_partitioned:
                template = "{@events} changes past dates of {name!r}. On Dask, call fit again."
                raise InputError("events_need_fit", template, name=min(changed)[0])
            model = model.refit(self.history.panel)
        config = replace(self.config, events=table)
        aggregates = self.aggregates and self.aggregates.replace_events(events)
        return replace(
            self, config=config, model=model, aggregates=aggregates
        )._note_unseen_events()

    def _note_unseen_events(self) -> FittedForecaster:
        if not (events := self.model.preprocessor.events):
            return self
        notes = [note for note in self.history.notes if note.code != "unseen_events"]
        if names := [repr(name) for name in events.unseen_names]:
            template = (
                "The history shows no effect of {names} in {@events}: no date has both a value and "
                "ordinary steps to compare it with. Each gets the effect that the other events "
                "have in common, if any."
            )
            notes.append(Note("unseen_events", template, names=format_list(names, len(names))))
        return replace(self, history=replace(self.history, notes=tuple(notes)))


def fit_model(history: History, config: ForecasterConfig) -> ForecastModel:
    """Select, weight and calibrate the members on the validation steps, then train them again."""
    require_history(history, config)
    full_panel = history.panel
    panel = sample_panel(full_panel) if config.uses_phase_model else full_panel
    history = replace(history, panel=panel)
    horizon = config.horizon
    n_held_out = count_validation_steps(panel, config.validation, horizon, config.min_train_length)
    train_panel = panel.resize_series(panel.lengths - n_held_out)
    seasons = config.seasons or find_seasons(panel, history.axis)
    if config.pretrained:
        load_pipeline(config.pretrained)  # so that a wrong name fails before the fit
    preprocessor, data = _fit_preprocessor(history, train_panel, seasons, config)
    validation = ValidationSet.from_data(data, horizon, absolute_loss=config.absolute_loss)
    if isinstance(config.backbone, NeuralBackbone):
        network = _train_network(config.backbone, validation, history.axis, seasons, config)
        intervals = calibrate_intervals(validation, forecast_validation(network, validation))
        model = ForecastModel(horizon, preprocessor, (network,), np.ones(1), *intervals)
        return model.refit(panel) if config.fit_validation and n_held_out.any() else model
    model = _fit_ensemble(preprocessor, validation, list_periods(seasons, history.axis), config)
    if not config.fit_validation:
        n_held_out = count_validation_steps(
            full_panel, config.validation, horizon, config.min_train_length
        )
        full_panel = full_panel.resize_series(full_panel.lengths - n_held_out)
    return model.refit(full_panel)


def _fit_preprocessor(
    history: History, train_panel: Panel, seasons: tuple[int, ...], config: ForecasterConfig
) -> tuple[SeriesPreprocessor, PreprocessedPanel]:
    """Fit on `train_panel`, and transform the whole history."""
    if isinstance(config.backbone, NeuralBackbone):
        require_no_covariates(history, config)
        scaling = Scaling.fit(train_panel, seasons[0])
        preprocessor = SeriesPreprocessor(
            seasons[0], 0, scaling, None, train_panel.lengths, standardise_only=True
        )
        return preprocessor, preprocessor.transform(history.panel)
    features = ExogenousFeatures.from_history(history, train_panel, config.horizon)
    calendar = None
    if config.holidays or config.events:
        calendar = EventCalendar(history.axis, config.holidays, config.events)
    return SeriesPreprocessor.fit_transform(history.panel, train_panel, seasons, features, calendar)


def _fit_ensemble(
    preprocessor: SeriesPreprocessor,
    validation: ValidationSet,
    periods: Periods,
    config: ForecasterConfig,
) -> ForecastModel:
    """Fit the candidates, weight them, and calibrate their weighted mean."""
    members = _fit_candidates(validation, tuple(filter(None, periods[:2])), config)
    phase = None
    if config.uses_phase_model and validation.data.scaling.is_pooled.any():
        n_cells = defaults.PHASE_VALIDATION_CELLS
        validation = validation.limit_cells(n_cells, defaults.MIN_PHASE_VALIDATION_WINDOWS)
        phase_model, phase = PhaseModel.fit(validation, periods, config.seed)
    forecasts = [forecast_validation(member, validation) for member in members]
    if phase:
        members.append(phase_model)
        forecasts.append(phase.points)
    prior = candidates.compute_prior_weights(members, validation)
    weights = fit_member_weights(forecasts, validation, prior, best_only=config.backbone != "auto")
    if phase:  # its quantiles are needed, whatever its forecasts add
        weights[-1] = max(weights[-1], defaults.MIN_PHASE_WEIGHT)
        weights /= weights.sum()
    if config.continuation is not None:
        _add_continuation(members, forecasts, weights, validation, config.continuation)
    kept = np.flatnonzero(weights)
    ensemble = np.sum([weights[i] * forecasts[i] for i in kept], axis=0)
    model = ForecastModel(
        config.horizon,
        preprocessor,
        tuple(members[i] for i in kept),
        weights[kept],
        *calibrate_intervals(validation, ensemble),
        QuantileCalibration.fit(validation, ensemble, phase.offsets) if phase else None,
    )
    if config.pretrained:
        member = PretrainedModel(config.pretrained, config.horizon, config.absolute_loss)
        return _add_pretrained(model, member, validation)
    return model


def _fit_candidates(
    validation: ValidationSet, seasons: tuple[int, ...], config: ForecasterConfig
) -> list[ForecastMember]:
    members: list[ForecastMember] = []
    window_configs = candidates.build_window_configs(config, validation.data, seasons)
    for i, window_config in enumerate(window_configs):
        if member := WindowModel.fit(window_config, validation, (config.seed, i)):
            members.append(member)
        report_progress("Evaluating models", i + 1, len(window_configs))
    if not (members and config.requires_pooled_model):
        members += candidates.build_local_members(config, validation.data, seasons)
    return members


def _add_pretrained(
    model: ForecastModel, member: PretrainedModel, validation: ValidationSet
) -> ForecastModel:
    """Weight `member` against the whole of `model`, whose calibration is kept."""
    sample = validation.limit_cells(0, defaults.PRETRAINED_VALIDATION_WINDOWS)
    forecasts = [model.forecast_standardised(sample.data, sample.windows)]
    forecasts.append(forecast_validation(member, sample))
    prior = np.array([1 - defaults.PRETRAINED_PRIOR_WEIGHT, defaults.PRETRAINED_PRIOR_WEIGHT])
    weight = min(fit_member_weights(forecasts, sample, prior, best_only=False)[1], 0.99)
    if not weight:
        return model
    weights = np.append((1 - weight) * model.weights, weight)
    return replace(model, members=(*model.members, member), weights=weights)


def _add_continuation(
    members: list[ForecastMember],
    forecasts: list[Array],
    weights: Array,
    validation: ValidationSet,
    continuation: KUPBI | str,
) -> None:
    """Add KUP-BI in place: a `KUPBI` to all members; "auto" to the top-weighted one, if better."""
    required = continuation if isinstance(continuation, KUPBI) else None
    order = np.argsort(-weights, kind="stable")
    eligible = [i for i in order if weights[i] and members[i].accepts_continuation]
    if not required:  # the phase model has a retrieval of its own
        eligible = [] if isinstance(members[order[0]], PhaseModel) else eligible[:1]
    for i in eligible:
        if fused := members[i].add_continuation(validation, required):
            forecast = forecast_validation(fused, validation)
            error = validation.compute_error(forecast)
            if required or error < validation.compute_error(forecasts[i]):
                members[i] = fused
                forecasts[i] = forecast


def _train_network(
    network: NeuralBackbone,
    validation: ValidationSet,
    axis: TimeAxis,
    seasons: tuple[int, ...],
    config: ForecasterConfig,
) -> FittedBackbone:
    """Train a network. For continuation="auto", train a second with KUP-BI and keep the better."""
    data = validation.data
    horizon = config.horizon
    lengths = data.train_lengths[data.scaling.is_pooled]
    lookback = config.lookback or _select_lookback(network, lengths, seasons[-1], config)
    windows = validation.windows[validation.windows.origins >= lookback]

    def train_with(kupbi: KUPBI | None) -> FittedBackbone:
        task = BackboneTask(horizon, lookback, config.absolute_loss, kupbi, axis, config.seed)
        return network.train(task, data, windows)

    def compute_error(trained: FittedBackbone) -> float:
        return validation.compute_error(forecast_validation(trained, validation))

    if not isinstance(config.continuation, str):
        return train_with(config.continuation)
    unfused = train_with(None)
    if not len(windows) or lengths.max() < 2 * (lookback + horizon):  # no window follows a chain
        return unfused
    fused = train_with(KUPBI(defaults.NETWORK_TOP_K, defaults.FUSION_TEMPERATURE))
    is_better = compute_error(fused) < compute_error(unfused) * (1 - defaults.MIN_FUSION_GAIN)
    return fused if is_better else unfused


def _select_lookback(
    network: NeuralBackbone, lengths: Array, season: int, config: ForecasterConfig
) -> int:
    """Return a few horizons or two seasons, capped so a series holds a chain and a window."""
    usable = lengths[lengths >= config.min_train_length]
    limit = (int(np.median(usable)) - config.horizon) // 3 if len(usable) else 0
    span = defaults.NETWORK_LOOKBACK_HORIZONS * config.horizon
    preferred = max(span, 2 * season, defaults.MIN_NETWORK_LOOKBACK)
    return max(min(preferred, network.max_lookback, limit), 2)


def _get_median_length(history: History) -> int:
    return int(np.median(history.panel.lengths[history.panel.lengths > 0]))
