"""Join models of disjoint targets into one model, with a member for each distinct feature map."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from ulmus.blocks import Array
from ulmus.features import FeatureMap
from ulmus.features.links import Joined
from ulmus.ridge import Gram, GramFactor, Readout
from ulmus.tabular import defaults
from ulmus.tabular.conformal import ConformalCalibrator, ResidualScaleModel
from ulmus.tabular.labels import LabelCalibrator
from ulmus.tabular.model import Member, TableModel
from ulmus.tabular.targets import PowerTransform, RegressionTargets

_UNIT_SCALE_OUTPUT = 0.9  # a `ResidualScaleModel` returns 1 for this output


def join_models(models: Sequence[TableModel], indices: Sequence[Array]) -> TableModel:
    """Return a model that predicts the targets `indices[i]` as `models[i]` does.

    The models have one schema and encoder, and no exact-match table. The result has no update
    methods, because a member holds the moments of only one model's rows.
    """
    join = _Joiner(models, np.argsort(np.concatenate(indices)))
    members = join.join_members()
    fractions = np.array([len(each) for each in indices]) / len(join.order)
    metadata = [model.fit_metadata for model in models]
    scores = np.array([each.loo_score for each in metadata], float)
    is_scored = ~np.isnan(scores)
    score = np.average(scores[is_scored], weights=fractions[is_scored]) if is_scored.any() else None
    joined_metadata = replace(
        max(metadata, key=lambda each: each.effective_sample_size),
        weight=members[0].fitted_readout.moments.weight,
        loo_score=score and float(score),
        importances=fractions @ np.array([each.importances for each in metadata]),
        update_blocker=metadata[0].update_blocker or "missing targets",
    )
    return replace(
        models[0],
        targets=join.join_targets(),
        members=members,
        calibration=join.join_calibrations(),
        fit_metadata=joined_metadata,
    )


@dataclass(frozen=True, eq=False)
class _Joiner:
    models: Sequence[TableModel]
    order: Array  # (k,): sorts the concatenated targets of the models

    def join_targets(self) -> RegressionTargets:
        parts = self._targets
        return replace(
            parts[0],
            names=self._join_tuples([part.names for part in parts]),
            offset=self._join_arrays([part.offset for part in parts]),
            scale=self._join_arrays([part.scale for part in parts]),
            power_transform=self._join_transforms() if self._has_transform else None,
            floor_shift=None if parts[0].floor_shift is None else np.zeros(len(self.order)),
            outlier_bounds=None,
            link=parts[0].link and self._join_fields([part.link for part in parts]),
        )

    def join_members(self) -> tuple[Member, ...]:
        """Return the members, by decreasing weight of rows in their moments."""
        sources: dict[int, list[Member]] = {}
        for model in self.models:
            for member in model.members:
                sources.setdefault(id(member.features), []).append(member)
        members = [self._join_member(each) for each in sources.values()]
        return tuple(sorted(members, key=lambda member: -member.fitted_readout.moments.weight))

    def join_calibrations(self) -> Any:
        parts: list[Any] = [model.calibration for model in self.models]
        if isinstance(parts[0], LabelCalibrator):
            return self._join_fields(parts)
        n = min(len(part.errors) for part in parts)
        # The ranks that give each part at least the coverage of the ranks 1 to n among n errors.
        ranks = [-(-np.arange(1, n + 1) * (len(part.errors) + 1) // (n + 1)) for part in parts]
        errors = self._join_arrays([p.errors[r - 1] for p, r in zip(parts, ranks, strict=True)])
        distributions = self._join_tuples([part.distributions for part in parts]) if n else ()
        return ConformalCalibrator(errors, self._join_scale_models(), distributions=distributions)

    @property
    def _targets(self) -> list[RegressionTargets]:
        return [m.targets for m in self.models if isinstance(m.targets, RegressionTargets)]

    @property
    def _has_transform(self) -> bool:
        return any(part.power_transform for part in self._targets)

    def _join_member(self, sources: list[Member]) -> Member:
        """Join members with one feature map. Each target's ensemble weight scales its column."""
        main = max(sources, key=lambda member: member.fitted_readout.moments.weight)
        total_weight = sum(member.ensemble_weight for member in sources)
        coefs, intercepts, negative_fractions = [], [], []
        for model in self.models:
            terms = np.zeros((main.features.width + 1, model.targets.width))
            for member in set(sources).intersection(model.members):
                readout = member.fitted_readout
                terms += member.ensemble_weight * np.vstack([readout.coef, readout.intercept])
            terms *= len(self.models) / total_weight
            coefs.append(terms[:-1])
            intercepts.append(terms[-1])
            moments = model.members[0].fitted_readout.moments
            negative_fractions.append(np.asarray(moments.negative_weight) / moments.weight)
        coef = self._join_outputs(coefs)
        # These moments reproduce each target's own mean, training error and sign.
        moments = main.fitted_readout.moments
        scatter = moments.scatter
        if isinstance(scatter, Gram):
            scatter = Gram(scatter.xx, scatter.xx @ coef)
        else:
            scatter = GramFactor(scatter.x, scatter.x @ coef)
        explained = (coef * scatter.compute_negative_gradient(np.zeros_like(coef))).sum(axis=0)
        errors = self._join_outputs([model.training_mse for model in self.models])
        means = [model.members[0].fitted_readout.moments.y_mean for model in self.models]
        moments = replace(
            moments,
            y_mean=self._join_outputs(means),
            scatter=scatter,
            yy=explained + moments.weight * errors,
            yy_floor=np.zeros_like(errors),
            negative_weight=moments.weight * self._join_arrays(negative_fractions),
        )
        readout = Readout(moments, main.alpha, coef, self._join_outputs(intercepts))
        dtype = max(member.dtype for member in sources)
        weight = total_weight / len(self.models)
        return replace(main, readout=readout, dtype=dtype, ensemble_weight=weight)

    def _join_transforms(self) -> PowerTransform:
        """Join the power transforms, with the identity for a target that has none."""
        transforms = []
        for part in self._targets:
            zeros, ones = np.zeros_like(part.scale), np.ones_like(part.scale)
            identity = PowerTransform(zeros, ones, ones, ones, ones, zeros[None], zeros, ones)
            transform = part.power_transform or identity
            n_errors = defaults.SMEARING_RESIDUALS
            rows = (2 * np.arange(n_errors) + 1) * len(transform.errors) // (2 * n_errors)
            transforms.append(replace(transform, errors=transform.errors[rows]))
        return self._join_fields(transforms)  # type: ignore[no-any-return]

    def _join_scale_models(self) -> ResidualScaleModel | None:
        parts: list[FeatureMap] = []
        coefs, intercepts = [], []
        for model in self.models:
            assert isinstance(model.calibration, ConformalCalibrator)
            k = len(model.targets.names)
            scale = model.calibration.scale_model
            parts += getattr(scale.features, "parts", [scale.features]) if scale else []
            coefs.append(scale.coef if scale else np.empty((0, k)))
            intercepts.append(scale.intercept if scale else np.full(k, _UNIT_SCALE_OUTPUT))
        if not parts:
            return None
        coef = block_diag(*coefs)[:, self.order]
        return ResidualScaleModel(Joined(tuple(parts)), coef, self._join_arrays(intercepts))

    def _join_outputs(self, arrays: list[Array]) -> Array:
        """Join arrays (..., targets.width): the transformed targets first, if there are any."""
        pairs = list(zip(arrays, (len(part.names) for part in self._targets), strict=True))
        transformed = self._join_arrays([array[..., :k] for array, k in pairs])
        if not self._has_transform:
            return transformed
        untransformed = self._join_arrays([array[..., -k:] for array, k in pairs])
        return np.concatenate([transformed, untransformed], axis=-1)

    def _join_fields(self, records: list[Any]) -> Any:
        """Join dataclasses in which each field is a tuple or an array over the targets."""
        joined = {}
        for field in fields(records[0]):
            values = [getattr(record, field.name) for record in records]
            join = self._join_tuples if isinstance(values[0], tuple) else self._join_arrays
            joined[field.name] = join(values)
        return replace(records[0], **joined)

    def _join_arrays(self, arrays: list[Array]) -> Array:
        return np.concatenate(arrays, axis=-1).take(self.order, axis=-1)

    def _join_tuples(self, tuples: list[Any]) -> tuple[Any, ...]:
        items = [item for each in tuples for item in each]
        return tuple(items[index] for index in self.order)
