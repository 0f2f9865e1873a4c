"""Fit an `NgramEncoding`: a cross-fitted sparse ridge regression on TF-IDF vectors."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ulmus.blocks import Array
from ulmus.tabular.schema import ParsedTable
from ulmus.tabular.text_values import MAX_CHARACTERS, N_KEYS, TextValues, hash_ngrams
from ulmus.tabular.token_encodings import NgramEncoding, count_ngrams, index_ngrams, weight_ngrams

_MAX_SAMPLE_CHARACTERS = 2**23  # of the distinct strings that fit one column's encoding
_MAX_TOKENS = 2**15  # below 2**16: see `index_ngrams`
_MAX_VALUES = 2**21  # folds x tokens x inputs of one column, at 2 bytes each
_WORD_WEIGHT = 1.5  # relative to a character n-gram, of which a word has several
_PRECONDITIONER_WEIGHT = 0.1  # of the diagonal of X'WX, which overstates it for correlated n-grams
_ALPHAS = np.array([0.1, 0.4, 1.6, 6.4])
_N_FOLDS = 4  # divides the number of folds of `assign_folds`
_MAX_ITERATIONS = 30
_TEST_ITERATIONS = 5
_TOLERANCE = 0.02  # of conjugate gradients: the norm of the gradient, relative to its first
_MIN_Z_SCORE = 3.5
_MAX_GAIN = 4  # limits the rescaling of weak predictions to unit variance


def fit_ngram_encoding(
    table: ParsedTable, text_index: int, rows: Array, targets: Array, counts: Array, folds: Array
) -> NgramEncoding | None:
    """Return the encoding of a text column, or None if no two strings share an n-gram.

    `rows` (n,) are in random order. They have centred (n, k) `targets`, represent `counts`
    observations each, and are in `folds`.
    """
    n = count_sample_rows(table.texts[text_index].take_rows(rows), _MAX_SAMPLE_CHARACTERS)
    text = table.texts[text_index].take_rows(rows[:n])
    targets, counts, folds = targets[:n], counts[:n], folds[:n] % _N_FOLDS
    max_tokens = _MAX_VALUES // ((_N_FOLDS + 1) * targets.shape[1])
    keys, weights, vectors = _build_vocabulary(text.strings, min(max_tokens, _MAX_TOKENS))
    if not len(keys):
        return None
    problem = _RidgeProblem(vectors, text.codes, targets, counts)
    alpha = problem.select_alpha(folds == 0)
    masks = np.array([folds != fold for fold in range(_N_FOLDS + 1)])
    coef = problem.solve_ridge(masks, np.full(len(masks), alpha))
    scale = problem.predict_strings(coef[-1])[text.codes].std(axis=0)
    coef /= max(np.sqrt(np.mean(scale**2)), targets.std() / _MAX_GAIN)
    return NgramEncoding((table.n_numeric + text_index,), keys, coef.astype(np.float16), weights)


def has_predictive_ngrams(strings: Array, targets: Array) -> bool:
    """Return whether n-grams predict the centred (n, k) `targets` of held-out distinct `strings`.

    The test statistic is the z-score of the covariance of out-of-fold predictions and targets.
    """
    keys, _, vectors = _build_vocabulary(strings, _MAX_TOKENS)
    if not len(keys):
        return False
    indices = np.arange(len(strings))
    masks = indices % _N_FOLDS != np.arange(_N_FOLDS)[:, None]
    problem = _RidgeProblem(vectors, indices, targets, np.ones(len(strings)))
    coef = problem.solve_ridge(masks, np.full(_N_FOLDS, np.median(_ALPHAS)), _TEST_ITERATIONS)
    predicted = [vectors[~mask] @ each for mask, each in zip(masks, coef, strict=True)]
    actual = targets[np.argsort(indices % _N_FOLDS, kind="stable")]
    terms = (np.vstack([each - each.mean(axis=0) for each in predicted]) * actual).sum(axis=1)
    return bool(terms.sum() > _MIN_Z_SCORE * np.linalg.norm(terms - terms.mean()))


@dataclass(frozen=True, eq=False)
class _RidgeProblem:
    """Rows that share the vectors of their distinct strings."""

    vectors: sparse.csr_array  # (strings, tokens)
    codes: Array  # (n,): each row's string
    targets: Array  # (n, k)
    counts: Array  # (n,)

    def predict_strings(self, coef: Array) -> Array:
        return np.asarray(self.vectors @ coef)

    def select_alpha(self, is_held_out: Array) -> float:
        coef = self.solve_ridge(np.tile(~is_held_out, (len(_ALPHAS), 1)), _ALPHAS)
        codes, targets = self.codes[is_held_out], self.targets[is_held_out]
        errors = [np.square(self.predict_strings(each)[codes] - targets).sum(1) for each in coef]
        return float(_ALPHAS[np.argmin(errors @ self.counts[is_held_out])])

    def solve_ridge(
        self, masks: Array, alphas: Array, max_iterations: int = _MAX_ITERATIONS
    ) -> Array:
        """Return (m, tokens, k): the coefficients for each of m row `masks` and `alphas`.

        Conjugate gradients solve all (X'WX + alpha I) B = X'WY together, with two sparse products
        in each iteration.
        """
        X = self.vectors
        k = self.targets.shape[1]
        weight = masks * self.counts
        sums = np.hstack([self._sum_by_string(w[:, None] * self.targets) for w in weight])
        totals = self._sum_by_string(weight.T)
        totals, sums = np.repeat(totals, k, axis=1).astype(np.float32), sums.astype(np.float32)
        alphas = np.repeat(alphas, k).astype(np.float32)
        residual = X.T @ sums
        diagonal = X.power(2).T @ totals * _PRECONDITIONER_WEIGHT + alphas
        coef = np.zeros_like(residual)
        direction = residual / diagonal
        norms = initial_norms = np.einsum("ij,ij->j", residual, direction)
        for _ in range(max_iterations):
            if (norms <= _TOLERANCE**2 * initial_norms).all():
                break
            product = X.T @ (totals * (X @ direction)) + alphas * direction
            step = norms / np.maximum(np.einsum("ij,ij->j", direction, product), 1e-30)
            coef += step * direction
            residual -= step * product
            preconditioned = residual / diagonal
            previous, norms = norms, np.einsum("ij,ij->j", residual, preconditioned)
            direction = preconditioned + norms / np.maximum(previous, 1e-30) * direction
        return np.asarray(coef.reshape(len(coef), len(masks), k).swapaxes(0, 1))

    def _sum_by_string(self, values: Array) -> Array:
        return np.column_stack([np.bincount(self.codes, column) for column in values.T])


def count_sample_rows(text: TextValues, max_characters: int) -> int:
    """Return how many leading rows have distinct strings of at most `max_characters` in all."""
    first_rows = np.unique(text.codes, return_index=True)[1]
    sizes = np.zeros(len(text.codes), int)
    sizes[first_rows] = np.minimum([len(string) for string in text.strings], MAX_CHARACTERS)
    return int(np.searchsorted(np.cumsum(sizes), max_characters, "right"))


def _build_vocabulary(strings: Array, max_tokens: int) -> tuple[Array, Array, sparse.csr_array]:
    """Return the keys and weights of the n-grams in most `strings`, and the strings' vectors.

    An n-gram of a single string cannot generalise, and would identify it, so it is left out.
    """
    keys, offsets = hash_ngrams(strings)
    presence = sparse.csr_array(
        (np.ones(len(keys), bool), keys, offsets), (len(strings), N_KEYS), copy=True
    )
    presence.sum_duplicates()
    distinct, frequencies = np.unique(presence.indices, return_counts=True)
    kept = np.argsort(-frequencies, kind="stable")[: min(max_tokens, np.sum(frequencies > 1))]
    kept.sort()
    vocabulary = distinct[kept].astype(np.int32)
    weights = 1 + np.log(len(strings) / frequencies[kept])
    weights = (weights * np.where(vocabulary & 1, _WORD_WEIGHT, 1)).astype(np.float16)
    counts = count_ngrams(keys, offsets, index_ngrams(vocabulary), len(vocabulary))
    return vocabulary, weights, weight_ngrams(counts, weights)
