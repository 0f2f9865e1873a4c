"""The base class of the ELM family: fixed hidden nodes under ridge readouts."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from sklearn.base import is_classifier

from ulmus.blocks import checks
from ulmus.features import FeatureMap
from ulmus.features.stochastic_configuration import GrowthTrace
from ulmus.messages import InputError
from ulmus.tabular.dataset import Dataset, UniqueRows
from ulmus.tabular.diagnostics import Diagnostics
from ulmus.tabular.estimator import TableEstimator
from ulmus.tabular.fitting import ValidationSample, assemble_model, combine_members
from ulmus.tabular.interval_network import check_intervals
from ulmus.tabular.losses import check_loss, fit_member_with_loss
from ulmus.tabular.model import TableModel


@dataclass(frozen=True, eq=False)
class Design:
    """The feature maps of a network, as `Network._design` returns them."""

    maps: tuple[FeatureMap, ...]  # one for each readout
    fits_ensemble_weights: bool = False  # otherwise the readouts have equal weights
    seen: UniqueRows | None = None  # rows that selected the features; excluded from validation
    trace: GrowthTrace | None = None  # of a growing network


@dataclass(repr=False, eq=False)
class Network(TableEstimator):
    """The parameters that all networks have.

    A subclass adds its parameters as dataclass fields, and overrides `_features` or `_design`.

    Args:
        alpha: The regularisation strength, relative to the summed squared error. "auto" selects it
            by leave-one-out.
        loss: "squared"; for a regressor also "absolute", "huber" or "quartic"; for a classifier
            also "fuzzy" or a `FuzzyTargets`. Only a model with "squared" can be updated.
        intervals: For a regressor, "constant" widths, "network" or an `IntervalNetwork`.
        forgetting: Each `partial_fit` first multiplies the earlier rows' weights by this factor.
        dtype: "auto" uses float32 features on large data where that is safe; "float64" never does.
        device: "cpu", or the PyTorch name of a GPU, such as "cuda".
        random_state: The seed of all random draws.
    """

    _: KW_ONLY
    alpha: float | str = "auto"
    loss: Any = "squared"
    intervals: Any = "constant"
    forgetting: float = 1.0
    dtype: str = "auto"
    device: str = "cpu"
    random_state: Any = 0

    @property
    def diagnostics_(self) -> Diagnostics:
        return Diagnostics.from_model(self._model)

    def _features(self, data: Dataset, seed: int) -> FeatureMap:
        """Return a feature map that does not depend on the targets.

        It receives `data.encoder.width` inputs, and draws from `seed`. Call
        `data.require_room(width)` before allocating a map of `width` features.
        """
        raise NotImplementedError

    def _design(self, data: Dataset, seed: int) -> Design:
        """Return the feature maps. Override this for several maps, or ones that use the targets."""
        return Design((self._features(data, seed),))

    @property
    def _alpha(self) -> float | None:
        return checks.check_number_or_auto("alpha", self.alpha, minimum=0)

    @property
    def _forgetting_factor(self) -> float:
        return checks.check_number("forgetting", self.forgetting, above=0, maximum=1)

    def _fit_dataset(self, data: Dataset) -> TableModel:
        alpha = self._alpha
        seed = checks.resolve_seed(self.random_state)
        dtype = checks.check_choice("dtype", self.dtype, ("auto", "float64"))
        loss = check_loss(self.loss, is_classification=is_classifier(self))
        intervals = check_intervals(self.intervals, is_classification=is_classifier(self))
        if self._forgetting_factor < 1 and loss != "squared":
            raise InputError(
                "forgetting_needs_squared_loss",
                "{@forgetting=} applies to partial_fit, which a model with {@loss=} lacks. Leave "
                "one of the two at its default.",
                forgetting=self.forgetting,
                loss=self.loss,
            )
        design = self._design(data, seed)
        validation = ValidationSample.from_dataset(data, design.seen)
        fits = [
            fit_member_with_loss(self.loss, data, features, alpha, dtype, validation)
            for features in design.maps
        ]
        members, predictions = combine_members(
            data, fits, validation, fit_weights=design.fits_ensemble_weights
        )
        match_rows = loss in ("squared", "fuzzy") and self._forgetting_factor == 1
        model = assemble_model(data, members, predictions, match_rows=match_rows)
        if intervals:
            calibration = intervals.calibrate(predictions, validation.encode_inputs(data), seed)
            model = replace(model, calibration=calibration)
        metadata = replace(model.fit_metadata, loss=loss, width=model.width, trace=design.trace)
        return replace(model, fit_metadata=metadata)
