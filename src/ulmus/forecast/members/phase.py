"""The phase member: the prior's forecast, corrected by one ridge readout for all steps.

The readout has two targets: the prior's error, and the size of that error. Each is relative to the
prior's spread, less the value that the prior's own quantiles imply. So a readout of 0 is the prior,
and no target depends on the readout, which makes an update exact.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ulmus.blocks import Array, ceil_div, map_blocks, splitmix64
from ulmus.forecast import defaults
from ulmus.forecast.members.base import QuantileForecasts, QuantileMember
from ulmus.forecast.members.phase_features import EncodedSteps, PhaseEncoder
from ulmus.forecast.members.window_training import solve_readout
from ulmus.forecast.prior.inputs import Periods
from ulmus.forecast.prior.network import QUANTILE_MASSES
from ulmus.forecast.scaling import PreprocessedPanel
from ulmus.forecast.validation import ValidationSet
from ulmus.ridge import Moments, Readout, TrainingBlock
from ulmus.timeseries.panel import Windows, compute_sample_fraction

# These are part of the model-file format.
STEPS_PER_ORIGIN = 4  # in training
_HUBER_LIMIT = 1.2  # spreads; under absolute loss, a larger error counts as this
_MAX_ERROR_SIZE = 4.0  # spreads
_MIN_EXPECTED_SIZE = 0.4  # spreads
_MAX_ROW_WEIGHT = 3.0
_STRETCH_BOUNDS = (0.3, 4.0)  # of the readout's factor on the prior's quantiles

_ROWS_PER_BLOCK = 2048


@dataclass(frozen=True, eq=False)
class PhaseModel(QuantileMember):
    """A pooled regression with one row for each origin and step."""

    encoder: PhaseEncoder
    horizon: int
    absolute_loss: bool
    first_origin: int  # of the training rows
    sample_fraction: float = 1.0  # of the training origins
    readout: Readout | None = None  # None until there is a training row

    @classmethod
    def fit(
        cls, validation: ValidationSet, periods: Periods, seed: int
    ) -> tuple[Self, QuantileForecasts]:
        """Train, select alpha on `validation`, and return the forecasts for its windows too."""
        data = validation.data
        length = int(np.median(data.train_lengths[data.scaling.is_pooled]))
        # Before a season has repeated, the prior has other inputs than it will have in use.
        first_origin = max(min(max(periods[:2]) + 2, 2 * length // 3), length // 20, 2)
        model = cls(
            PhaseEncoder(periods), validation.horizon, validation.absolute_loss, first_origin
        )
        model = model._resize_sample(data, defaults.PHASE_TUNING_ROWS)
        windows = model._select_windows(data, np.zeros_like(data.train_lengths))
        sample = windows[:: ceil_div(len(windows), defaults.PHASE_SCALING_ORIGINS)]
        steps = model._draw_steps(data, sample)
        encoder = model.encoder.fit(data, sample, steps, np.random.default_rng(seed))
        model = replace(model, encoder=encoder)
        held_out = list(model._map_horizons(lambda encoded: encoded, data, validation.windows))
        if moments := model.compute_moments(data):
            model = replace(model, readout=model._select_readout(moments, held_out, validation))
        parts = [model._apply_readout(encoded) for encoded in held_out]
        return model, QuantileForecasts.from_parts(parts, model.horizon)

    def __str__(self) -> str:
        return "phase-aligned"

    @property
    def min_history(self) -> int:
        return 2

    def get_prior_weight(self, n_horizons: float) -> float:
        return (
            defaults.PHASE_PRIOR_WEIGHT if self.absolute_loss else defaults.PHASE_MEAN_PRIOR_WEIGHT
        )

    def forecast_quantiles(self, data: PreprocessedPanel, windows: Windows) -> QuantileForecasts:
        parts = list(self._map_horizons(self._apply_readout, data, windows))
        return QuantileForecasts.from_parts(parts, self.horizon)

    def refit(self, data: PreprocessedPanel, ensemble_weight: float) -> Self:
        """Keep alpha / weight, as the rows of adjacent origins add little information."""
        model = self._resize_sample(data, defaults.PHASE_FINAL_ROWS)
        moments = model.compute_moments(data)
        if not moments:
            return self
        alpha = _estimate_alpha(data, self.horizon)
        if self.readout:
            penalty_weight = self.readout.alpha * defaults.PHASE_INTERCEPT_PENALTY
            alpha = self.readout.alpha / (self.readout.moments.weight - penalty_weight)
        return replace(model, readout=_solve_penalised(moments, alpha))

    def update(self, data: PreprocessedPanel, old_lengths: Array, n_elapsed: int) -> Self:
        if not self.readout:
            return self.refit(data, 1.0)
        moments = self._sum_moments(data, old_lengths)
        return self.add_moments(moments) if moments else self

    def compute_moments(self, data: PreprocessedPanel) -> Moments | None:
        return self._sum_moments(data, np.zeros_like(data.train_lengths))

    def add_moments(self, moments: Moments) -> Self:
        if not (readout := self.readout):
            return self
        return replace(self, readout=solve_readout(readout.moments + moments, readout.alpha))

    def build_training_block(
        self, data: PreprocessedPanel, windows: Windows, old_lengths: Array
    ) -> TrainingBlock:
        """Return the rows of `windows` whose targets lie from `old_lengths` to `train_lengths`."""
        steps = self._draw_steps(data, windows)
        encoded = self.encoder.transform(data, windows, steps)
        indices = windows.origins[:, None] + steps - 1
        actual = data.targets.take(data.panel.offsets[windows.series, None] + indices, mode="clip")
        is_kept = (indices < data.train_lengths[windows.series, None]) & ~np.isnan(actual)
        is_kept &= indices >= old_lengths[windows.series, None]
        # After a constant history, as before a launch, the spread is arbitrary.
        is_kept &= data.get_std(windows) > defaults.MIN_VARYING_STD
        errors = (actual - encoded.medians) / encoded.spreads
        if self.absolute_loss:
            expected = encoded.deviations.clip(-_HUBER_LIMIT, _HUBER_LIMIT) @ QUANTILE_MASSES
            location = errors.clip(-_HUBER_LIMIT, _HUBER_LIMIT) - expected
        else:
            location = (actual - encoded.means) / encoded.spreads
        size = np.minimum(np.abs(errors), _MAX_ERROR_SIZE) - _compute_expected_sizes(encoded)
        # Errors then count relative to the naive MAE, as in MASE.
        weight = np.minimum(encoded.spreads / data.get_naive_mae(windows), _MAX_ROW_WEIGHT)
        targets = np.column_stack([location[is_kept], size[is_kept]])
        return TrainingBlock(encoded.features[is_kept.ravel()], targets, weight[is_kept])

    @property
    def _n_training_steps(self) -> int:
        return min(STEPS_PER_ORIGIN, self.horizon)

    def _get_origin_ranges(
        self, data: PreprocessedPanel, old_lengths: Array
    ) -> tuple[Array, Array]:
        first = np.maximum(old_lengths - self.horizon + 1, self.first_origin)
        is_extended = data.scaling.is_pooled & (data.train_lengths > old_lengths)
        return first, np.where(is_extended, data.train_lengths, 0)

    def _select_windows(self, data: PreprocessedPanel, old_lengths: Array) -> Windows:
        ranges = self._get_origin_ranges(data, old_lengths)
        return Windows.sample_ranges(data.panel, *ranges, self.sample_fraction)

    def _resize_sample(self, data: PreprocessedPanel, n_rows: int) -> Self:
        ranges = self._get_origin_ranges(data, np.zeros_like(data.train_lengths))
        fraction = compute_sample_fraction(n_rows // self._n_training_steps, *ranges)
        return replace(self, sample_fraction=fraction)

    def _draw_steps(self, data: PreprocessedPanel, windows: Windows) -> Array:
        """Return evenly spaced steps (n, k), at an offset that a hash of the id and tick sets."""
        keys = data.panel.id_hashes[windows.series] + windows.get_ticks(data.panel).view(np.uint64)
        offsets = (splitmix64(keys) % np.uint64(self.horizon)).astype(int)[:, None]
        n_steps = self._n_training_steps
        return np.asarray(1 + (np.arange(n_steps) * self.horizon + offsets) // n_steps)

    def _sum_moments(self, data: PreprocessedPanel, old_lengths: Array) -> Moments | None:
        windows = self._select_windows(data, old_lengths)

        def compute_block(rows: slice) -> Moments | None:
            block = self.build_training_block(data, windows[rows], old_lengths)
            return Moments.from_block(block) if len(block.weight) else None

        results = map_blocks(compute_block, len(windows), _ROWS_PER_BLOCK // self._n_training_steps)
        parts = [moments for moments in results if moments]
        return Moments.from_parts(parts) if parts else None

    def _map_horizons[T](
        self, function: Callable[[EncodedSteps], T], data: PreprocessedPanel, windows: Windows
    ) -> Iterator[T]:
        """Apply `function` to each block of windows, encoded at all steps of the horizon."""

        def process_block(rows: slice) -> T:
            block = windows[rows]
            steps = np.broadcast_to(np.arange(1, self.horizon + 1), (len(block), self.horizon))
            return function(self.encoder.transform(data, block, steps))

        return map_blocks(process_block, len(windows), ceil_div(_ROWS_PER_BLOCK, self.horizon))

    def _select_readout(
        self, moments: Moments, held_out: list[EncodedSteps], validation: ValidationSet
    ) -> Readout:
        """Select alpha by the validation error, with a prior on its logarithm."""
        usual_alpha = _estimate_alpha(validation.data, self.horizon)
        if validation.n_independent < defaults.MIN_PHASE_SELECTION_HORIZONS:
            return _solve_penalised(moments, usual_alpha)
        factors = defaults.PHASE_ALPHA_FACTORS
        readouts = [_solve_penalised(moments, usual_alpha * factor) for factor in factors]
        coefs = np.stack([each.coef[:, 0] for each in readouts], axis=1, dtype=np.float32)
        intercepts = np.array([each.intercept[0] for each in readouts])
        parts = []
        for encoded in held_out:
            outputs = (encoded.features @ coefs + intercepts).T.reshape(
                len(factors), -1, self.horizon
            )
            parts.append(self._get_prior_points(encoded) + encoded.spreads * outputs)
        errors = np.array([validation.compute_error(each) for each in np.concatenate(parts, 1)])
        errors = errors if self.absolute_loss else np.sqrt(errors)
        strength = defaults.PHASE_ALPHA_PRIOR_STRENGTH / np.sqrt(validation.n_independent)
        strength += defaults.BASE_PHASE_ALPHA_PRIOR_STRENGTH
        return readouts[np.argmin((errors + 1e-20) * (1 + strength * np.log10(factors) ** 2))]

    def _get_prior_points(self, encoded: EncodedSteps) -> Array:
        return encoded.medians if self.absolute_loss else encoded.means

    def _apply_readout(self, encoded: EncodedSteps) -> QuantileForecasts:
        """Shift the prior's quantiles by the first output, and stretch them by the second."""
        location = size = np.zeros_like(encoded.spreads)
        if self.readout:
            location, size = self.readout(encoded.features).T.reshape(2, *encoded.spreads.shape)
        expected = np.maximum(_compute_expected_sizes(encoded), _MIN_EXPECTED_SIZE)
        stretch = np.clip(1 + size / expected, *_STRETCH_BOUNDS)
        points = self._get_prior_points(encoded)
        offsets = encoded.deviations * encoded.spreads[..., None]
        offsets += (encoded.medians - points)[..., None]
        return QuantileForecasts(points + encoded.spreads * location, offsets * stretch[..., None])


def _compute_expected_sizes(encoded: EncodedSteps) -> Array:
    return np.asarray(np.minimum(np.abs(encoded.deviations), _MAX_ERROR_SIZE) @ QUANTILE_MASSES)


def _estimate_alpha(data: PreprocessedPanel, horizon: int) -> float:
    """Return the most likely alpha / weight, which is larger for fewer training horizons."""
    n_horizons = data.count_training_horizons(horizon)
    return float(defaults.PHASE_ALPHA + defaults.PHASE_ALPHA_HORIZONS / n_horizons)


def _solve_penalised(moments: Moments, unit_alpha: float) -> Readout:
    """Solve with alpha = `unit_alpha` times the weight. A row of zeros penalises the intercept."""
    alpha = unit_alpha * moments.weight
    zeros = np.zeros((1, len(moments.x_mean))), np.zeros((1, len(moments.y_mean)))
    weight = np.array([alpha * defaults.PHASE_INTERCEPT_PENALTY])
    return solve_readout(moments + Moments.from_block(TrainingBlock(*zeros, weight)), alpha)
