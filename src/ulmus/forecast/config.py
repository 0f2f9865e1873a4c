"""The forecaster's validated parameters, and checks that the data supports them."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from ulmus.blocks import checks
from ulmus.forecast.continuation.fusion import KUPBI
from ulmus.forecast.defaults import MIN_POOLED_POINTS
from ulmus.forecast.effects.event_table import EventTable
from ulmus.forecast.members.neural import NeuralBackbone
from ulmus.messages import InputError, Note
from ulmus.timeseries import History

MAX_STEPS = 10_000  # of a horizon or a lookback
MAX_SEASON = 1_000_000  # steps; a year has 525,600 minutes
MIN_POINTS = 3  # observations in the longest series


@dataclass(frozen=True)
class ForecasterConfig:
    """The parameters of `Forecaster`. For `lookback`, `validation` and `seasons`, None is auto."""

    horizon: int
    lookback: int | None = None
    backbone: str | NeuralBackbone = "auto"
    continuation: KUPBI | str | None = "auto"
    absolute_loss: bool = False
    validation: int | None = None
    fit_validation: bool = True
    seasons: tuple[int, ...] | None = None
    holidays: str | None = None
    seed: int = 0
    pretrained: str | None = None
    events: EventTable | None = None

    @classmethod
    def from_estimator(cls, params: dict[str, Any]) -> ForecasterConfig:
        """Validate the result of `Forecaster.get_params`."""
        backbone = _check_backbone(params["backbone"])
        if not isinstance(holidays := params["holidays"], str | None):
            raise checks.make_parameter_error("holidays", holidays, "a code such as 'US', or None")
        loss = checks.check_choice("loss", params["loss"], ("squared", "absolute"))
        return cls(
            horizon=checks.count("horizon", params["horizon"], maximum=MAX_STEPS),
            lookback=checks.check_count_or_auto("lookback", params["lookback"], maximum=MAX_STEPS),
            backbone=backbone,
            continuation=_check_continuation(params["continuation"], backbone),
            absolute_loss=loss == "absolute",
            validation=checks.check_count_or_auto("validation", params["validation"], minimum=0),
            fit_validation=checks.check_flag("fit_validation", params["fit_validation"]),
            seasons=_check_seasons(params["season"]),
            holidays=holidays,
            seed=checks.resolve_seed(params["random_state"]),
            pretrained=_check_pretrained(params["pretrained"], backbone),
            events=EventTable.from_parameter(params["events"]),
        )

    @property
    def requires_pooled_model(self) -> bool:
        """Whether `backbone` or `continuation` is explicit, which excludes the local members."""
        return self.backbone != "auto" or isinstance(self.continuation, KUPBI)

    @property
    def uses_phase_model(self) -> bool:
        """Whether no parameter asks for a window model, with its fixed lookback or its KUP-BI."""
        return not (self.requires_pooled_model or self.lookback)

    @property
    def min_train_length(self) -> int:
        """The observations that a series needs for one training window, or one KUP-BI chain."""
        if self.uses_phase_model:
            return MIN_POOLED_POINTS
        n_lookbacks = 2 if isinstance(self.continuation, KUPBI) else 1
        return max(n_lookbacks * (self.lookback or 2) + self.horizon, MIN_POOLED_POINTS)


def require_history(history: History, config: ForecasterConfig) -> None:
    """Raise unless the longest series supports `config`. Shorter ones get fallback forecasts."""
    n_observed = history.panel.sum_by_series(~np.isnan(history.panel.values)).astype(int)
    longest = int(np.argmax(n_observed))
    name = str(history.names[longest])

    def require_points(n_required: int, subject: str, remedy: Note) -> None:
        if n_observed[longest] < n_required:
            raise InputError(
                "history_too_short",
                "{subject} needs {n_required:,} points or more, and the longest series, "
                "{series!r}, has {n_observed:,}. {remedy}",
                subject=subject,
                n_required=n_required,
                series=name,
                n_observed=n_observed[longest],
                remedy=remedy,
            )

    require_points(MIN_POINTS, "A forecast", Note("add_history", "Provide more history."))
    if config.requires_pooled_model or config.lookback:
        template = "Reduce {@lookback} or {@horizon}, or set {@backbone} and {@lookback} to auto."
        lookback = config.lookback or 2
        subject = f"A training window of {lookback} steps with its horizon"
        require_points(lookback + config.horizon, subject, Note("shorten_window", template))
    if isinstance(config.continuation, KUPBI):
        template = "Reduce {@lookback} or {@horizon}, or use {@continuation=}."
        remedy = Note("shorten_chain", template, continuation="auto")
        subject = "A KUP-BI chain (history, target and continuation)"
        require_points(config.min_train_length, subject, remedy)
    length = history.panel.lengths[longest]
    if config.validation and length - config.validation < config.min_train_length:
        raise InputError(
            "validation_too_long",
            "{@validation=} leaves too few training points in the series {series!r}: it has "
            "{length:,}, and {n_required:,} must remain. Reduce {@validation}, or use 'auto'.",
            validation=config.validation,
            series=name,
            length=length,
            n_required=config.min_train_length,
        )


def require_event_overlap(history: History, config: ForecasterConfig) -> None:
    """Raise unless an event lies within the user's whole `history` or the horizon after it."""
    if config.events:
        config.events.require_overlap(history, config.horizon)


def require_no_covariates(history: History, config: ForecasterConfig) -> None:
    inputs = [*history.columns.known, *history.columns.past, config.holidays]
    inputs += dict.fromkeys(config.events.names if config.events else ())
    if names := ", ".join(repr(name) for name in inputs if name is not None):
        raise InputError(
            "covariates_not_supported",
            "{network} reads only the target, and would ignore {names}. Omit {@known}, {@past}, "
            "{@holidays} and {@events}, or leave {@backbone} at 'auto'.",
            network=type(config.backbone).__name__,
            names=names,
        )


def require_exact_updates(config: ForecasterConfig, remedy: str) -> None:
    if isinstance(config.backbone, NeuralBackbone):
        template = "{network} is trained by gradients, so it has no exact update. {remedy}"
        network = type(config.backbone).__name__
        raise InputError("update_not_supported", template, network=network, remedy=remedy)


def _check_backbone(value: Any) -> str | NeuralBackbone:
    if isinstance(value, NeuralBackbone):
        value.check()
        return clone(value)  # type: ignore[no-any-return]
    template = ", or a network from ulmus.deep, such as DLinear() or Custom(module)"
    options = ("auto", "linear", "rvfl", "recursive")
    return checks.check_choice("backbone", value, options, Note("backbone_alternatives", template))


def _check_continuation(value: Any, backbone: str | NeuralBackbone) -> KUPBI | str | None:
    if value is None:
        return None
    if not isinstance(value, KUPBI):
        alternatives = Note("continuation_alternatives", ", None or a KUPBI")
        return checks.check_choice("continuation", value, ["auto"], alternatives)
    if backbone == "recursive":
        expected = "'linear' or 'rvfl', as a recursive model does not support KUP-BI"
        raise checks.make_parameter_error("backbone", backbone, expected)
    value.check()
    return clone(value)  # type: ignore[no-any-return]


def _check_pretrained(value: Any, backbone: str | NeuralBackbone) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        expected = "a hub name such as 'amazon/chronos-2', a directory, or None"
        raise checks.make_parameter_error("pretrained", value, expected)
    if backbone != "auto":
        expected = "'auto', as a pretrained model joins the ensemble"
        raise checks.make_parameter_error("backbone", backbone, expected)
    return str(Path(value).resolve() if Path(value).is_dir() else os.fspath(value))


def _check_seasons(value: Any) -> tuple[int, ...] | None:
    if np.ndim(value) == 1 and 1 <= len(value) <= 2:
        return tuple(sorted({checks.count("season", each, maximum=MAX_SEASON) for each in value}))
    season = checks.check_count_or_auto("season", value, maximum=MAX_SEASON)
    return (season,) if season else None
