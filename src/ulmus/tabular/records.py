"""Model-file records of the table estimators and their fitted models."""

from ulmus.store import RecordSpec, register_records
from ulmus.tabular import calibration, conformal
from ulmus.tabular.encoder import Encoder, TargetEncoder
from ulmus.tabular.family.broad import BLSClassifier, BLSRegressor
from ulmus.tabular.family.deep import DeepRVFLClassifier, DeepRVFLRegressor
from ulmus.tabular.family.growing import GrowingRVFLClassifier, GrowingRVFLRegressor
from ulmus.tabular.family.kernel import KernelELMClassifier, KernelELMRegressor
from ulmus.tabular.interval_network import IntervalNetwork
from ulmus.tabular.link import LogLink
from ulmus.tabular.losses import FuzzyTargets
from ulmus.tabular.model import ExactMatchTable, FitMetadata, Member, TableModel
from ulmus.tabular.portfolio.estimators import UlmusClassifier, UlmusRegressor
from ulmus.tabular.random_networks import ELMClassifier, ELMRegressor, RVFLClassifier, RVFLRegressor
from ulmus.tabular.rare_classes import TailCorrection
from ulmus.tabular.residual_quantiles import ResidualQuantiles
from ulmus.tabular.row_counts import RowCounts
from ulmus.tabular.schema import Column, Schema
from ulmus.tabular.targets import ClassTargets, OutlierBounds, PowerTransform, RegressionTargets
from ulmus.tabular.token_encodings import CellEncoding, NgramEncoding

_NETWORK_KEYS = "alpha loss intervals forgetting dtype device random_state"
_RANDOM_KEYS = f"{_NETWORK_KEYS} n_hidden activation weights scale n_networks"
_BROAD_KEYS = f"{_NETWORK_KEYS} n_enhancement n_groups group_size activation weights sparsity reach"
_DEEP_KEYS = f"{_NETWORK_KEYS} n_hidden depth architecture activation weights scale"
_GROWING_KEYS = f"{_NETWORK_KEYS} max_hidden n_candidates activation weights patience tolerance"
_KERNEL_KEYS = f"{_NETWORK_KEYS} n_landmarks kernel gamma"

RECORDS = register_records(
    RecordSpec(ELMClassifier, "ELMClassifier", _RANDOM_KEYS),
    RecordSpec(ELMRegressor, "ELMRegressor", _RANDOM_KEYS),
    RecordSpec(RVFLClassifier, "RVFLClassifier", _RANDOM_KEYS),
    RecordSpec(RVFLRegressor, "RVFLRegressor", _RANDOM_KEYS),
    RecordSpec(
        UlmusClassifier,
        "UlmusClassifier",
        "categorical class_weight dtype effort monotonic random_state",
    ),
    RecordSpec(
        UlmusRegressor, "UlmusRegressor", "categorical dtype effort loss monotonic random_state"
    ),
    RecordSpec(BLSClassifier, "BLSClassifier", _BROAD_KEYS),
    RecordSpec(BLSRegressor, "BLSRegressor", _BROAD_KEYS),
    RecordSpec(DeepRVFLClassifier, "DeepRVFLClassifier", _DEEP_KEYS),
    RecordSpec(DeepRVFLRegressor, "DeepRVFLRegressor", _DEEP_KEYS),
    RecordSpec(GrowingRVFLClassifier, "GrowingRVFLClassifier", _GROWING_KEYS),
    RecordSpec(GrowingRVFLRegressor, "GrowingRVFLRegressor", _GROWING_KEYS),
    RecordSpec(KernelELMClassifier, "KernelELMClassifier", _KERNEL_KEYS),
    RecordSpec(KernelELMRegressor, "KernelELMRegressor", _KERNEL_KEYS),
    RecordSpec(FuzzyTargets, "FuzzyTargets", "sharpness n_representatives"),
    RecordSpec(IntervalNetwork, "IntervalNetwork", "level n_hidden n_networks adversarial"),
    RecordSpec(conformal.BoundsModel, "Bounds", "features coef intercept"),
    RecordSpec(
        TableModel,
        "TableModel",
        "schema encoder targets members calibration first_fit:fit_metadata recall:exact_matches "
        "is_compact background_weight row_counts",
    ),
    RecordSpec(RowCounts, "RowCounts", "categories buckets keys key_weight tokens"),
    RecordSpec(
        Member,
        "Member",
        "features readout alpha automatic:is_alpha_auto dtype share:ensemble_weight",
    ),
    RecordSpec(
        FitMetadata,
        "FirstFit",
        "weight n_independent:effective_sample_size loo_score importances loss width trace "
        "update_blocker n_groups",
    ),
    RecordSpec(ExactMatchTable, "Recall", "keys weight sums alpha"),
    RecordSpec(Schema, "Schema", "columns named:has_names"),
    RecordSpec(
        Column,
        "Column",
        "name kind ignored levels zone constant erased_codes has_ngrams matches_spellings",
    ),
    RecordSpec(
        Encoder,
        "Encoder",
        "low:clip_lower high:clip_upper centre scale tailed:clipped_indices tail_scale "
        "gappy:missing_indices gap_share:missing_fraction level_counts:category_counts "
        "level_share:category_fraction means:target_encoder token_encodings",
    ),
    RecordSpec(TargetEncoder, "LevelMeans", "columns values"),
    RecordSpec(NgramEncoding, "NgramEncoding", "columns keys values weights"),
    RecordSpec(CellEncoding, "CellEncoding", "columns keys values steps starts sizes"),
    RecordSpec(ClassTargets, "Classes", "names labels"),
    RecordSpec(
        RegressionTargets,
        "Quantities",
        "names flat:is_1d offset scale warp:power_transform floor_shift outlier_bounds link",
    ),
    RecordSpec(LogLink, "LogLink", "max_output"),
    RecordSpec(OutlierBounds, "OutlierBounds", "lower upper mean"),
    RecordSpec(
        PowerTransform,
        "Warp",
        "pivot unit power reach:max_magnitude scale errors weight reference_mse",
    ),
    RecordSpec(
        calibration.SoftmaxCalibrator, "Softmax", "linear logarithmic offsets tails class_weights"
    ),
    RecordSpec(TailCorrection, "TailCorrection", "classes means inverse_scales slopes offsets"),
    RecordSpec(
        conformal.ConformalCalibrator,
        "Conformal",
        "errors spread:scale_model bounds:bounds_model input_range running_shift distributions",
    ),
    RecordSpec(ResidualQuantiles, "ResidualQuantiles", "knots residuals mass minimum is_integer"),
    RecordSpec(conformal.ResidualScaleModel, "Spread", "features coef intercept"),
)
