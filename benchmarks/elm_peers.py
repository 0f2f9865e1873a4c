"""Adapters for the other ELM packages and scikit-learn.

Each adapter takes `(X, y, n_hidden, alpha)` and returns a model with `predict(X)`. It computes in
the dtype of `X` if the package can. If the package allows it, the weights are scaled so that a
node's input has unit variance on standardised data, which keeps the nodes from saturating.
"""

from collections.abc import Sequence
from pathlib import Path

import hpelm
import numpy as np
import skelm
from pyrcn import extreme_learning_machine as pyrcn_elm
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.pipeline import Pipeline, make_pipeline
from threadpoolctl import ThreadpoolController

PYRCN_BATCH_ROWS = 2_048
# Larger than scikit-elm's default of 2,000, to save passes over its float64 accumulators.
SCIKIT_ELM_BATCH_ROWS = 4_096

# NumPy's and SciPy's wheels each bundle a BLAS. If they share one, this selection is empty.
_THREAD_POOLS = ThreadpoolController()
_NUMPY_THREAD_POOL = _THREAD_POOLS.select(
    filepath=[
        pool["filepath"]
        for pool in _THREAD_POOLS.info()
        if Path(pool["filepath"]).parent.name == "numpy.libs"
    ]
)


def fit_hpelm(X: np.ndarray, y: np.ndarray, n_hidden: int, alpha: float) -> hpelm.ELM:
    """Single precision is faster only for float32 input: float64 input promotes the nodes."""
    n_columns = X.shape[1]
    # hpelm's own weights are unseeded and three times as large.
    rng = np.random.default_rng(0)
    weights = rng.normal(scale=n_columns**-0.5, size=(n_columns, n_hidden))
    model = hpelm.ELM(n_columns, 1, precision=X.dtype.type, norm=alpha)
    model.add_neurons(n_hidden, "tanh", W=weights, B=rng.uniform(-1, 1, n_hidden))
    model.train(X, y, "r")
    return model


def fit_hpelm_single_pool(X: np.ndarray, y: np.ndarray, n_hidden: int, alpha: float) -> hpelm.ELM:
    """Limit NumPy's BLAS to one thread, since SciPy's BLAS computes the large product.

    hpelm alternates between the two, and the idle library's spinning threads slow the other.
    """
    with _NUMPY_THREAD_POOL.limit(limits=1):
        return fit_hpelm(X, y, n_hidden, alpha)


def fit_pyrcn(X: np.ndarray, y: np.ndarray, n_hidden: int, alpha: float) -> pyrcn_elm.ELMRegressor:
    """Float64 only. `partial_fit` is faster than `fit`, which stores the whole hidden matrix."""
    n_rows, n_columns = X.shape
    model = pyrcn_elm.ELMRegressor(
        hidden_layer_size=n_hidden,
        input_activation="tanh",
        input_scaling=np.sqrt(3 / n_columns),  # The weights are uniform on [-1, 1].
        alpha=alpha,
        random_state=0,
    )
    for start in range(0, n_rows, PYRCN_BATCH_ROWS):
        rows = slice(start, start + PYRCN_BATCH_ROWS)
        model.partial_fit(X[rows], y[rows], postpone_inverse=rows.stop < n_rows)
    return model


def fit_scikit_elm(X: np.ndarray, y: np.ndarray, n_hidden: int, alpha: float) -> skelm.ELMRegressor:
    model = skelm.ELMRegressor(
        n_neurons=n_hidden,
        ufunc="tanh",
        alpha=alpha,
        batch_size=SCIKIT_ELM_BATCH_ROWS,
        random_state=0,
    )
    return model.fit(X, y)


def fit_rbf_ridge(X: np.ndarray, y: np.ndarray, n_hidden: int, alpha: float) -> Pipeline:
    """Fit scikit-learn's closest equivalent of an ELM: random Fourier features, then ridge."""
    # The feature matrix is a temporary, so Ridge may centre it in place.
    readout = Ridge(alpha, solver="cholesky", copy_X=False)
    return make_pipeline(_make_rbf_sampler(X, n_hidden), readout).fit(X, y)


def fit_rbf_ridge_cv(
    X: np.ndarray, y: np.ndarray, n_hidden: int, alphas: Sequence[float]
) -> Pipeline:
    """Like `fit_rbf_ridge`, but select among `alphas` by leave-one-out."""
    return make_pipeline(_make_rbf_sampler(X, n_hidden), RidgeCV(alphas)).fit(X, y)


def _make_rbf_sampler(X: np.ndarray, n_hidden: int) -> RBFSampler:
    # The weights have variance 2 * gamma.
    return RBFSampler(gamma=0.5 / X.shape[1], n_components=n_hidden, random_state=0)
