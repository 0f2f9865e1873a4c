"""Compiled loops: tree growing and traversal, interpolation, and city-block distances.

A tree is an integer array (n_splits, N_FIELDS). Split s has the rows `order[s[START] : s[STOP]]`,
of which those before `s[MIDDLE]` are in bins up to `s[BIN]`. It is on side `s[SIDE]` of its parent.
"""

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.jit import jit_compile

N_FIELDS = 7
COLUMN, BIN, PARENT, SIDE, START, MIDDLE, STOP = range(N_FIELDS)

_L2_REGULARISATION = 3.0  # added to each split's weight, to discount splits of few rows
_MIN_CHILD_WEIGHT = 1.5


@jit_compile
def grow_tree(
    bins: Array, offsets: Array, stats: Array, gain_noise: Array, order: Array, splits: Array
) -> int:
    """Fill `splits` best-first, partition `order` to match, and return the number of splits.

    `stats` (n, k + 1) holds each row's weighted residuals, then its weight. `gain_noise`
    (n_splits + 1, d) multiplies the gains, so that successive trees differ.
    """
    max_splits = len(splits)
    histograms = np.empty((max_splits + 1, offsets[-1], stats.shape[1]))
    leaves = np.zeros((max_splits + 1, N_FIELDS), np.int64)  # the best split of each leaf
    gains = np.zeros(max_splits + 1)
    buffer = np.empty_like(order)
    leaves[0, PARENT] = -1
    leaves[0, STOP] = len(order)
    _fill_histogram(bins, stats, order, histograms[0])
    gains[0] = _find_best_split(histograms[0], offsets, gain_noise[0], leaves[0])
    for n_splits in range(max_splits):
        best = 0
        new = n_splits + 1
        for leaf in range(new):
            best = leaf if gains[leaf] > gains[best] else best
        if gains[best] <= 1e-10:
            return n_splits
        split = splits[n_splits]
        for field in range(N_FIELDS):
            split[field] = leaves[best, field]
        split[MIDDLE] = _partition_rows(bins, split, order, buffer)
        if new == max_splits:
            break
        # Only the smaller child's histogram is computed. The larger's follows by subtraction.
        smaller_side = int(split[MIDDLE] - split[START] > split[STOP] - split[MIDDLE])
        for leaf, side in ((new, smaller_side), (best, 1 - smaller_side)):
            leaves[leaf, PARENT] = n_splits
            leaves[leaf, SIDE] = side
            leaves[leaf, START] = split[START + side]
            leaves[leaf, STOP] = split[MIDDLE + side]
        _fill_histogram(bins, stats, order[leaves[new, START] : leaves[new, STOP]], histograms[new])
        larger = histograms[best].ravel()
        smaller = histograms[new].ravel()
        for index in range(len(larger)):
            larger[index] -= smaller[index]
        for leaf in (best, new):
            gains[leaf] = _find_best_split(histograms[leaf], offsets, gain_noise[new], leaves[leaf])
    return max_splits


@jit_compile
def _fill_histogram(bins: Array, stats: Array, rows: Array, histogram: Array) -> None:
    histogram[:] = 0
    for i in rows:
        row_bins = bins[i]
        row_stats = stats[i]
        if len(row_stats) == 2:  # a single target: keep both values in registers
            residual = row_stats[0]
            weight = row_stats[1]
            for j in range(len(row_bins)):
                histogram[row_bins[j], 0] += residual
                histogram[row_bins[j], 1] += weight
        else:
            for j in range(len(row_bins)):
                for t in range(len(row_stats)):
                    histogram[row_bins[j], t] += row_stats[t]


@jit_compile
def _find_best_split(histogram: Array, offsets: Array, gain_noise: Array, leaf: Array) -> float:
    """Write the column and bin with the largest noisy gain to `leaf`. Return its exact gain."""
    k = histogram.shape[1] - 1
    mean = np.zeros(k + 1)
    for bin_index in range(offsets[1]):
        for t in range(k + 1):
            mean[t] += histogram[bin_index, t]
    total_weight = mean[k]
    for t in range(k):
        mean[t] /= total_weight
    best_noisy_gain = best_gain = 0.0
    left_sum = np.zeros(k)  # of the centred residuals
    for j in range(len(gain_noise)):
        left_sum[:] = 0
        left_weight = 0.0
        for bin_index in range(offsets[j], offsets[j + 1] - 1):
            weight = histogram[bin_index, k]
            if weight < 1e-9:
                continue
            left_weight += weight
            numerator = 0.0
            for t in range(k):
                left_sum[t] += histogram[bin_index, t] - weight * mean[t]
                numerator += left_sum[t] ** 2
            right_weight = total_weight - left_weight
            denominator = left_weight * right_weight / total_weight + _L2_REGULARISATION
            is_better = numerator * gain_noise[j] > best_noisy_gain * denominator
            if is_better and min(left_weight, right_weight) >= _MIN_CHILD_WEIGHT:
                best_noisy_gain = numerator * gain_noise[j] / denominator
                best_gain = numerator / denominator
                leaf[COLUMN] = j
                leaf[BIN] = bin_index
    return best_gain


@jit_compile
def _partition_rows(bins: Array, split: Array, order: Array, buffer: Array) -> int:
    """Stably partition the split's range of `order`, and return where the right side starts."""
    middle = split[START]
    n_right = 0
    for i in order[split[START] : split[STOP]]:
        is_right = bins[i, split[COLUMN]] > split[BIN]
        order[middle] = buffer[n_right] = i  # writing both avoids a branch
        middle += 1 - is_right
        n_right += is_right
    for index in range(n_right):
        order[middle + index] = buffer[index]
    return int(middle)


@jit_compile
def subtract_steps(splits: Array, order: Array, weight: Array, residual: Array, out: Array) -> None:
    """Subtract each split's fit from `residual` (n, k). Its step is left value - right value.

    A row of `out` gets the right side's fraction of the weight, the step's norm and the gain.
    """
    k = residual.shape[1]
    for m in range(len(splits)):
        split = splits[m]
        sums = np.zeros((2, k + 1))
        for side in range(2):
            for i in order[split[START + side] : split[MIDDLE + side]]:
                sums[side, k] += weight[i]
                for t in range(k):
                    sums[side, t] += weight[i] * residual[i, t]
        fraction = sums[1, k] / (sums[0, k] + sums[1, k])
        denominator = sums[0, k] * fraction + _L2_REGULARISATION
        squared_norm = 0.0
        step = sums[0, :k]  # overwritten in place, to avoid an allocation
        for t in range(k):
            step[t] = (fraction * sums[0, t] + (fraction - 1) * sums[1, t]) / denominator
            squared_norm += step[t] ** 2
        for side in range(2):
            for i in order[split[START + side] : split[MIDDLE + side]]:
                for t in range(k):
                    residual[i, t] -= (fraction - side) * step[t]
        out[m, 0] = fraction
        out[m, 1] = np.sqrt(squared_norm)
        out[m, 2] = squared_norm * denominator


@jit_compile
def traverse_trees(
    out: Array,
    inputs: Array,
    roots: Array,
    columns: Array,
    thresholds: Array,
    children: Array,
    values: Array,
) -> None:
    """Write the value of each node that a row reaches to the zero-filled `out` (n, n_nodes)."""
    for i in range(len(inputs)):
        for node in roots:
            while node >= 0:
                side = int(inputs[i, columns[node]] > thresholds[node])
                out[i, node] = values[node, side]
                node = children[node, side]


@jit_compile
def interpolate_rows(values: Array, offsets: Array, knots: Array, knot_values: Array) -> None:
    """Apply `np.interp` in place to each row j, with the knots offsets[j]:offsets[j + 1]."""
    for j in range(len(values)):
        for i in range(values.shape[1]):
            x = values[j, i]
            index = offsets[j]  # becomes the last knot up to x, by a search without branches
            count = offsets[j + 1] - index
            while count > 1:
                half = count >> 1
                index += half * (knots[index + half] <= x)
                count -= half
            y = knot_values[index]
            if x > knots[index] and index + 1 < offsets[j + 1]:
                slope = (knot_values[index + 1] - y) / (knots[index + 1] - knots[index])
                y += slope * (x - knots[index])
            values[j, i] = y


@jit_compile
def add_city_block_distances(out: Array, points: Array, landmarks: Array) -> None:
    """Add the L1 distances between `points` (n, d) and `landmarks` (d, m) to `out` (n, m)."""
    d, m = landmarks.shape
    for i in range(len(points)):
        distances = out[i]
        for j in range(0, d - 1, 2):  # two coordinates per pass halve the writes to `distances`
            first = landmarks[j]
            second = landmarks[j + 1]
            x_first = points[i, j]
            x_second = points[i, j + 1]
            for c in range(m):
                distances[c] += abs(x_first - first[c]) + abs(x_second - second[c])
        if d % 2:
            last = landmarks[d - 1]
            x_last = points[i, d - 1]
            for c in range(m):
                distances[c] += abs(x_last - last[c])
