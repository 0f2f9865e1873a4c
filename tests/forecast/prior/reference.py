"""The prior's inputs for one origin, computed slowly from their definitions."""

import numpy as np

# For each profile: which of the three periods it uses, its statistic, and the most lags it reads.
PROFILES = [
    *[(0, "mean", 1), (0, "mean", 4), (0, "median", 3), (0, "median", 7), (0, "mean", 14)],
    *[(1, "mean", 1), (1, "mean", 4), (1, "median", 3), (1, "median", 7)],
    *[(2, "mean", 1), (2, "mean", 4)],
]


def average(values):
    return np.mean(values) if len(values) else 0.0


def sample_indices(length, span, max_count):
    count = min(span, max_count)
    return np.array([length - 1 - j * span // count for j in range(count)], int)


def summarise_lags(lags, statistic):
    if statistic == "mean" or len(lags) < 3:
        return lags.mean()
    return np.median(lags if len(lags) % 2 else [lags[0], *lags])


class ReferenceOrigin:
    def __init__(self, x, periods, zero, naive_mae):
        self.x, self.n, self.periods, self.zero = x, len(x), periods, zero
        self.naive_mae = naive_mae
        self.short, self.long, self.year = periods
        short = self.short
        self.cycle = max(short, self.long)
        self.month = max(self.year // 12 // self.cycle, 1) * self.cycle
        long_span = max(self.cycle, 4 * short if short <= 60 else 0, 28)
        spans = (1, max(short // 8, 3), short if short >= 4 else 6, long_span)
        self.spans = [min(span, self.n) for span in spans]
        pairs = zip(self.spans, (1, 4, 24, 48), strict=True)
        self.points = [sample_indices(self.n, *pair) for pair in pairs]
        self.errors = [[self.compute_errors(p, w) for w in range(4)] for p in range(11)]
        self.biases = np.array([[average(each) for each in row] for row in self.errors])
        self.maes = np.array([[average(np.abs(each)) for each in row] for row in self.errors])
        self.scored = np.array([len(row[3]) / len(self.points[3]) for row in self.errors])
        self.changes = np.diff(x, prepend=x[0])
        errors = [np.abs(self.changes[self.points[3]]).mean(), *self.maes[self.scored > 0.24, 3]]
        self.scale = min(errors) + 0.02 * naive_mae + 1e-9
        _, few, period, span = self.spans
        medians = [np.median(x[self.points[w]]) for w in (3, 2)]
        means = [x[-w:].mean() for w in (1, few, period, span, 2 * period, 4 * span, 24 * span)]
        self.levels = np.array([*means, *medians, medians[0] if np.isnan(zero) else zero])
        base = max(self.cycle, 2)
        half = min(self.n // 2, 24 * span) // self.cycle * self.cycle
        lags = (short, self.long or 2 * short, 2 * base, 4 * base, half, self.year)
        self.slopes = np.array([self.compute_slope(lag) for lag in lags])

    def find_lags(self, index, period, stop):
        """Return the indices below `stop` in the phase of `index`, latest first."""
        return np.array([i for i in range(index - period, -1, -period) if i < stop], int)

    def compute_profile(self, p, index, stop):
        level, statistic, count = PROFILES[p]
        lags = self.find_lags(index, self.periods[level], stop) if self.periods[level] else []
        return summarise_lags(self.x[lags[:count]], statistic) if len(lags) else np.nan

    def compute_errors(self, p, window):
        errors = np.array([self.x[i] - self.compute_profile(p, i, i) for i in self.points[window]])
        return errors[~np.isnan(errors)]

    def compute_ratio(self, p, window):
        errors = self.errors[p][window]
        height = (self.x[self.points[window][: len(errors)]] - errors - self.zero).sum()
        return np.clip(errors.sum() / height, -1, 4) if height > 1e-9 else 0.0

    def compute_slope(self, lag):
        return average((self.x[lag:] - self.x[:-lag])[-lag:]) / lag if lag else 0.0

    def compare_blocks(self, width, lag):
        values = self.x[lag:] - self.x[:-lag] if lag else self.x
        count = min(len(values) // width, 13)
        changes = np.diff(values[len(values) - count * width :].reshape(count, width).mean(axis=1))
        sizes = [average(np.abs(changes)), average(np.abs(np.diff(changes))), average(changes)]
        return [*np.divide(sizes, self.scale), len(changes) / 12]

    def find_analogues(self, window):
        """Return the lag, weight, offset and distance of each earlier origin of the same phase."""
        lags = self.short * np.arange(1, min((self.n - self.spans[1]) // self.short, 56) + 1)
        points = sample_indices(self.n, self.spans[window], (4, 24, 24)[window - 1])
        earlier = points - lags[:, None]
        differences = self.x[points] - self.x[np.where(earlier < 0, points % self.short, earlier)]
        offsets = differences.mean(axis=1)
        distances = np.abs(differences - 0.7 * offsets[:, None]).mean(axis=1)
        floor = 0.1 * (average(distances) + 1e-12)
        ratios = (min(distances, default=0) + floor) / (distances + floor)
        return lags, ratios**8 / (1 + np.arange(len(lags)) / 14), offsets, distances

    def compute_origin_inputs(self):
        x, n, points, scale = self.x, self.n, self.points[3], self.scale
        deciles = np.sort(x[points])[(len(points) - 1) * np.array([0, 1, 3, 7, 9, 10]) // 10]
        changes = np.abs(self.changes)
        curvature = np.abs(np.diff(self.changes, prepend=0))[points].mean()
        sizes = [changes[points].mean(), curvature, changes[self.points[2]].mean()]
        inputs = [*np.divide([*(deciles - self.levels[7]), *sizes], scale)]
        inputs += [np.mean(changes[points] < 1e-9), np.mean(x[points] < self.zero + 1e-9)]
        inputs += [not np.isnan(self.zero), self.naive_mae / scale, self.short - 1, self.long > 0]
        inputs += [min(n / self.short, 100), min(n / self.cycle, 100)]
        inputs += [min(n / self.year, 5) if self.year else 0, *(self.levels[1:] - x[-1]) / scale]
        inputs += [self.changes[max(n - j, 0)] / scale for j in range(1, 5)]
        for p, errors in enumerate(self.errors):
            roughness = [average(np.abs(np.diff(errors[w]))) for w in (2, 3)]
            inputs += [*np.divide([*self.biases[p], *self.maes[p, 1:], *roughness], scale)]
        for p in (0, 5, 9):
            inputs += [self.scored[p], self.compute_ratio(p + 1, 2)]
        widths = (*self.spans[1:], self.month, self.month)
        for width, lag in zip(widths, (self.short, 0, 0, 0, self.year or n), strict=True):
            inputs += self.compare_blocks(width, lag)
        inputs += [min(self.find_analogues(w)[3], default=0) / scale for w in (1, 2, 3)]
        return np.array([*inputs, *self.slopes * self.spans[2] / scale], float)

    def compute_step(self, step):
        """Return the step's inputs, candidates, corrections and centre."""
        x, n, scale, index = self.x, self.n, self.scale, self.n + step - 1
        profiles = np.array([self.compute_profile(p, index, n) for p in range(11)])
        if self.year and (change := self.slopes[5] * self.year):
            variation, _, _, fraction = self.compare_blocks(self.month, self.year)
            steadiness = max(1 - 3 * variation * scale / abs(change), 0) * min(4 * fraction, 1)
            profiles[9:] += (step - 1) // self.year * change * steadiness
        is_usable = ~np.isnan(profiles)
        trust = (self.scored / (self.maes[:, 3] / scale + 0.1) ** 2)[is_usable]
        forecasts = (profiles + self.biases[:, 2] / 2)[is_usable]
        centre = np.average([x[-1], *forecasts], weights=[0.1, *trust])
        candidates = []
        for p, value in enumerate(profiles):
            height = np.nan_to_num(np.maximum(value - self.zero, 0))
            scaled = [value + height * self.compute_ratio(p, w) for w in (1, 2, 3)]
            candidates += [value, *(value + self.biases[p]), *scaled]
        means, shifted, spreads = np.transpose([self.follow_analogues(w, index) for w in (1, 2, 3)])
        yearly_changes, yearly_levels = self.summarise_years(step)
        candidates = [*candidates, *self.levels, *means, *shifted, *yearly_levels]
        candidates = np.nan_to_num(np.subtract(candidates, centre)) / scale
        corrections = self.compute_corrections(step, profiles[4], yearly_changes) / scale
        inputs = [*candidates[0:88:8], *candidates[[88, 90, 95]]]
        inputs += [0 if np.isnan(self.zero) else candidates[97], *candidates[98:104]]
        inputs += [
            *np.nan_to_num(spreads) / scale,
            *np.divide(self.measure_variability(step), scale),
        ]
        inputs += [step - 1, step / self.short, step / n, (step - 1) % self.short / self.short]
        inputs += [is_usable[[0, 5, 9]].sum(), *corrections, *candidates[104:]]
        return np.array(inputs, float), candidates, corrections, centre

    def follow_analogues(self, window, index):
        lags, weights, offsets, _ = self.find_analogues(window)
        if not (is_observed := index - lags < self.n).any():
            return np.nan, np.nan, np.nan
        values, weights = self.x[index - lags[is_observed]], weights[is_observed]
        mean = np.average(values, weights=weights)
        spread = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        return mean, mean + np.average(offsets[is_observed], weights=weights), spread

    def measure_variability(self, step):
        x, n = self.x, self.n
        phases = [self.find_lags(n + step - 1, period, n) for period in (self.short, self.cycle)]
        sizes = [average(np.abs(np.diff(x[lags[:8]]))) for lags in phases]
        for lag in (step, -(-step // self.short) * self.short):
            points = sample_indices(n, min(n - lag, max(self.spans[3], 4 * lag)), 8)
            sizes.append(average(np.abs(x[points] - x[points - lag])))
        return sizes

    def summarise_years(self, step):
        """Return the last and the mean change since the origin's date, and two yearly forecasts."""
        starts = [self.n - j * self.year for j in range(1, 5)] if self.year else []
        starts = np.array([start for start in starts if start > self.cycle])
        if not len(starts):
            return (0, 0), (np.nan, np.nan)
        dates, month = starts + (step - 1) % self.year, self.month
        means = [self.x[max(i - month // 2, 0) : i + (month + 1) // 2].mean() for i in dates]
        changes = np.subtract(means, [self.x[max(i - month, 0) : i].mean() for i in starts])
        trend = self.slopes[5] * np.mean(self.n + step - 1 - dates)
        return (changes[0], changes.mean()), (np.mean(means), np.mean(means) + trend)

    def compute_corrections(self, step, mean_of_14, yearly_changes):
        x, n, short = self.x, self.n, self.short

        def smooth_lags(period, count, radius):
            lags = self.find_lags(n + step - 1, period, n)[:count] if period else []
            return average([x[max(i - radius, 0) : i + radius + 1].mean() - x[i] for i in lags])

        terms = [*self.slopes * step, *self.slopes[[1, 4]] * ((step - 1) // short * short)]
        terms += [*-np.diff(self.biases[1, :3]), smooth_lags(short, 1, 1), smooth_lags(short, 4, 1)]
        terms += [smooth_lags(short, 7, max(short // 16, 2))]
        terms += [smooth_lags(self.long, 4, max(short // 24, 1)), *yearly_changes]
        n_cycles = len(self.find_lags(n + step - 1, short, n)[:14])
        return np.array([*terms, mean_of_14 - x[-n_cycles * short :].mean() if n_cycles else 0])
