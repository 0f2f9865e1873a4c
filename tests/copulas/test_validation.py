import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

from tests.copulas.factories import CLASSES
from ulmus.copulas import (
    ClaytonCopula,
    FrankCopula,
    GaussianCopula,
    GumbelCopula,
    StudentCopula,
    fit_copulas,
)
from ulmus.messages import InputError

X = np.eye(3)
# By error code: each invalid call, and the values of its error as text.
INVALID_CALLS = {
    "invalid_element": [
        (lambda: GaussianCopula().fit([[1, 2], [np.nan, 3]]), ["X", "1, 0", "nan"]),
        (lambda: FrankCopula().fit([[1, -np.inf]]), ["X", "0, 1", "-inf"]),
        (lambda: FrankCopula().fit([[None, 1]]), ["X", "0, 0", "nan"]),
        (lambda: StudentCopula().fit(X, [1, -1, 1]), ["sample_weight", "1", "-1.0"]),
        (lambda: StudentCopula().fit(X, [1, 1, np.inf]), ["sample_weight", "2", "inf"]),
        (
            lambda: ClaytonCopula(2).logpdf([[0.5, 1]]),
            ["U", "0, 1", "1.0", "a value strictly between 0 and 1"],
        ),
        (lambda: ClaytonCopula(2).logpdf([[0, 0.5]]), ["U", "0, 0", "0.0"]),
        (lambda: ClaytonCopula(2).logpdf([[np.nan, 0.5]]), ["U", "0, 0", "nan"]),
    ],
    "invalid_shape": [
        (lambda: GumbelCopula().fit([1, 2, 3]), ["X", "(3,)"]),
        (lambda: GumbelCopula().fit(X[:0]), ["X", "(0, 3)"]),
        (lambda: StudentCopula().fit(X, [1, 1]), ["sample_weight", "(2,)"]),
        (lambda: ClaytonCopula(2).logpdf([[0.5] * 3]), ["(1, 3)", "2"]),
    ],
    "not_numeric": [
        (lambda: GumbelCopula().fit([["a"]]), ["X", "its dtype is <U1"]),
        (lambda: GumbelCopula().fit(X * 1j), ["X", "its dtype is complex128"]),
        (lambda: GumbelCopula().fit([[1], [1, 2]]), ["X"]),
        (lambda: GumbelCopula().fit(sparse.csr_array(X)), ["X"]),
    ],
    "invalid_weight_range": [(lambda: StudentCopula().fit(X, [0, 0, 0]), ["0.0"])],
    "invalid_parameter": [
        (lambda: ClaytonCopula(-1), ["theta=-1", "a number of at least 0 and at most 1e+12"]),
        (lambda: GumbelCopula(0.5), ["theta=0.5", "a number of at least 1 and at most 1e+12"]),
        (lambda: FrankCopula(np.nan), ["theta=nan"]),
        (lambda: FrankCopula("2"), ["theta='2'"]),
        (lambda: FrankCopula(2, dim=0), ["dim=0"]),
        (lambda: GaussianCopula(shrinkage=1.5), ["shrinkage=1.5"]),
        (lambda: StudentCopula(X, df=0), ["df=0"]),
        (lambda: ClaytonCopula(2).sample(2.5), ["n=2.5"]),
        (lambda: ClaytonCopula(2).sample(2, "seed"), ["random_state='seed'"]),
        (
            lambda: fit_copulas(X, families=["joe"]),
            ["family='joe'", "one of 'gaussian', 't', 'clayton', 'frank', 'gumbel'"],
        ),
    ],
    "incomplete_parameters": [
        (lambda: StudentCopula(df=4), ["df"]),
        (lambda: StudentCopula(X), ["correlation"]),
    ],
}


@pytest.mark.parametrize(
    ("code", "call", "expected_values"),
    [(code, *case) for code, cases in INVALID_CALLS.items() for case in cases],
)
def test_invalid_input_raises_error_with_values(code, call, expected_values):
    with pytest.raises(InputError) as raised:
        call()
    assert raised.value.code == code
    assert set(expected_values) <= set(map(str, raised.value.values.values()))


@pytest.mark.parametrize(
    ("correlation", "reason"),
    [
        (X[:2], "has shape (2, 3)"),
        (2 * X, "correlation[0, 0] is 2"),
        ([[1, 0.5], [0.1, 1]], "is 0.5 and correlation[1, 0] is 0.1"),
        ([[1, 2], [2, 1]], "has the eigenvalue -1"),
        (np.ones((3, 3)), "has the eigenvalue"),
    ],
)
def test_invalid_correlation_raises_error_with_reason(correlation, reason):
    with pytest.raises(InputError) as raised:
        GaussianCopula(correlation)
    assert raised.value.code == "invalid_correlation"
    assert reason in raised.value.values["reason"]


@pytest.mark.parametrize(("method", "argument"), [("sample", 1), ("logpdf", [[0.5, 0.5]])])
@pytest.mark.parametrize("cls", CLASSES)
def test_unfitted_copula_raises_error(cls, method, argument):
    with pytest.raises(InputError) as raised:
        getattr(cls(), method)(argument)
    assert (raised.value.code, raised.value.values) == ("not_fitted", {"name": cls.__name__})


@pytest.mark.parametrize("package", ["ulmus.copulas", "ulmus.ridge"])
def test_import_loads_no_heavy_library(package):
    code = f"import sys, {package}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"scipy.stats", "sklearn", "pandas", "numba", "pyarrow", "rich"} & set(loaded)
