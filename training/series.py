"""A generator of synthetic series. Each component is present at random, with a random size."""

from bisect import bisect
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.signal import lfilter
from scipy.stats import zscore

from ulmus.blocks import Array


@dataclass(frozen=True)
class Calendar:
    """A kind of time axis. `lengths` and `horizons` are the bounds of log-uniform draws."""

    periods: tuple[int, int, int]  # short, long and yearly, as the prior receives them
    lengths: tuple[int, int]
    horizons: tuple[int, int]
    probability: float


CALENDARS = (
    Calendar((1, 0, 0), (10, 400), (3, 24), 0.07),
    Calendar((4, 0, 0), (14, 200), (4, 12), 0.07),
    Calendar((12, 0, 0), (24, 450), (6, 30), 0.13),
    Calendar((52, 0, 0), (60, 1000), (4, 52), 0.10),
    Calendar((5, 0, 260), (60, 2000), (5, 90), 0.02),
    Calendar((7, 0, 364), (30, 500), (7, 60), 0.07),
    Calendar((7, 0, 364), (450, 2500), (14, 365), 0.13),
    Calendar((24, 0, 0), (80, 500), (12, 72), 0.02),
    Calendar((24, 168, 8736), (400, 3000), (24, 200), 0.15),
    Calendar((24, 168, 8736), (9500, 20000), (24, 720), 0.03),
    Calendar((48, 336, 17472), (800, 5000), (24, 200), 0.07),
    Calendar((96, 672, 34944), (1500, 7000), (24, 720), 0.03),
    Calendar((288, 0, 0), (900, 4000), (24, 288), 0.03),
    Calendar((288, 2016, 104832), (4100, 9000), (24, 288), 0.02),
    Calendar((30, 0, 0), (100, 1500), (6, 90), 0.02),
    Calendar((12, 288, 0), (900, 4000), (12, 288), 0.03),
    Calendar((6, 72, 0), (200, 1500), (6, 72), 0.01),
)


N_SHAPES = 20_000


@cache
def generate_shapes(period: int) -> Array:
    """Return cycles (N_SHAPES, period) of unit variance: smooth, peaked, square or with spikes."""
    rng = np.random.default_rng(period)
    column = (N_SHAPES, 1)
    harmonics = np.arange(1, period // 2 + 1)
    gains = harmonics ** -rng.uniform(0.0 if period <= 12 else 0.5, 2.5, column)
    gains *= np.exp(-harmonics / np.exp(rng.uniform(1, 4.6, column)))
    gains[rng.random(N_SHAPES) < 0.2, 0] *= 4
    coefs = gains * (rng.normal(size=gains.shape) + 1j * rng.normal(size=gains.shape))
    shapes = zscore(np.fft.irfft(np.pad(coefs, ((0, 0), (1, 0))), period), axis=1)
    spikes = rng.normal(1.5, 3, shapes.shape) * (rng.random(shapes.shape) < 2 / period)
    peaked = np.exp(shapes * rng.uniform(-1.2, 1.2, column))
    kinds = rng.choice(4, column, p=(0.55, 0.2, 0.1, 0.15))
    shapes = np.choose(kinds, (shapes, peaked, np.tanh(3 * shapes), shapes + spikes))
    return np.asarray(zscore(shapes, axis=1))


class SeriesGenerator:
    """Draws one series of `length` steps: a level, seasons, noise and disturbances."""

    def __init__(self, rng: np.random.Generator, calendar: Calendar, length: int) -> None:
        self.rng = rng
        self.length = length
        self.short, self.long, self.year = calendar.periods
        self.is_subdaily = self.short in {24, 48, 96, 288} or self.long > 0
        self.is_daily = self.short in {5, 7}
        self.times = np.arange(length) + int(rng.integers(10_000))

    def generate_series(self) -> Array:
        """Return the values. Components are in units of the noise, until the last transform."""
        season = self._draw_season()
        if self.long > 7 * self.short and self._draw_flag(0.7):
            season += self._draw_size(0.5, 30) * self._draw_shape(self.long)[self.times % self.long]
        amplitude = float(season.std())
        latent = season + self._draw_level(amplitude) + self._draw_yearly_pattern(amplitude)
        latent += self._draw_disturbances(amplitude)
        values = self._draw_observations(latent)
        return self._add_outages(values)

    def _draw_flag(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def _draw_item[T](self, items: list[T]) -> T:
        return items[int(self.rng.random() * len(items))]

    def _draw_size(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self.rng.random())

    def _draw_process(self, timescale: float, length: int = 0, order: int = 1) -> Array:
        """Return a stationary process of unit variance. With `order` 2 its paths are smooth."""
        decay = np.exp(-order / timescale)
        shocks = self._draw_shocks(length or self.length) * np.sqrt(1 - decay**2)
        values = lfilter([1], [1, -decay], shocks, zi=[self.rng.normal()])[0]
        if order == 2:
            values = 1.4 * lfilter([1 - decay], [1, -decay], values, zi=[decay * values[0]])[0]
        return np.asarray(values)

    def _draw_shocks(self, length: int) -> Array:
        shocks = self.rng.standard_normal(length)
        if self._draw_flag(0.5):  # heavy tails
            spread = self.rng.uniform(0.2, 0.8)
            shocks *= np.exp(spread * self.rng.standard_normal(length) - spread**2)
        return shocks

    def _draw_shape(self, period: int) -> Array:
        return np.asarray(generate_shapes(period)[self.rng.integers(N_SHAPES)])

    def _draw_season(self) -> Array:
        period = self.short
        if period == 1 or self._draw_flag(0.15 if self.is_subdaily else 0.3):
            return np.zeros(self.length)
        cycles, phases = np.divmod(self.times, period)
        cycles -= cycles[0]
        n_cycles = int(cycles[-1]) + 1
        shape = self._draw_shape(period)
        table = np.tile(shape, (n_cycles, 1))
        if self.is_subdaily and period >= 24 and self._draw_flag(0.75):
            table += self._draw_day_types(shape, n_cycles)
        elif self.is_daily and self._draw_flag(0.5):
            is_weekend = np.arange(period) >= period - 2
            table = table * self.rng.uniform(0, 0.5) + self._draw_item([-2, 2]) * is_weekend
            is_holiday = self.rng.random(table.shape) < self.rng.uniform(0, 0.04)
            table[is_holiday] = table[0, -1]
        if self._draw_flag(0.7):  # the shape drifts, or varies from cycle to cycle
            size = self._draw_size(0.02, 0.4)
            for _ in range(3):
                weights = self._draw_process(self._draw_size(0.5, 100), n_cycles)
                table += size * np.outer(weights, self._draw_shape(period))
        season = table[cycles, phases]
        if self._draw_flag(0.5):
            gain = self._draw_process(period * self._draw_size(1, 50), order=2)
            season = season - season.min() * self._draw_flag(0.5)
            season *= np.exp(self._draw_size(0.03, 0.4) * gain)
        maximum = 100 if self.is_subdaily else 15
        return np.asarray(season * self._draw_size(0.5 if self.is_subdaily else 0.3, maximum))

    def _draw_day_types(self, shape: Array, n_days: int) -> Array:
        """Return each day's departure (days, period) from `shape`: weekends and holidays."""
        size = self._draw_size(0.15, 1.2)
        weekend = size * (self._draw_shape(self.short) * 0.6 + self.rng.normal())
        weekend += self.rng.uniform(-0.8, 0.2) * min(size, 1) * (shape - shape.min())
        by_weekday = np.array([self._draw_shape(self.short) + self.rng.normal() for _ in range(7)])
        by_weekday *= size * self._draw_size(0.03, 0.5)
        by_weekday[5] += weekend * self.rng.uniform(0.5, 1)
        by_weekday[6] += weekend
        days = (np.arange(n_days) + self.rng.integers(7)) % 7
        for start in np.flatnonzero(self.rng.random(n_days) < self.rng.uniform(0, 0.05)):
            days[start : start + self._draw_item([1, 1, 1, 2, 4, 10])] = 6
        return np.asarray(by_weekday[days])

    def _draw_level(self, amplitude: float) -> Array:
        """Return a sum of persistent processes, trends and level shifts."""
        level = np.zeros(self.length)
        is_fine = self.is_subdaily or self.is_daily
        size = max(amplitude / 4, 1)
        if self._draw_flag(0.6):
            level += self._draw_size(0.3, 3) * self._draw_process(self._draw_size(0.7, 10))
        if self._draw_flag(0.75 if is_fine else 0.4):
            timescale = max(self.short, 4) * self._draw_size(0.15, 8)
            process = self._draw_process(timescale, order=int(self.rng.integers(1, 3)))
            level += self._draw_size(0.3, 5) * size * process
        # The change per step of a slow process is smaller where steps are short.
        rate = 0.1 if self.is_subdaily else {1: 3.0, 4: 2.0, 12: 0.7}.get(self.short, 0.35)
        if self._draw_flag(0.55):
            is_dominant = self._draw_flag(0.25)
            step = self._draw_size(1, 10) if is_dominant else rate * self._draw_size(0.08, 2)
            level += step * self._draw_shocks(self.length).cumsum()
        if self._draw_flag(0.15 if is_fine else 0.55):
            slope = self._draw_process(self._draw_size(2, 60) * (5 if is_fine else 1))
            level += rate * self._draw_size(0.02, 0.7) * slope.cumsum()
        if self._draw_flag(0.3 if is_fine else 0.65):
            slope = np.full(self.length, self.rng.normal(0.6))
            for start in self.rng.integers(self.length, size=self.rng.poisson(0.8)):
                slope[start:] = self.rng.normal(0.3)
            level += rate * self._draw_size(0.02, 1.2) * slope.cumsum() / (2 if is_fine else 1)
        if self._draw_flag(0.3):
            jump = self._draw_size(1, 20) * size
            for start in self.rng.integers(self.length, size=1 + self.rng.poisson(2)):
                level[start:] += jump * self.rng.normal()
        if self._draw_flag(0.08):  # a cycle that the calendar does not know
            period = self._draw_size(3, max(4 * self.short, 40))
            drift = self._draw_size(0.001, 0.1) * self.rng.normal(size=self.length).cumsum()
            level += self._draw_size(0.5, 10) * np.sin(2 * np.pi * self.times / period + drift)
        return level

    def _draw_yearly_pattern(self, amplitude: float) -> Array:
        if not self.year or self._draw_flag(0.3):
            return np.zeros(self.length)
        positions = self.times / (self.year * 365.25 / 364) % 1
        sine = np.sin(2 * np.pi * np.arange(52) / 52)
        shape = self._draw_shape(52) if self._draw_flag(0.5) else sine
        pattern = np.interp(positions, np.arange(52) / 52, shape, period=1)
        size = max(amplitude / 2, 1)
        pattern *= self._draw_size(0.5, 8) * size
        if self._draw_flag(0.5):  # events that recur on a date, or on a weekday
            by_day = np.zeros(366)
            height = self.rng.normal(0, 4) * size
            for start in self.rng.integers(365, size=self.rng.integers(1, 8)):
                by_day[start : start + self._draw_item([1, 1, 2, 8])] = (
                    height * self.rng.random() * 2
                )
            if self._draw_flag(0.4):
                positions = self.times % self.year / self.year
            pattern += by_day[(positions * 364).astype(int)]
        return pattern

    def _draw_disturbances(self, amplitude: float) -> Array:
        """Return temporary spikes, dips and episodes, which end abruptly or decay."""
        total = np.zeros(self.length)
        if self._draw_flag(0.55):
            return total
        duration = self._draw_size(0.5, max(self.short if self.is_subdaily else 3, 3))
        count = min(self.rng.poisson(self.length / duration * self._draw_size(0.005, 0.2)), 150)
        height = self._draw_size(2, 15) * max(amplitude / 5, 1)
        bias = self._draw_item([-1.5, 0, 1.5, 1.5])
        decays = self._draw_flag(0.5)
        lengths = 1 + self.rng.exponential(duration, count).astype(int)
        heights = height * self.rng.normal(bias, 1, count) / 2
        starts = self.rng.integers(self.length, size=count)
        for start, length, value in zip(starts, lengths, heights, strict=True):
            part = total[start : start + length * (3 if decays else 1)]
            part += value * (np.exp(-np.arange(len(part)) / length) if decays else 1)
        return total

    def _draw_observations(self, latent: Array) -> Array:
        """Add noise, and map to real, positive or count values."""
        noise = self._draw_shocks(self.length)
        if self._draw_flag(0.25):
            noise *= np.exp(
                self.rng.uniform(0.2, 0.7) * self._draw_process(self._draw_size(5, 300))
            )
        if self.short > 1 and self._draw_flag(0.25):
            noise *= np.exp(0.5 * self._draw_shape(self.short))[self.times % self.short]
        if self._draw_flag(0.1):
            noise[self.rng.integers(self.length // 2, self.length) :] *= self._draw_size(0.1, 20)
        if self._draw_flag(0.15):
            noise *= self._draw_size(0.01, 0.5)
        values = latent - latent.mean() + noise
        std = float(values.std()) + 1e-9
        match bisect((0.1, 0.38, 0.76, 0.95), self.rng.random()):
            case 0:
                return np.asarray(values + std * self.rng.normal())
            case 1:
                return np.asarray(values - values.min() + std * self._draw_size(0.1, 30))
            case 2:
                return np.asarray(np.exp(np.clip(values / std * self._draw_size(0.08, 1.1), -7, 7)))
            case 3:
                rates = np.exp(np.clip(values / std * self._draw_size(0.1, 1.5), -7, 4))
                if self._draw_flag(0.5):
                    shape = self._draw_size(0.3, 20)
                    rates *= self.rng.gamma(shape, 1 / shape, self.length)
                return self.rng.poisson(rates * self._draw_size(0.08, 200)).astype(float)
            case _:
                return np.asarray(np.maximum(values + std * self.rng.uniform(-0.7, 1.5), 0))

    def _add_outages(self, values: Array) -> Array:
        """Add a launch, an end of life, or runs of zeros."""
        if values.min() < 0:
            return values
        if self._draw_flag(0.05):
            values[: int(self.length * self.rng.beta(2, 1))] = 0
        if self._draw_flag(0.02):
            values[self.rng.integers(self.length // 2, self.length) :] = 0
        if self._draw_flag(0.08):
            duration = self._draw_size(1, 4 * max(self.short, 3))
            for start in self.rng.integers(self.length, size=1 + self.rng.poisson(2)):
                values[start : start + 1 + int(self.rng.exponential(duration))] = 0
        return values
