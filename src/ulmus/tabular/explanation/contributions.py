"""Combine the members' attributions into contributions of columns that add up to the prediction.

1. The members' attributors split a weighted sum of the outputs among the players. The weights are
   the quantity's secant slopes, from the mean outputs to the row's. But if the model is more
   additive under its link or target transform, they split the transformed output, and its inverse
   is treated as a product.
2. What remains of the prediction (such as the exact-match correction and rounding errors) is split
   in proportion to the magnitudes of the contributions.
3. Each player's mean contribution over the background moves to the baseline. Exact Shapley values
   have a mean of 0, so this removes most of the bias from having few reference rows.
"""

from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from ulmus.blocks import Array, get_block_rows, limit_blas_threads, map_blocks
from ulmus.tabular.explanation.attributors import build_attributors
from ulmus.tabular.explanation.background import Background, compute_outputs
from ulmus.tabular.explanation.game import Attributor, Game, compute_quadrature_rule
from ulmus.tabular.explanation.quantities import Quantity
from ulmus.tabular.model import TableModel
from ulmus.tabular.schema import ParsedTable

_MAX_BLOCK_ROWS = 256  # so that the factors of one landmark stay in the CPU cache
_BLOCK_BYTES = 2**24  # the memory budget per thread
_PRODUCT_NODES = 4  # exact for up to 8 players
_MAX_LOG_FACTOR = 30.0  # prevents overflow far outside the training range
_MIN_LOG_CHANGE = 1e-6  # a shorter secant would amplify rounding errors

_ENSEMBLES: WeakKeyDictionary[TableModel, _EnsembleAttributor] = WeakKeyDictionary()


def compute_contributions(
    quantity: Quantity, table: ParsedTable, values: Array
) -> tuple[Array, Array]:
    """Return baselines (n,) and contributions (n, schema columns) that add up to `values` (n,)."""
    model = quantity.model
    contributions = np.zeros((table.n_rows, len(model.schema.columns)))
    if not model.schema.used_indices:
        return values, contributions
    with limit_blas_threads():
        if model not in _ENSEMBLES:
            _ENSEMBLES[model] = _EnsembleAttributor(model)
        ensemble = _ENSEMBLES[model]
        baseline, means = ensemble.compute_centre(quantity)

    def explain_block(rows: slice) -> None:
        by_player = ensemble.attribute_values(quantity, model.encoder(table, rows), values[rows])
        contributions[rows] = (by_player - means) @ ensemble.column_fractions

    step = min(get_block_rows(max(model.width, model.encoder.width)), _MAX_BLOCK_ROWS)
    list(map_blocks(explain_block, table.n_rows, step, "Explaining", _BLOCK_BYTES))
    return np.full(table.n_rows, baseline), contributions


class _EnsembleAttributor:
    """The state that is computed once per model. A reference to the model would keep it cached."""

    def __init__(self, model: TableModel) -> None:
        players, self.column_fractions = _assign_players(model)
        self.game = Game(Background.from_model(model), players)
        self.attributors: list[Attributor] = []
        self.origin = np.zeros(model.targets.width)  # the mean outputs
        for member in model.members:
            readout = member.fitted_readout
            coef = member.ensemble_weight * readout.coef
            self.attributors += build_attributors(member.features, coef, self.game)
            self.origin += member.ensemble_weight * readout.intercept
        self.origin += sum(attributor.mean_outputs for attributor in self.attributors)
        # By the index of the quantity.
        self._centres: dict[int, tuple[float, Array]] = {}
        self._growth_rates: dict[int, float] = {}
        self._log_means: dict[int, Array] = {}

    def compute_centre(self, quantity: Quantity) -> tuple[float, Array]:
        """Return the quantity's mean, and the (players,) mean of `attribute_values`."""
        if quantity.index not in self._centres:
            background = self.game.background
            values = quantity.convert_outputs(compute_outputs(quantity.model, background.inputs))
            means = background.weight @ self.attribute_values(quantity, background.inputs, values)
            self._centres[quantity.index] = float(background.weight @ values), means
        return self._centres[quantity.index]

    def attribute_values(self, quantity: Quantity, inputs: Array, values: Array) -> Array:
        """Return (n, players) contributions that add up to `values`, less a constant."""
        if rate := self._select_growth_rate(quantity):
            contributions, start = self._attribute_product(quantity, inputs, rate)
        else:
            outputs = compute_outputs(quantity.model, inputs)
            contributions = self._attribute_outputs(
                inputs, quantity.compute_slopes(outputs, self.origin)
            )
            start = quantity.convert_outputs(self.origin[None])
        remainder = values - start - contributions.sum(axis=1)
        magnitudes = np.abs(contributions)
        magnitudes[~magnitudes.any(axis=1)] = 1
        fractions = magnitudes / magnitudes.sum(axis=1, keepdims=True)
        return np.asarray(contributions + remainder[:, None] * fractions)

    def _select_growth_rate(self, quantity: Quantity) -> float:
        """Return the quantity's growth rate if its transformed output is more additive, or 0."""
        if quantity.index not in self._growth_rates:
            if rate := quantity.estimate_growth_rate(self.origin):
                outputs = [compute_outputs(quantity.model, x) for x in self.game.cross_rows()]
                original = np.array([quantity.convert_outputs(each) for each in outputs])
                transformed = np.array(outputs)[..., quantity.index]
                rate *= _measure_interaction(transformed) < _measure_interaction(original)
            self._growth_rates[quantity.index] = rate
        return self._growth_rates[quantity.index]

    def _attribute_outputs(self, inputs: Array, output_weights: Array) -> Array:
        scales = np.abs(output_weights).max(axis=1, keepdims=True)  # float32 has a limited range
        weights = output_weights / np.where(scales > 0, scales, 1)
        terms = (attributor(inputs, weights) for attributor in self.attributors)
        return np.asarray(scales * sum(terms, np.zeros((len(inputs), self.game.n_players))))

    def _attribute_product(
        self, quantity: Quantity, inputs: Array, rate: float
    ) -> tuple[Array, Array]:
        """Return the Shapley values of exp(`rate` z), rescaled to the quantity, and their origin.

        The output z is taken as the sum of its contributions, so each player has one factor.
        """

        def compute_log_factors(rows: Array) -> Array:
            weights = np.zeros((len(rows), len(self.origin)))
            weights[:, quantity.index] = rate
            return self._attribute_outputs(rows, weights).clip(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR)

        if quantity.index not in self._log_means:
            background = self.game.background
            factors = np.exp(compute_log_factors(background.inputs))
            self._log_means[quantity.index] = np.log(background.weight @ factors)
        log_means = self._log_means[quantity.index]
        log_factors = compute_log_factors(inputs) - log_means
        changes = np.expm1(log_factors)
        shapley_values = np.zeros_like(changes)
        for node, weight in compute_quadrature_rule(_PRODUCT_NODES).T:
            factors = 1 + node * changes
            shapley_values += weight * changes / factors * factors.prod(axis=1, keepdims=True)

        start = self.origin[quantity.index] + log_means.sum(keepdims=True) / rate
        log_change = log_factors.sum(axis=1)
        log_change[np.abs(log_change) < _MIN_LOG_CHANGE] = _MIN_LOG_CHANGE
        start_value = quantity.invert_link(start)
        slopes = (quantity.invert_link(start + log_change / rate) - start_value) / np.expm1(
            log_change
        )
        return slopes[:, None] * shapley_values, start_value


def _assign_players(model: TableModel) -> tuple[Array, sparse.csr_array]:
    """Return the player of each input, and the (players, columns) fractions of its contribution."""
    encoder = model.encoder
    sources = np.tile(encoder.source_indices[:, None], 2)
    for encoding, inputs in zip(encoder.token_encodings, encoder.output_slices.tokens, strict=True):
        sources[inputs, 1] = encoding.columns[-1]
    pairs, players = np.unique(model.schema.source_columns[sources], axis=0, return_inverse=True)
    entries = np.full(pairs.size, 0.5), (np.arange(pairs.size) // 2, pairs.ravel())
    return players, sparse.csr_array(entries, (len(pairs), len(model.schema.columns)))


def _measure_interaction(values: Array) -> float:
    """Return the non-additive fraction of the (4, n) `values` at the rows of `Game.cross_rows`."""
    first, second, crossed, complement = values
    total = (
        np.abs(first - crossed)
        + np.abs(second - complement)
        + np.abs(first - complement)
        + np.abs(second - crossed)
    )
    return float(np.abs(first + second - crossed - complement).sum() / (total.sum() or 1))
