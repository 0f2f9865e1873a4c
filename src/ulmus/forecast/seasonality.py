"""Season detection, Fourier terms, and tests of how persistent a panel's series are."""

from dataclasses import replace

import numpy as np

from ulmus.blocks import Array
from ulmus.forecast import defaults
from ulmus.forecast.cleaning import clean_panel
from ulmus.forecast.scaling import Scaling, compute_naive_errors
from ulmus.timeseries import TimeAxis
from ulmus.timeseries.panel import Panel


def find_seasons(panel: Panel, axis: TimeAxis) -> tuple[int, ...]:
    """Return one or two periods, or (1,): from the calendar if any, else by autocorrelation."""
    length = np.median(panel.lengths[panel.lengths > 0])
    max_period = int(length) // defaults.MIN_SEASON_REPEATS
    if axis.steps_per_year is None:
        max_period = min(max_period, defaults.MAX_DETECTED_SEASON)
        sample = _sample_series(panel)
        # A disturbance can hide the period, and cleaning can remove a season's rare peaks.
        cleaned = replace(sample, values=clean_panel(sample, sample.lengths, 1).values)
        period = _detect_period(cleaned, max_period)
        return (period if period > 1 else _detect_period(sample, max_period),)
    repeated = tuple(season for season in axis.seasons if season <= max_period)
    return repeated[-2:] or tuple(season for season in axis.seasons[:1] if season <= length) or (1,)


def list_periods(seasons: tuple[int, ...], axis: TimeAxis) -> tuple[int, int, int]:
    """Return the short season, the long one or 0, and a year in whole long seasons or 0."""
    n_seasons = round((axis.steps_per_year or 0) / seasons[-1])
    is_fine = (axis.steps_per_year or 0) > defaults.MIN_STEPS_PER_YEAR and n_seasons > 1
    return (
        seasons[0],
        seasons[-1] if len(seasons) > 1 else 0,
        n_seasons * seasons[-1] if is_fine else 0,
    )


def is_random_walk(panel: Panel, season: int) -> bool:
    """Test whether differences have a variance proportional to their lag (Lo and MacKinlay)."""
    if np.median(panel.lengths) < defaults.MIN_RANDOM_WALK_LENGTH:
        return False
    panel = _sample_series(panel)
    lags = (4, 1, 16, 64, season)  # the first is the ratios' denominator
    variances = np.array([compute_naive_errors(panel, lag, 2) / lag for lag in lags])
    variances = variances[:, variances[0] > 0]
    ratios = np.median(variances / variances[0], axis=1) if variances.size else np.zeros(1)
    low, high = defaults.VARIANCE_RATIO_BOUNDS
    return bool(((ratios > low) & (ratios < high)).all())


def compute_persistence(panel: Panel, season: int) -> float:
    """Return the median ratio of the change over a season to the change over one step.

    Where it is high, even windows that are a horizon apart are strongly correlated.
    """
    panel = _sample_series(panel)
    seasonal = compute_naive_errors(panel, season if season > 1 else 4, 1)
    one_step = compute_naive_errors(panel, 1, 1)
    ratios = seasonal[one_step > 0] / one_step[one_step > 0]
    return float(np.clip(np.median(ratios), *defaults.PERSISTENCE_BOUNDS)) if len(ratios) else 1.0


def compute_fourier_terms(times: Array, period: float, harmonics: range) -> Array:
    """Return the sines, then the cosines, of the period's harmonics: (times, 2 harmonics)."""
    phases = (times % period * (2 * np.pi / period)).astype(np.float32)
    angles = np.outer(phases, np.array(harmonics, np.float32))
    return np.hstack([np.sin(angles), np.cos(angles)])


def _sample_series(panel: Panel) -> Panel:
    return panel.take_series(np.argsort(panel.id_hashes)[: defaults.MAX_SAMPLED_SERIES])


def _detect_period(panel: Panel, max_period: int) -> int:
    """Return the lag of the first clear peak in the detrended series' autocorrelation, or 1."""
    if max_period < 2:
        return 1
    values = np.nan_to_num(Scaling.fit(panel, 1).standardise_values(panel))
    products, counts = np.zeros((2, max_period + 2))
    for series in np.split(values, panel.offsets[1:-1]):
        if (n := min(len(series), defaults.MAX_DETECTION_POINTS)) > max_period + 2:
            time = np.linspace(-1, 1, n)
            detrended = series[-n:] - np.polyval(np.polyfit(time, series[-n:], 1), time)
            products += np.correlate(np.append(detrended, np.zeros(max_period + 1)), detrended)
            counts += n - np.arange(max_period + 2)
    if products[0] < 1e-9 * max(counts[0], 1):
        return 1
    acf = products / counts / (products[0] / counts[0])
    rise = (acf - np.minimum.accumulate(acf))[1:-1]
    is_peak = (acf[1:-1] >= acf[:-2]) & (acf[1:-1] >= acf[2:]) & (rise > defaults.MIN_PEAK_RISE)
    peaks = np.where(is_peak, acf[1:-1], 0)
    if peaks.max() < defaults.MIN_PEAK_CORRELATION + 2 / np.sqrt(counts[0]):
        return 1
    return 1 + int(np.argmax(peaks > defaults.MIN_RELATIVE_PEAK * peaks.max()))
