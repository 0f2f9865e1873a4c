"""Select the fit of a portfolio for its loss, its constraints and its targets."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ulmus.tabular.dataset import Dataset
from ulmus.tabular.defaults import EffortConfig
from ulmus.tabular.missing_targets import fit_by_pattern, has_missing_targets
from ulmus.tabular.model import TableModel
from ulmus.tabular.monotonic.constraints import InputConstraints
from ulmus.tabular.portfolio.fitting import fit_portfolio
from ulmus.tabular.portfolio.objectives.fitting import fit_portfolio_with_loss
from ulmus.tabular.portfolio.objectives.monotonic_fitting import fit_monotonic
from ulmus.tabular.portfolio.shared_features import SharedFeatures


def dispatch_fit(
    data: Dataset, loss: str, monotonic: Any, effort: EffortConfig, dtype: str, seed: int
) -> TableModel:
    """Fit the model of `UlmusClassifier` or `UlmusRegressor`, given their parameters."""
    options: dict[str, Any] = {"effort": effort, "dtype": dtype, "seed": seed}
    fit: Callable[..., TableModel]
    if constraints := InputConstraints.from_parameter(monotonic, data):
        fit = partial(fit_monotonic, loss=loss, constraints=constraints, **options)
        is_separate = loss != "squared" and data.targets.width > 1  # each has its own curvature
        if is_separate or has_missing_targets(data):
            return fit_by_pattern(data, lambda _: fit, is_separate=is_separate)
        return fit(data=data)
    if loss == "squared":
        fit = partial(fit_portfolio, **options)
    else:
        fit = partial(fit_portfolio_with_loss, loss=loss, **options)
    if not has_missing_targets(data):
        return fit(data)
    return fit_by_pattern(
        data, lambda parts: partial(fit, shared=SharedFeatures.fit(data, parts, effort, seed))
    )
