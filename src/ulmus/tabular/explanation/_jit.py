"""Compiled loops: Shapley values of products of factors, and a kernel's path integral.

If the players are independent in the background, a product of one factor per player has the value
v(S) = prod(a[g] for g in S) prod(b[g] for g not in S), where a[g] is the factor at the explained
row and b[g] its mean. The Shapley value of g is then Owen's integral over t in [0, 1] of

    (a[g] - b[g]) prod(b[h] + t (a[h] - b[h]) for h != g),

a polynomial, which Gauss-Legendre quadrature on ceil(players / 2) nodes integrates exactly.

A `rule` is an array (2, nodes) of quadrature nodes and weights. All values are float32, and rows
are on the last axis, so that the innermost loops vectorise.
"""

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.jit import jit_compile_fastmath, jit_helper

_MIN_SQUARED_DISTANCE = 1e-6  # keeps a distance positive despite rounding errors


@jit_helper
def _add_product_values(
    out: Array, players: Array, factors: Array, means: Array, coef: Array, rule: Array, work: Array
) -> None:
    """Add `coef` (n,) times the Shapley values of the product of `factors` to `out[players]`."""
    n_players = len(players)
    n = len(coef)
    for q in range(rule.shape[1]):
        t = rule[0, q]
        weight = rule[1, q]
        suffix = work[n_players]
        prefix = work[0]
        for i in range(n):
            prefix[i] = weight * coef[i]
            suffix[i] = 1
        for g in range(n_players - 1):
            mean, factor, prefix, following = means[g], factors[g], work[g], work[g + 1]
            for i in range(n):
                following[i] = prefix[i] * (mean + t * (factor[i] - mean))
        for g in range(n_players - 1, -1, -1):
            mean, factor, prefix, total = means[g], factors[g], work[g], out[players[g]]
            for i in range(n):
                change = factor[i] - mean
                total[i] += change * prefix[i] * suffix[i]
                suffix[i] *= mean + t * change


@jit_compile_fastmath
def add_term_values(
    out: Array, basis: Array, coef: Array, means: Array, rules: Array, term_offsets: Array,
    factor_offsets: Array, functions: Array, players: Array,
) -> None:  # fmt: skip
    """Add the Shapley values of all terms to `out` (players, n). See `ProductAttributor`."""
    n = basis.shape[1]
    factors = np.empty((2 * len(rules), n), np.float32)
    work = np.empty((2 * len(rules) + 1, n), np.float32)
    for term in range(len(coef)):
        start, stop = term_offsets[term], term_offsets[term + 1]
        for g in range(start, stop):
            factor = factors[g - start]
            factor[:] = 1
            for entry in range(factor_offsets[g], factor_offsets[g + 1]):
                values = basis[functions[entry]]
                for i in range(n):
                    factor[i] *= values[i]
        n_nodes = (stop - start + 1) // 2
        rule = rules[n_nodes - 1, :, :n_nodes]
        _add_product_values(
            out, players[start:stop], factors, means[start:stop], coef[term], rule, work
        )


@jit_compile_fastmath
def integrate_slopes(
    slopes: Array, coef: Array, ends: Array, start: Array, lengths: Array, rule: Array, matern: int
) -> Array:
    """Integrate s(t) = coef exp(-r) / r, for the distance r from a segment to each landmark.

    For the `matern` kernel, s(t) = coef exp(-r). The squared distances are `start` (m,) at t = 0
    and `ends` (n, m) at t = 1, and `lengths` (n,) are the squared lengths of the segments.

    Writes the integrals to `slopes` (n, m). Returns (n, 2): the row sums for s(t) and for t s(t).
    """
    one = np.float32(1)
    minimum = np.float32(_MIN_SQUARED_DISTANCE)
    sums = np.zeros((len(ends), 2))
    for i in range(len(ends)):
        row, row_coef, end = slopes[i], coef[i], ends[i]
        row[:] = 0
        for q in range(rule.shape[1]):
            t = rule[0, q]
            weight = rule[1, q]
            shift = t * (one - t) * lengths[i]
            total = np.float32(0)
            for c in range(len(start)):
                r = np.sqrt(max((one - t) * start[c] + t * end[c] - shift, minimum))
                slope = weight * row_coef[c] / ((one if matern else r) * _approximate_exp(r))
                row[c] += slope
                total += slope
            sums[i, 0] += total
            sums[i, 1] += t * total
    return sums


@jit_helper
def _approximate_exp(x: np.float32) -> np.float32:
    """Return exp(x) for x >= 0, as a Taylor polynomial of x / 4 to the 4th power.

    numba does not vectorise `np.exp`. The absolute error of the reciprocal is below 1e-4.
    """
    u = np.float32(0.25) * x
    square = u * u
    middle = np.float32(1 / 2) + u * np.float32(1 / 6)
    tail = np.float32(1 / 24) + u * np.float32(1 / 120) + square * np.float32(1 / 720)
    root = np.float32(1) + u + square * (middle + square * tail)
    return (root * root) * (root * root)
