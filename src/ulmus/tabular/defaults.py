"""The tuned constants of `UlmusClassifier` and `UlmusRegressor`, each with its unit and effect.

They affect new fits only, never a saved model. "Rows" are distinct rows: the units of `UniqueRows`.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class EffortConfig:
    """The size limits of one `effort`. Sizes depend on the data's shape, never on elapsed time."""

    aligned_landmarks: int  # maximum width of the aligned kernel
    warped_landmarks: int  # maximum width of the warped kernel; 0 omits it
    threshold_nodes: int  # maximum number of tree splits
    pilot_nodes: int  # width of the pilot model, whose gradients give the aligned kernel's metric
    metric_rounds: int  # pilot fits that refine that metric
    max_folds: int  # validation folds on small data; each kind of member is built once per fold
    max_sample_rows: int  # rows sampled to fit and validate the features


EFFORT_CONFIGS = {
    1: EffortConfig(400, 0, 350, 120, 2, 2, 8_000),
    2: EffortConfig(800, 500, 600, 250, 2, 2, 16_000),
    3: EffortConfig(1_600, 1_100, 1_300, 400, 2, 2, 32_000),
    4: EffortConfig(2_500, 2_000, 2_000, 600, 2, 3, 64_000),
    5: EffortConfig(4_000, 3_000, 3_000, 1_000, 3, 4, 128_000),
}

# Target outliers. Distances are measured from the median target.
ROWS_PER_OUTLIER = 300  # more frequent extreme values belong to the distribution,
MIN_OUTLIER_ALLOWANCE = 3  # but this many may be outliers in a table of any size
OUTLIER_RATIO_RANGE = (4, 100)  # bounds the required distance / the largest distance of an inlier
MIN_UPDATE_OUTLIER_RATIO = 50  # the least such ratio in an update, if the fit had no outlier
OUTLIER_SIGNIFICANCE = 1e-3  # the probability that a value from a Pareto tail counts as one
MAX_TAIL_RATIO = 1e4  # the largest such ratio in an update, and the ratio for an unknown tail
MIN_TAIL_VALUES = 16  # with fewer non-zero distances, the tail is unknown
MAX_TAIL_VALUES = 40  # the largest distances, from which the tail is estimated

# Target transform
MIN_TRANSFORM_ROWS = 30  # with fewer rows, the target is not transformed
TRANSFORM_PILOT_ROWS = 1_500  # rows on which the transforms are compared
TRANSFORM_PILOT_NODES = 150  # kernel nodes of the model that compares them
MAX_TRANSFORM_PILOT_LINKS = 300  # with more inputs, that model has no direct links
TRANSFORM_PILOT_LINK_GAIN = 0.05  # scales its direct links; smaller regularises them more
TRANSFORM_PILOT_ALPHAS = (0.01, 0.1, 1.0, 10.0, 100.0)  # its regularisation strengths
MIN_SKEW_RATIO = 2.5  # long tail / short tail above which one-sided transforms are tried
SKEW_UNIT_FRACTION = 0.25  # the nearly linear range of those transforms / short tail
MIN_RANGE_RATIO = 12  # range / interquartile range above which a two-sided logarithm is tried
MAX_TRANSFORM_ERROR_RATIO = 0.98  # a transform must get below this fraction of the original error
MAX_TRANSFORM_BIAS = 3  # standard errors; a transform with a larger mean error is rejected
SMEARING_RESIDUALS = 24  # residual bins that correct the inverse transform's bias
TRANSFORM_WEIGHT_RANGE = (0.5, 1.0)  # of the inverse in a prediction, before the three limits below
MAX_OVERALL_BIAS = 0.015  # the relative bias that the inverse may add over all training rows
MAX_SEGMENT_BIAS = 0.05  # the same within a segment: the rows beyond a quantile of one input
MAX_SMEARING_SIZE = 0.05  # the relative size of the correction that the predictions may rely on
SEGMENT_QUANTILES = (0.02, 0.1, 0.5, 0.9, 0.98)
MIN_SEGMENT_ROWS = 30  # the mean of a smaller segment is too noisy to test
MIN_TRANSFORM_WEIGHT = 0.1  # a smaller weight becomes 0, which saves time in `predict`

# Validation split
MAX_SAMPLE_CELLS = 2**25  # rows x inputs (or targets) of the sample; bounds its memory
MAX_SMALL_DATA_ROWS = 2_000  # up to this, validation is by leave-one-out and features are float64
MIN_ROWS_PER_FOLD = 4  # with fewer rows per fold, only one fold is used
MAX_ROWS_PER_FOLD = 450  # with more rows per fold, one fold suffices
SMALL_DATA_PARTS = 4  # on small data, a single validation fold has 1 / this of the rows
LARGE_DATA_PARTS = 5  # the same for larger data
MAX_VALIDATION_ROWS = 4_000  # bounds the cost of validation
MIN_VALIDATION_CLASS_ROWS = 30  # up to half of a rare class's rows are validated to reach this
MIN_FREQUENT_WEIGHT = 4  # a row with this weight is used for both training and validation
MAX_SAMPLE_TARGETS = 32  # more targets are projected onto this many to fit the features
MAX_CLIPPED_WEIGHTS = 10  # the number of largest sample weights that may be clipped
ROWS_PER_CLIPPED_WEIGHT = 10  # on few rows, only one weight in this many may be clipped
MAX_WEIGHT_FRACTION = 0.25  # the clipping bound / the total weight of the unclipped rows

# Candidate features
FULL_WIDTH_ROWS = 12_000  # on fewer rows, the widths of `EffortConfig` shrink
WIDTH_EXPONENT = 1 / 3  # width is proportional to rows**this: 1/8 of the rows halves it
MIN_SCALED_WIDTH = 250  # nodes; widths do not shrink below this
MAX_LINEAR_INPUTS = 3_000  # the linear member's inputs on large data; bounds its Gram matrix
MAX_THRESHOLDS_PER_ROW = 1.5  # tree splits per training row; limits overfitting on few rows
THRESHOLD_LINK_GAIN = 0.2  # scales the threshold member's direct links; smaller regularises more
CHANCE_GAIN_RATIO = 3  # times the median split gain: subtracted from each gain for importances
ALL_LANDMARKS_FRACTION = 0.85  # of a kernel's maximum width; up to this, every row is a landmark
LANDMARK_PILOT_FRACTION = 0.75  # width of the model that guides landmark sampling / `pilot_nodes`

# Alpha search. A base alpha is about the best for rows of weight 1 with as much noise as signal.
BASE_ALPHAS = {
    "linear": 30.0,
    "aligned kernel": 0.8,
    "threshold products": 150.0,
    "warped kernel": 1.0,
}
INITIAL_NOISE_RATIO = 0.3  # noise / signal assumed for the first alpha
MIN_NOISE_FRACTION = 1e-3  # of the target's variance; bounds the second alpha from below
MAX_NOISE_FRACTION = 0.95  # bounds it from above
ALPHA_STEP_FACTOR = 4.0  # between successive alphas; the error is flat enough for this
MAX_ALPHA_STEPS = 8  # after the first two alphas; each costs one factorisation
ALPHA_TOLERANCE = 0.03  # relative error reduction below which the search stops
ALPHA_TOLERANCE_ROWS = 10  # the tolerance is at most this / validation rows
MIN_ALPHA_ROUNDING_RATIO = 30  # alpha stays above this multiple of the moments' rounding error
MAX_PARALLEL_KIND_ROWS = 25_000  # up to this, the kinds of member are tuned in parallel

# Ensemble weights
ENSEMBLE_PRIOR_STRENGTH = 300  # validation rows that count as much as the prior weights
ENSEMBLE_PRIOR_EXPONENT = 4  # a member's prior weight is proportional to 1 / squared_error**this
MIN_ROWS_FOR_RANKING = 30  # with fewer validation rows, errors are noise and the prior flattens
MIN_ENSEMBLE_WEIGHT = 0.03  # a kind of member with less weight is dropped
MIN_LINEAR_ONLY_ROWS = 150  # from this many validation rows, the linear member may be used alone,
MIN_LINEAR_ONLY_R2 = 0.5  # if it has this validation R^2 and no more error than the ensemble

# Exact-match table
MIN_DUPLICATED_ROWS = 10  # with fewer duplicated validation rows, no table is built
EXACT_MATCH_LOG10_ALPHAS = (-1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2)  # its regularisation strengths
MAX_EXACT_MATCH_ERROR_RATIO = 0.98  # the table must get below this fraction of the original error
MAX_KEYS_PER_CATEGORY = 4  # up to this many distinct inputs per category, it holds all rows,
MIN_ROWS_PER_KEY = 1.5  # if the inputs recur this often on average,
MAX_CATEGORY_MATCH_ERROR_RATIO = 0.997  # and it gets below this fraction of the original error

# Feature importances
RELIABLE_IMPORTANCE_R2 = 0.5  # from this validation R^2 on, no importance is discounted
IMPORTANCE_R2_MARGIN = 2  # standard errors subtracted from that R^2
IMPORTANCE_Z_SCORE = 2.8  # a main effect with this z-score is as likely real as not
MAX_PAIRED_INPUTS = 32  # the most important numeric inputs, whose products are tested
MIN_IMPORTANCE_FACTOR = 1e-3  # keeps the members' ranking of the columns without evidence
