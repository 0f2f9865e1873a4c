"""The forecaster's tuned constants. Many were chosen with benchmark scores in view.

Lengths are in time steps. A `_PRIOR_COUNT` k gives n observations the weight n / (n + k). Constants
that saved features depend on, or that numba caches in compiled code, are defined beside that code.
"""

import numpy as np

# Series and seasons
MIN_POOLED_POINTS = 6  # observations; a shorter series does not train the pooled models
MIN_VARYING_STD = 1e-5  # of a standardised history; less is rounding error
MAX_SAMPLED_SERIES = 64  # series that season detection and the random-walk test read
MAX_DETECTION_POINTS = 4096  # latest points of each series that season detection reads
MAX_DETECTED_SEASON = 400  # steps
MIN_SEASON_REPEATS = 3  # periods that a series must span for a season to be used
MIN_PEAK_CORRELATION = 0.2  # autocorrelation, above sampling noise, that indicates a season
MIN_PEAK_RISE = 0.3  # autocorrelation by which a peak must exceed the trough before it
MIN_RELATIVE_PEAK = 0.85  # fraction of the highest peak; the first such peak is the season
MIN_RANDOM_WALK_LENGTH = 200  # steps; a shorter panel is never classed as a random walk
VARIANCE_RATIO_BOUNDS = (0.6, 1.7)  # variance ratios within these indicate a random walk
PERSISTENCE_BOUNDS = (0.5, 6)  # of the divisor of a small panel's number of horizons

# Effects of the calendar and of known covariates
EFFECT_ALPHAS = np.array([np.inf, 2.0, 0.3, 0.03, 1e-5])  # relative to a term's sum of squares
HUBER_PILOT_ALPHA = 0.03  # same unit; for the fit whose residuals set the Huber weights
EFFECT_FOLDS = 4  # contiguous cross-validation folds
MAX_EFFECT_POINTS = 2**16  # rows of one effects regression
MIN_SERIES_EFFECT_POINTS = 100  # observations that a series needs for its own coefficients
MAX_EFFECT_TUNING_SERIES = 12  # series on which the per-series alphas are selected
EFFECT_GAIN_BOUNDS = (0.001, 0.03)  # of the relative error reduction that changes a term's alpha
SCREENED_TERM_BOUNDS = (12, 32)  # nonlinear covariate terms that are cross-validated
MIN_SCREENING_SCORE = 0.5  # fraction of that error reduction that admits a term beyond the minimum
SCREENING_ALPHA = 1e-3  # relative to a term's sum of squares
MAX_SCREENING_POINTS = 2**14  # rows on which the nonlinear terms are ranked
MIN_STEPS_PER_YEAR = 200  # coarser data gets no yearly terms
MIN_YEARS = 1.5  # median series length that yearly terms need

# Multiplicative effects of covariates
MAX_MULTIPLIER_POINTS = 2**17  # rows of the pooled regression
MAX_MULTIPLIER_CELLS = 2**19  # those rows times the covariates
MIN_MULTIPLIER_STRATA = 4  # in each of the two folds
MULTIPLIER_LOSS_LIMIT = 5.0  # times its series' mean; a stratum's loss is logarithmic beyond it
MIN_MULTIPLIER_Z = 1.0  # of the held-out gain over additive effects, and over no effect
MIN_COUNT_MULTIPLIER_Z = -1.5  # over additive effects, for small counts, which are seldom additive
MAX_SMALL_COUNT = 1000  # of the median series mean

# Named holidays and events
MAX_EVENT_POINTS = 2**18  # rows from which the shared effects and the priors are estimated
ADDITIVE_EVENT_MARGIN = 6.0  # twice the log-likelihood by which additive effects must fit better
MAX_DAILY_INFLATION = 1.4  # of a variance by serial correlation, for daily and coarser data
MIN_EVENT_SPREAD = 0.1  # standard deviation of an effect, relative to its size

# Validation
VALIDATION_DIVISOR = 5  # one observation in this many is held out
MIN_VALIDATION_STEPS = 24  # per series, where its length allows
TARGET_VALIDATION_ORIGINS = 20_000  # over all series; a larger panel holds out fewer steps of each
MIN_VALIDATION_ORIGINS = 8  # per series; reached with windows that extend past its end
MAX_VALIDATION_WINDOWS = 6000  # more are sampled
MAX_EARLIER_WINDOWS = 200  # before the validation period, for evaluating local models
EARLIER_PERIODS = 5  # validation lengths that those windows span
SMALL_SAMPLE_HORIZONS = 20  # non-overlapping horizons; a smaller validation set is a small sample

# Candidates
MAX_LOOKBACK = 720  # steps, for an automatic lookback
MAX_SHORT_LOOKBACK = 192  # steps, where the short lookback spans two horizons
MEDIUM_LOOKBACK = 336  # steps; the most for covering a season, and the least for a long horizon
LONG_HORIZON = 96  # steps; from here the medium lookback is at least MEDIUM_LOOKBACK
SINGLE_SEASON_LOOKBACKS = (*range(4, 13), 52)  # seasons whose short lookback is one period, not two
MAX_SHORT_SEASON = 24  # steps; a longer cycle is subtracted less often unless it has many repeats
MAX_SHORT_HORIZON = 48  # steps; a longer horizon gets no baseline model and no ARIMA
MAX_TREND_SEASON = 60  # steps; beyond it, one-step errors say too little to smooth a trend
MANY_CYCLES = 30  # periods in a typical series from which the cycle is well estimated
MIN_LONG_CYCLES = 4  # periods of the longer season that its phase features need
MAX_ARIMA_SEASON = 12  # steps
MAX_ARIMA_HORIZONS = 200  # non-overlapping horizons in the panel; with more, ARIMA adds nothing
NODE_BOUNDS = (16, 384)  # hidden nodes of a window model
MIN_LONG_LOOKBACK_POINTS = 50_000  # in the panel, for longer lookbacks beside the phase model
MAX_SUPPORTING_NODES = 192  # of a window model beside the phase model
WINDOWS_PER_NODE = 4  # training windows; sets the number of nodes within those bounds
RECENT_CYCLE_MEMORY = 14  # periods averaged in the cycle of the recency-weighted candidate
LONG_CYCLE_MEMORY = 6  # periods averaged in the cycle of the longer season
AVERAGED_SEASONS = 4  # periods in the seasonal mean candidate
MIN_AVERAGED_STEPS = 12  # steps in the moving average candidate
LOCAL_HISTORY_SEASONS = 10  # latest periods that smoothing and ARIMA read
MIN_LOCAL_HISTORY = 120  # steps that they read, if that is more
REVERTING_AR_COEFS = (0.6, 0.9)  # grid of the mean-reverting ARIMA
MIN_NETWORK_LOOKBACK = 16  # steps, where the series allow it
NETWORK_LOOKBACK_HORIZONS = 4  # horizons in a network's automatic lookback

# Ensemble. Prior weights are relative; a window model's tends to 1 as the data grows.
WINDOW_PRIOR_COUNT = 30  # non-overlapping training horizons
PHASE_PRIOR_WEIGHT = 4.0
PHASE_MEAN_PRIOR_WEIGHT = 2.0  # under squared loss, which the window models minimise directly
SMOOTHING_PRIOR_WEIGHT = 0.3
ARIMA_PRIOR_WEIGHT = 0.7
NAIVE_PRIOR_WEIGHT = 0.04
RANDOM_WALK_PRIOR_WEIGHT = 1e-3  # for a random walk, of every member but the naive forecast
ENSEMBLE_PRIOR_STRENGTH = 40  # divided by the validation horizons; shrinks weights to the prior
BASE_PRIOR_STRENGTH = 0.4  # added to that, as the series of a panel share their shocks
REWEIGHTING_PRIOR_COUNT = 3  # validation horizons; fewer reweight the prior less
REWEIGHTING_EXPONENT = 4  # on a member's relative error; doubled under absolute loss
MIN_PHASE_WEIGHT = 0.01
MIN_ENSEMBLE_WEIGHT = 0.03  # a member with less is dropped
MAX_SCORED_STEPS = 48  # evenly spaced horizon steps that the weights are fitted on

# The phase model. Its alphas are relative to the total weight of its rows.
PHASE_TUNING_ROWS = 12_000  # training rows while alpha is selected
PHASE_FINAL_ROWS = 16_000  # training rows of the final fit
PHASE_VALIDATION_CELLS = 24_000  # validation windows times horizon steps
MIN_PHASE_VALIDATION_WINDOWS = 96  # if that gives fewer
PHASE_SCALING_ORIGINS = 256  # the sample that standardises the features
MAX_PHASE_NODES = 128
ROWS_PER_PHASE_NODE = 8  # in that sample
PHASE_NODE_INPUTS = (3.0, 2.0, 1.0, 1.0)  # mean number from the step, calendar, covariates, origin
COVARIATE_GAIN = 4.0  # standard deviation of a covariate's feature; that of the others is 1
PHASE_ALPHA = 1.0  # the most likely alpha on plenty of data
PHASE_ALPHA_HORIZONS = 200  # divided by the non-overlapping training horizons, and added to that
PHASE_ALPHA_FACTORS = 10 ** np.array([-2, -1.3, -0.65, 0, 0.8, 1.8])  # grid around that sum
PHASE_ALPHA_PRIOR_STRENGTH = 0.03  # relative error per squared decade, over sqrt(horizons)
BASE_PHASE_ALPHA_PRIOR_STRENGTH = 0.002  # added to that, as the series share their shocks
MIN_PHASE_SELECTION_HORIZONS = 3  # in validation; with fewer, alpha is the most likely one
PHASE_INTERCEPT_PENALTY = 0.05  # relative to alpha

# A pretrained member is slow, so it is weighted against all the others on a few windows.
PRETRAINED_VALIDATION_WINDOWS = 32
PRETRAINED_PRIOR_WEIGHT = 0.4

# Window models. Adjacent windows are nearly redundant, so a bounded sample suffices.
MAX_TUNING_WINDOWS = 12_000  # training windows of a candidate
MAX_FINAL_WINDOWS = 2**16  # training windows of the final fit
FULL_SAMPLE_WEIGHT = 0.3  # ensemble weight from which a member gets all of those
MAX_MULTIPLICATIONS = 4e10  # in one member's final moments; limits its windows further
MAX_REFINED_WINDOWS_PER_HORIZON = 48  # beside the phase model; absolute loss takes several passes
MIN_FLOAT32_WINDOWS = 4096  # fewer are encoded in float64
MAX_MISSING_TARGETS = 0.6  # fraction of the horizon; a window with more is not trained on
WINDOW_ALPHAS = 10 ** np.arange(-9, 1.1, 0.5)  # relative to the mean eigenvalue
SMALL_SAMPLE_ALPHAS = 10 ** np.arange(1.5, 3.1, 0.5)  # added ones, which shrink a model to nothing
DEFAULT_WINDOW_ALPHA = 0.1  # same unit; used without validation windows
MAX_ALPHA_WINDOWS = 2048  # validation windows that score each alpha
MAX_ALPHA_STEPS = 6  # horizon steps that score each alpha
MIN_ALPHA_TOLERANCE = 1e-3  # relative error within which the larger alpha is preferred
SINGLE_HORIZON_TOLERANCE = 0.4  # that tolerance for one validation horizon; divided by count^2
NODE_GAIN = 1.5  # factor on the nodes' standardised pre-activations
MIN_DECAY_LENGTH = 0.02  # fraction of the lookback over which a node's weights decay
COPULA_LAGS = 48  # latest lags whose node weights are drawn by CAWI
CONTEXT_WEIGHT = 0.7  # scale of a node's context inputs, relative to its lags
SCALED_CONTEXT_WEIGHT = 0.3  # the same, where windows are scaled

# KUP-BI
FUSION_TOP_KS = (1, 3, 9)  # grid of `top_k` for continuation="auto"
FUSION_MAIN_WEIGHTS = (0.75, 0.5)  # grid of `main_weight`
FUSION_TEMPERATURE = 0.05  # `temperature` for continuation="auto"
NETWORK_TOP_K = 3  # `top_k` for a network, which is too slow to train on a grid
MIN_FUSION_GAIN = 0.005  # relative reduction of the validation error that keeps the continuation
GATE_PRIOR_COUNT = 50  # windows; shrinks a series' gate to the pooled one
MIN_OWN_CHAINS = 32  # a series with fewer also retrieves from donor series
MAX_DONOR_SERIES = 8  # series that it retrieves from

# Intervals
MAX_INTERVAL_KNOTS = 24  # horizon steps with quantiles of their own
MIN_ERRORS_PER_KNOT = 2000  # a step with fewer pools the errors of adjacent steps
MIN_ASYMMETRIC_POINTS = 400  # observations; with fewer, skew is noise and intervals are symmetric
MIN_INDEPENDENT_ERRORS = 100  # with fewer, errors of earlier windows are added
# Validation errors also selected the alphas and weights, so n independent ones understate later
# errors by about this fraction over n, as measured on short series that were fitted alone.
INTERVAL_INFLATION = 0.7
STEP_ERROR_GROWTH = 0.3  # prior exponent of the error's growth with the step; 1 for running totals
GROWTH_PRIOR_STRENGTH = 10.0  # errors that this prior is worth
STEP_ERROR_PRIOR_COUNT = 200  # errors; shrinks a step's mean error to the power law
THETA_RATIO_PRIOR_COUNT = 12  # validation horizons; shrinks the ensemble-to-Theta error ratio to 1
MAX_TAIL_EXTRAPOLATION = 10  # factor by which a tail probability may be below 1 / (errors + 1)
MAX_TAIL_DEGREES_OF_FREEDOM = 5  # of the t distribution that extrapolates; errors have heavy tails
PRIOR_ERROR_COUNT = 8  # errors of a naive forecast that are added after a recent launch
RECENT_ERROR_PRIOR_COUNT = 16  # recent changes; shrinks their mean to the series' naive MAE
MAX_RECENT_ERROR_WEIGHT = 0.75  # of those changes in a window's error scale

SPREAD_FACTORS = (
    1.0,
    0.9,
    0.8,
    0.65,
    0.5,
    0.35,
    0.25,
    0.15,
    0.07,
)  # grid, where there are covariates
EFFECT_SPREADS = (0.0, *np.geomspace(0.03, 0.6, 15))  # grid: noise per unit of effect
SPREAD_FACTOR_PRIOR_COUNT = 5  # observations; weight of a penalty on the factor's logarithm
SCORE_PRIOR_COUNT = 60  # independent errors; shrinks the scores' distribution to the default
DEFAULT_SCORE_COUNT = 1000  # errors that the default distribution counts as, for its resolution

# Updates. A model selected on fewer steps, or seasons, is selected again when the data doubles.
MIN_SELECTION_STEPS = 100
MIN_SELECTION_SEASONS = 3
