"""Encode a parsed table as a dense matrix of inputs with about unit scale."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from ulmus.blocks import Array, get_block_rows, hash_rows
from ulmus.tabular.schema import ParsedTable, Schema, get_one_hot_limit
from ulmus.tabular.token_encodings import TokenEncoding

TAIL_SIZE = 4.0  # the tail input at a distance of `tail_scale`; part of the model-file format
_CLIP_QUANTILE = 0.05  # the clipping bounds derive from this quantile and its complement
_CLIP_MARGIN = 1.0  # in inter-quantile ranges: 5 standard deviations from the mean of normal data
_MIN_QUANTILE_VALUES = 6  # with fewer, the minimum and maximum replace the quantiles
_MAX_SCALED_RANGE = 8.0  # of the inter-quantile range, so that a rare 1 among 0s stays moderate
_OUTLIER_RATIO = 1e3  # to the smallest distance from the mode, as for one 9999 among 0s and 1s

MIN_TARGET_ENCODED_CATEGORIES = 20  # a column with fewer is only one-hot encoded
N_FOLDS = 8  # of the target encoder; part of the model-file format
_MAX_TARGET_COMPONENTS = 4  # principal components of the targets that are averaged
_SIGNAL_VARIANCE_RANGE = (1e-6, 0.9)  # of the category means, as a fraction of the total variance
_MIN_CROSS_FITTED_FRACTION = 0.5  # of the rows: those whose category is in another fold too
_MAX_MEAN_GAIN = 4  # limits the rescaling of uninformative category means to unit variance
_LOG_COUNT_SCALE = 4  # divides the log-count input to about unit scale


@dataclass(frozen=True)
class OutputSlices:
    """The column ranges of an encoder's output, in order. Any of them may be empty."""

    numeric: slice
    tails: slice
    missing: slice
    categories: tuple[slice, ...]  # one per text column
    target_means: slice
    tokens: tuple[slice, ...]  # one per token encoding


@dataclass(frozen=True, eq=False)
class Encoder:
    """Gives one centred indicator per category, and up to three inputs per numeric column.

    - The value, clipped so that an outlier cannot set the scale, and standardised; 0 if missing.
    - Its tail: the part that clipping removed, if any training value was clipped. With it the
      readout can stay exactly linear in the column, or absorb a single outlier.
    - A centred missing-value indicator, if any training value was missing.
    """

    clip_lower: Array  # (m,) for m numeric columns, in their original units
    clip_upper: Array  # (m,)
    centre: Array  # (m,)
    scale: Array  # (m,)
    clipped_indices: Array  # the numeric columns with a tail
    tail_scale: Array  # for each of these, the largest training distance beyond the bounds
    missing_indices: Array  # the numeric columns with a missing-value indicator
    missing_fraction: Array  # for each of these, the fraction of missing training values
    category_counts: Array  # indicators per text column; 0 if it has too many categories
    category_fraction: Array  # for each indicator, the fraction of training rows
    target_encoder: TargetEncoder | None = None
    token_encodings: tuple[TokenEncoding, ...] = ()

    @classmethod
    def fit(cls, table: ParsedTable, sample: Array, rows: Array, n_categories: Array) -> Encoder:
        """Fit on the row indices `sample`, a subset of the training `rows`."""
        numbers = table.get_numeric_rows(sample)
        if len(sample) < len(rows):
            _insert_rare_extremes(numbers, table, rows)
        sorted_values = np.sort(np.ascontiguousarray(numbers.T))  # (m, n), NaN last
        counts = np.count_nonzero(~np.isnan(sorted_values), axis=1)
        sorted_values[counts == 0, 0] = 0
        maximum = sorted_values[np.arange(len(counts)), np.maximum(counts, 1) - 1]
        lower, upper = _compute_clip_bounds(sorted_values, counts)
        centre, scale = _compute_centre_and_scale(sorted_values, counts, lower, upper)
        excess = np.maximum(maximum - upper, lower - sorted_values[:, 0])
        clipped_indices = np.flatnonzero(excess > 0)
        missing_indices = np.flatnonzero(counts < len(sample))
        category_counts = n_categories * (n_categories <= get_one_hot_limit(len(n_categories)))
        fractions = [
            np.bincount(codes[sample] + 1, minlength=count + 1)[1 : count + 1] / len(sample)
            for codes, count in zip(table.codes, category_counts, strict=True)
        ]
        return cls(
            clip_lower=lower,
            clip_upper=upper,
            centre=centre,
            scale=scale,
            clipped_indices=clipped_indices,
            tail_scale=np.maximum(excess, TAIL_SIZE * scale)[clipped_indices],
            missing_indices=missing_indices,
            missing_fraction=1 - counts[missing_indices] / len(sample),
            category_counts=category_counts,
            category_fraction=np.concatenate([np.empty(0), *fractions]),
        )

    def __call__(
        self,
        table: ParsedTable,
        rows: slice | Array,
        dtype: str = "float64",
        *,
        is_training: bool = False,
    ) -> Array:
        """Return the (n, width) inputs of `rows`. Training rows get out-of-fold target means."""
        numbers = table.get_numeric_rows(rows)
        slices = self.output_slices
        inputs = np.zeros((len(numbers), self.width), dtype)
        values = np.minimum(np.maximum(numbers, self.clip_lower), self.clip_upper)
        if len(self.clipped_indices):
            tails = numbers.take(self.clipped_indices, 1) - values.take(self.clipped_indices, 1)
            limit = 2 * self.tail_scale
            tails = np.minimum(np.maximum(tails, -limit), limit)
            tails[np.isnan(tails)] = 0
            inputs[:, slices.tails] = tails / self.tail_scale * TAIL_SIZE
        values -= self.centre
        values /= self.scale
        is_missing = np.isnan(values)
        if is_missing.any():
            values[is_missing] = 0
        inputs[:, slices.numeric] = values
        if len(self.missing_indices):
            inputs[:, slices.missing] = is_missing[:, self.missing_indices] - self.missing_fraction
        if table.codes:
            inputs[:, slices.missing.stop : slices.target_means.start] = -self.category_fraction
            codes = np.array([column[rows] for column in table.codes])
            columns, known = np.nonzero((codes >= 0) & (codes < self.category_counts[:, None]))
            inputs[known, self._category_starts[columns] + codes[columns, known]] += 1
        if target_encoder := self.target_encoder:
            inputs[:, slices.target_means] = target_encoder(table, rows, is_training=is_training)
        folds = assign_folds(table, rows) if is_training and self.token_encodings else None
        for encoding, outputs in zip(self.token_encodings, slices.tokens, strict=True):
            inputs[:, outputs] = encoding(table, rows, folds)
        return inputs

    @property
    def width(self) -> int:
        """The number of inputs. A table with no usable column gives one column of zeros."""
        slices = self.output_slices
        return max(int((slices.target_means, *slices.tokens)[-1].stop), 1)

    @property
    def source_indices(self) -> Array:
        """For each input, the index of its `ParsedTable` column: numeric first, then text.

        The inputs of a pair of columns are assigned to its first column.
        """
        text = np.repeat(np.arange(len(self.category_counts)), self.category_counts)
        if self.target_encoder:
            text = np.append(text, self.target_encoder.source_indices)
        numeric = np.arange(len(self.clip_lower))
        tokens = (np.full(each.width, each.columns[0]) for each in self.token_encodings)
        return np.hstack(
            [numeric, self.clipped_indices, self.missing_indices, len(numeric) + text, *tokens]
        )

    @cached_property
    def output_slices(self) -> OutputSlices:
        sizes = [len(self.clip_lower), len(self.clipped_indices), len(self.missing_indices)]
        sizes += self.category_counts.tolist()
        sizes.append(len(self.target_encoder.source_indices) if self.target_encoder else 0)
        bounds = pairwise(accumulate(sizes, initial=0))
        numeric, tails, missing, *categories, means = (slice(*pair) for pair in bounds)
        bounds = pairwise(accumulate((e.width for e in self.token_encodings), initial=means.stop))
        tokens = tuple(slice(*pair) for pair in bounds)
        return OutputSlices(numeric, tails, missing, tuple(categories), means, tokens)

    @cached_property
    def category_frequencies(self) -> list[Array]:
        """For each text column, the training frequency of each category that has an indicator."""
        return np.split(self.category_fraction, np.cumsum(self.category_counts))[:-1]

    @cached_property
    def _category_starts(self) -> Array:
        return np.array([indicators.start for indicators in self.output_slices.categories])

    def get_feature_names(self, schema: Schema) -> list[str]:
        """Return `width` unique names, consistent between fits on different rows of one table.

        Column j of `schema` is "x{j}", which gives "x0", "x0_tail", "x0_missing", "x1_part3" (of a
        date), "x2=red", "x2_target0" or "x2_token0". With no usable column, the only name is
        "constant".
        """
        numeric = schema.source_columns[: len(self.clip_lower)].tolist()
        text = schema.source_columns[len(self.clip_lower) :].tolist()
        names = [f"x{j}_part{i - numeric.index(j)}" for i, j in enumerate(numeric)]
        names = [name.removesuffix("_part0") for name in names]
        names += [f"{names[i]}_tail" for i in self.clipped_indices]
        names += [f"{names[i]}_missing" for i in self.missing_indices]
        for j, count in zip(text, self.category_counts, strict=True):
            names += [f"x{j}={category}" for category in schema.columns[j].levels[:count]]
        if target_encoder := self.target_encoder:
            n_inputs = target_encoder.values[0].shape[2]
            for i in target_encoder.columns:
                names += [f"x{text[i]}_target{k}" for k in range(n_inputs)]
        sources = schema.source_columns[self.source_indices[len(names) :]]
        names += [f"x{j}_token{k}" for k, j in enumerate(sources)]
        return names or ["constant"]


@dataclass(frozen=True, eq=False)
class TargetEncoder:
    """Encodes a category by its mean target, shrunk towards the overall mean, and its log count.

    To avoid leakage, a training row gets the means of the other folds. Its fold is a hash of the
    row, so `forget` encodes it exactly as `fit` did.
    """

    columns: tuple[int, ...]  # indices among the text columns
    # (folds + 1, categories + 1, inputs) each. Fold -1 uses all rows; category -1 is unknown.
    values: tuple[Array, ...]

    @classmethod
    def fit(
        cls, table: ParsedTable, rows: Array, targets: Array, counts: Array, n_categories: Array
    ) -> TargetEncoder:
        """Fit the text columns with many categories, on unique `rows` with (n, k) `targets`.

        `counts` (n,) is the number of independent observations that each row represents.
        """
        columns = np.flatnonzero(n_categories >= MIN_TARGET_ENCODED_CATEGORIES).tolist()
        components = compute_principal_components(targets, counts)
        folds = assign_folds(table, rows)
        values = [
            _compute_category_inputs(
                table.codes[j][rows], n_categories[j], folds, components, counts
            )
            for j in columns
        ]
        return cls(tuple(columns), tuple(values))

    def __call__(self, table: ParsedTable, rows: slice | Array, *, is_training: bool) -> Array:
        folds = assign_folds(table, rows) if is_training else -1
        pairs = zip(self.columns, self.values, strict=True)
        return np.hstack([values[folds, table.codes[j][rows]] for j, values in pairs])

    @property
    def source_indices(self) -> Array:
        """The text column of each input."""
        return np.repeat(self.columns, self.values[0].shape[2])


def _insert_rare_extremes(sample: Array, table: ParsedTable, rows: Array) -> None:
    """Where a column is constant in `sample`, write its extremes over `rows` into `sample`."""
    constant = np.flatnonzero(~(np.fmin.reduce(sample) < np.fmax.reduce(sample)))
    if not len(constant):
        return
    block_rows = get_block_rows(table.n_numeric)
    rows = np.sort(rows)
    for start in range(0, len(rows), block_rows):
        block = table.get_numeric_rows(rows[start : start + block_rows])[:, constant]
        sample[0, constant] = np.fmin(sample[0, constant], np.fmin.reduce(block))
        sample[1, constant] = np.fmax(sample[1, constant], np.fmax.reduce(block))


def _compute_clip_bounds(sorted_values: Array, counts: Array) -> tuple[Array, Array]:
    """Return q05 - r and q95 + r for each column, where r = q95 - q05."""
    last = np.maximum(counts, 1) - 1
    n_trimmed = _count_trimmed_values(counts)
    lower = sorted_values[np.arange(len(counts)), n_trimmed]
    upper = sorted_values[np.arange(len(counts)), last - n_trimmed]
    for j in np.flatnonzero(lower == upper):  # mostly one value, so the others set the range
        minimum, maximum = _compute_unique_range(sorted_values[j, : last[j] + 1], mode=lower[j])
        lower[j] = min(lower[j], minimum)
        upper[j] = max(upper[j], maximum)
    margin = _CLIP_MARGIN * (upper - lower)
    return lower - margin, upper + margin


def _compute_unique_range(values: Array, mode: float) -> tuple[float, float]:
    """Return the quantiles of the unique values or, if too few, their range without outliers."""
    unique = np.unique(values)
    if n_trimmed := _count_trimmed_values(np.array(len(unique))):
        return float(unique[n_trimmed]), float(unique[-1 - n_trimmed])
    distance = np.abs(unique - mode)
    inliers = unique[distance / _OUTLIER_RATIO <= distance[distance > 0].min(initial=np.inf)]
    return inliers[0], inliers[-1]


def _count_trimmed_values(counts: Array) -> Array:
    return np.where(counts < _MIN_QUANTILE_VALUES, 0, np.ceil(_CLIP_QUANTILE * counts)).astype(int)


def _compute_centre_and_scale(
    sorted_values: Array, counts: Array, lower: Array, upper: Array
) -> tuple[Array, Array]:
    """Return the mean and standard deviation of the clipped values."""
    span = np.where(upper > lower, upper - lower, 1.0)
    scaled = np.clip(sorted_values, lower[:, None], upper[:, None])
    scaled -= lower[:, None]
    scaled /= span[:, None]  # now in [0, 1], so the squares cannot overflow
    is_missing = np.isnan(scaled)
    scaled[is_missing] = 0
    mean = scaled.sum(axis=1) / np.maximum(counts, 1)
    scaled -= mean[:, None]
    scaled[is_missing] = 0
    deviation = np.sqrt(np.einsum("ij,ij->i", scaled, scaled) / np.maximum(counts, 1))
    min_deviation = 1 / (1 + 2 * _CLIP_MARGIN) / _MAX_SCALED_RANGE
    return lower + span * mean, span * np.maximum(deviation, min_deviation)


def assign_folds(table: ParsedTable, rows: slice | Array) -> Array:
    hashes = hash_rows(table.get_rows(rows)) if table.groups is None else table.groups[rows]
    return np.asarray(hashes % np.uint64(N_FOLDS)).astype(np.intp)


def compute_principal_components(
    targets: Array, weight: Array, max_components: int = _MAX_TARGET_COMPONENTS
) -> Array:
    """Return the leading principal components of `targets`, scaled to unit variance."""
    centred = targets - np.average(targets, axis=0, weights=weight)
    variances, axes = np.linalg.eigh(centred.T * weight @ centred / weight.sum())
    kept = np.flatnonzero(variances >= 1e-9 * variances[-1])[-max_components:]
    return np.asarray(centred @ (axes[:, kept] / np.sqrt(np.maximum(variances[kept], 1e-300))))


def _compute_category_inputs(
    codes: Array, n_categories: int, folds: Array, scores: Array, weight: Array
) -> Array:
    """Return one entry of `TargetEncoder.values`, from (n, k) target `scores` of unit variance."""
    shape = (N_FOLDS + 1, n_categories + 1)
    cells = np.ravel_multi_index((folds, codes), shape, mode="wrap")
    terms = (weight, *scores.T * weight)
    sums = np.stack([np.bincount(cells, term, np.prod(shape)).reshape(shape) for term in terms], -1)
    sums[:, -1] = 0  # the unknown categories are unrelated, so they get the overall mean
    counts, totals = np.split(sums.sum(axis=0) - sums, [1], axis=-1)  # out of fold
    # Empirical Bayes: estimate the variance of the true category means. Noise is 1 - signal.
    n_pairs = max((counts[-1] ** 2 - counts[-1]).sum(), 1)
    signal = np.clip((totals[-1] ** 2 - counts[-1]).sum(axis=0) / n_pairs, *_SIGNAL_VARIANCE_RANGE)
    means = totals / (counts + (1 - signal) / signal)
    means *= np.minimum(1 / np.sqrt(signal), _MAX_MEAN_GAIN)
    # If a category's rows have equal inputs, they share a fold and all get a mean of 0. No readout
    # could be fitted to the means that new rows would get, so those are 0 too.
    is_known = codes >= 0
    if np.count_nonzero(counts[folds, codes] > 0.5) < _MIN_CROSS_FITTED_FRACTION * is_known.sum():
        means[:] = 0
    log_counts = np.log(2 + counts[-1])
    log_counts = (log_counts - log_counts[codes].mean()) / _LOG_COUNT_SCALE
    return np.dstack([means, np.broadcast_to(log_counts, counts.shape)]).astype(np.float32)
