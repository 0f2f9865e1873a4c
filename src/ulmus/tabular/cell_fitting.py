"""Find numeric codes and pairs of categories that predict the targets, and fit their encodings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from ulmus.blocks import Array
from ulmus.tabular.encoder import N_FOLDS
from ulmus.tabular.numeric_codes import is_numeric_code
from ulmus.tabular.schema import ParsedTable
from ulmus.tabular.token_encodings import NO_KEY, CellEncoding

type _Group = tuple[_Factor, ...]  # the one or two columns of an encoding

_MIN_CODES = 20  # the other members can fit a column with fewer values, and its pairs
_MAX_SCREENING_ROWS = 2**14
_MAX_SEARCH_ROWS = 2**17
_MIN_PAIR_ROWS = 4_000  # with fewer, the cells of a column with many categories are too small
_MAX_FACTORS = 12  # the columns whose pairs are tried
_MAX_ENCODINGS = 8
_MAX_CELLS = 2**15  # of one encoding
_MAX_TOTAL_CELLS = 2**16 + 2**15
_MAX_CODE_RANGE = 2**53  # a float64 holds each integer below this
_MAX_ORDINAL_VALUES = 64  # an integer column with more is in a pair only if it is a code
_MAX_RANGES = 32  # of consecutive values, into which a numeric code is divided
_MIN_RANGE_VALUES = 4
_SECONDS_PER_DAY = 86_400
_MIN_Z_SCORE = 3.0
_MIN_GAIN = 0.002  # of the targets' variance
_MAX_MEAN_GAIN = 4  # limits the rescaling of weak means to unit variance
_LOG_COUNT_SCALE = 4


@dataclass(frozen=True, eq=False)
class _Factor:
    """A column as integer coordinates: see `CellEncoding`."""

    column: int
    step: float
    start: float
    size: int
    codes: Array  # (n,): the rank of each row's coordinate, with one rank for a missing value
    is_categorical: bool  # whether it has many values, and their order is no guide to the targets


def fit_cell_encodings(
    table: ParsedTable, rows: Array, targets: Array, counts: Array, folds: Array
) -> list[CellEncoding]:
    """Return the encodings that lower the out-of-fold error beyond the columns' main effects.

    The arguments are those of `fit_ngram_encoding`.
    """
    factors = _list_factors(table, rows, targets, counts)
    if not any(factor.is_categorical for factor in factors):
        return []
    sample = _Sample(targets, counts, folds)
    head = sample.take_head(_MAX_SEARCH_ROWS)
    if len(factors) > _MAX_FACTORS:
        factors.sort(key=lambda f: (not f.is_categorical, -head.score_cells(f.codes)[0]))
        del factors[_MAX_FACTORS:]
    selected, main_effects = _select_cells(factors, head, table.n_numeric)
    if not selected:
        return []
    # Each fold has its own residuals, so that no encoding depends on the targets of its fold.
    samples = [replace(sample, counts=counts * (folds != fold)) for fold in range(N_FOLDS + 1)]
    for codes in main_effects:
        strength = sample.estimate_prior_strength(codes)
        samples = [each.remove_means(codes, strength) for each in samples]
    encodings = []
    n_free = _MAX_TOTAL_CELLS
    for group in selected:
        encoding, indices = _index_cells(group, table, rows, min(n_free, _MAX_CELLS))
        if not (n_cells := len(encoding.keys)):
            continue
        n_free -= n_cells
        strength = samples[-1].estimate_prior_strength(indices)
        means = np.array([each.compute_means(indices, strength) for each in samples])
        means[:, n_cells:] = 0
        samples = [
            replace(s, targets=s.targets - m[indices]) for s, m in zip(samples, means, strict=True)
        ]
        means /= max(means[folds, indices].std(), targets.std() / _MAX_MEAN_GAIN)
        totals = np.array([np.bincount(indices, each.counts) for each in samples])
        totals[:-1] *= N_FOLDS / (N_FOLDS - 1)
        values = np.dstack([means, np.log1p(totals) / _LOG_COUNT_SCALE])[:, :n_cells]
        encodings.append(replace(encoding, values=values.astype(np.float16)))
    return encodings


def has_cell_candidates(table: ParsedTable, rows: Array) -> bool:
    """Return False if the columns of these `rows` rule out an encoding, whatever the targets."""
    if len(rows) >= _MIN_PAIR_ROWS and any(c.max() + 1 >= _MIN_CODES for c in table.codes):
        return True
    columns = _iter_integer_columns(table, rows[:_MIN_PAIR_ROWS])
    return any(len(pd.unique(values)) >= _MIN_CODES for *_, values in columns)


@dataclass(frozen=True, eq=False)
class _Sample:
    """Residual targets, to which shrunk cell means are fitted. `codes` may have extra rows."""

    targets: Array  # (n, k)
    counts: Array  # (n,)
    folds: Array  # (n,)

    def take_head(self, n_rows: int) -> _Sample:
        return _Sample(self.targets[:n_rows], self.counts[:n_rows], self.folds[:n_rows])

    def compute_means(self, codes: Array, prior_strength: float) -> Array:
        codes = codes[: len(self.counts)]
        sums = np.column_stack([np.bincount(codes, self.counts * t) for t in self.targets.T])
        return np.asarray(sums / (np.bincount(codes, self.counts)[:, None] + prior_strength))

    def remove_means(self, codes: Array, prior_strength: float) -> _Sample:
        means = self.compute_means(codes, prior_strength)
        return replace(self, targets=self.targets - means[codes[: len(self.counts)]])

    def remove_effects(self, effects: list[Array]) -> _Sample:
        """Remove the shrunk means by each of these codes in turn."""
        sample = self
        for codes in effects:
            sample = sample.remove_means(codes, sample.estimate_prior_strength(codes))
        return sample

    def estimate_prior_strength(self, codes: Array) -> float:
        return self._fit_out_of_fold(codes)[1]

    def score_cells(self, codes: Array) -> tuple[float, float]:
        """Return the out-of-fold reduction of the squared error, and its z-score."""
        predicted = self._fit_out_of_fold(codes)[0]
        gains = self.counts * (predicted * (2 * self.targets - predicted)).sum(axis=1)
        return float(gains.sum()), float(gains.sum() / (np.linalg.norm(gains) or np.inf))

    def _fit_out_of_fold(self, codes: Array) -> tuple[Array, float]:
        """Return the out-of-fold means, and the empirical Bayes ratio of noise to signal."""
        codes = codes[: len(self.counts)]
        parts = codes * N_FOLDS + self.folds
        terms = (self.counts, *self.counts * self.targets.T)
        others, *sums = (np.bincount(codes, t)[codes] - np.bincount(parts, t)[parts] for t in terms)
        totals = np.column_stack(sums)
        weight = self.counts / (1 + others)  # so that the largest cells do not dominate
        signal = weight @ (totals * self.targets).sum(axis=1) / (weight @ others or 1)
        variance = np.average(np.square(self.targets).sum(axis=1), weights=self.counts) or 1
        strength = 1 / np.clip(signal / variance, 1e-4, 0.9) - 1
        return totals / (others[:, None] + strength), float(strength)


def _list_factors(table: ParsedTable, rows: Array, targets: Array, counts: Array) -> list[_Factor]:
    """Return the text columns, the numeric codes, and the integer columns with few values."""
    candidates = []
    for j, step, values in _iter_integer_columns(table, rows[:_MAX_SCREENING_ROWS]):
        n_values = len(pd.unique(values))
        is_code = n_values >= _MIN_CODES and is_numeric_code(
            values, targets[: len(values), -1], counts[: len(values)]
        )
        if is_code or n_values <= _MAX_ORDINAL_VALUES:
            candidates.append((j, step, is_code))
    for j, codes in enumerate(table.codes, table.n_numeric):
        if (n_categories := codes.max() + 1) > 0:
            candidates.append((j, 1, n_categories >= _MIN_CODES and len(rows) >= _MIN_PAIR_ROWS))
    if not any(is_categorical for *_, is_categorical in candidates):
        return []
    factors = []
    for j, step, is_categorical in candidates:
        distinct, codes = np.unique(np.floor(table.get_column(j, rows) / step), return_inverse=True)
        size = np.fmax.reduce(distinct) - distinct[0] + 1
        if size < _MAX_CODE_RANGE:  # False for NaN
            factors.append(_Factor(j, step, distinct[0], int(size), codes, is_categorical))
    return factors


def _iter_integer_columns(table: ParsedTable, rows: Array) -> Iterator[tuple[int, int, Array]]:
    """Yield the index, the step and the coordinates of each integer column, and of each date."""
    for j, values in enumerate(np.ascontiguousarray(table.get_numeric_rows(rows).T)):
        if j in table.derived_indices:
            continue
        if j + 1 in table.derived_indices:
            yield j, _SECONDS_PER_DAY, np.floor(values / _SECONDS_PER_DAY)
        elif not (values > np.floor(values)).any():
            yield j, 1, values


def _select_cells(
    factors: list[_Factor], sample: _Sample, n_numeric: int
) -> tuple[list[_Group], list[Array]]:
    """Select numeric codes and then pairs greedily, each on the residuals of those before.

    Also return the codes of the main effects, which are removed first.
    """
    min_gain = _MIN_GAIN * sample.counts @ np.square(sample.targets).sum(axis=1)
    numeric_codes = [f for f in factors if f.is_categorical and f.column < n_numeric]
    factors = [f for f in factors if f not in numeric_codes]
    main_effects = sorted((f.codes for f in factors), key=np.max)
    # A numeric code must predict more than the ranges of its values do.
    ranges = [
        f.codes // max(_MIN_RANGE_VALUES, f.codes.max() // _MAX_RANGES) for f in numeric_codes
    ]
    sample = sample.remove_effects(main_effects + ranges)
    selected, sample = _select_groups(
        [(f,) for f in numeric_codes], sample, min_gain, _MAX_ENCODINGS
    )
    if len(sample.counts) < _MIN_PAIR_ROWS:
        return selected, main_effects
    factors += [factor for (factor,) in selected]
    pairs: list[_Group] = [
        (a, b)
        for a, b in combinations(factors, 2)
        if (a.is_categorical or b.is_categorical)
        and max(a.column, b.column) >= n_numeric  # see `CellEncoding`
        and a.size * b.size < 2**63
    ]
    # A second pass removes most of what the first left of correlated effects.
    sample = sample.remove_effects([factor.codes for factor in factors])
    selected += _select_groups(pairs, sample, min_gain, _MAX_ENCODINGS - len(selected))[0]
    return selected, main_effects


def _select_groups(
    groups: list[_Group], sample: _Sample, min_gain: float, max_count: int
) -> tuple[list[_Group], _Sample]:
    """Return the groups with a significant gain, in order of selection, and their residuals."""
    n_rows = len(sample.counts)
    selected: list[_Group] = []
    while groups and len(selected) < max_count:
        scores = [sample.score_cells(_combine_codes(group, n_rows)) for group in groups]
        ranked = sorted(zip(scores, groups, strict=True), key=lambda item: -item[0][0])
        groups = [g for (gain, z_score), g in ranked if gain > min_gain and z_score > _MIN_Z_SCORE]
        if groups:
            selected.append(groups.pop(0))
            sample = sample.remove_effects([_combine_codes(selected[-1], n_rows)])
        del groups[2 * max_count :]
    return selected, sample


def _combine_codes(group: _Group, n_rows: int) -> Array:
    first, last = group[0].codes[:n_rows], group[-1].codes[:n_rows]
    return np.asarray(pd.factorize(first * (last.max() + 1) + last)[0])


def _index_cells(
    group: _Group, table: ParsedTable, rows: Array, max_cells: int
) -> tuple[CellEncoding, Array]:
    """Return an encoding, without values, of the most frequent cells, and each row's index in it.

    The rows of the other cells get the index `len(encoding.keys)`.
    """
    group = tuple(sorted(group, key=lambda f: (f.column >= table.n_numeric, -f.codes.max())))
    grid = (np.array([getattr(f, name) for f in group]) for name in ("step", "start", "size"))
    encoding = CellEncoding(tuple(f.column for f in group), np.empty(0), np.empty(0), *grid)
    keys = encoding.compute_keys(table, rows)
    keys, inverse, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    sizes[keys == NO_KEY] = 0
    kept = np.sort(np.argsort(-sizes, kind="stable")[: min(max_cells, np.count_nonzero(sizes))])
    indices = np.full(len(keys), len(kept))
    indices[kept] = np.arange(len(kept))
    dtype = np.int32 if keys[-1] < 2**31 else np.int64
    return replace(encoding, keys=keys[kept].astype(dtype)), indices[inverse]
