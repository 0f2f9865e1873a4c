"""Slow reference implementations of the copula routines, independent of the package."""

from decimal import Decimal, localcontext
from itertools import combinations
from math import comb

import numpy as np
from scipy import integrate, special


def make_equicorrelation(d, rho):
    return np.full((d, d), rho) + (1 - rho) * np.eye(d)


def compute_pseudo_observations(X):
    """Return ranks / (n + 1), with ties averaged."""
    ranks = [(row > X).sum(axis=0) + ((row == X).sum(axis=0) + 1) / 2 for row in X]
    return np.array(ranks) / (len(X) + 1)


def compute_score_correlation(X):
    return np.corrcoef(special.ndtri(compute_pseudo_observations(X)).T)


def compute_tau_b(X):
    tau = np.eye(X.shape[1])
    for j, k in combinations(range(X.shape[1]), 2):
        a, b = (np.sign(X[:, c, None] - X[:, c]) for c in (j, k))
        if a.any() and b.any():
            tau[j, k] = tau[k, j] = (a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum())
    return tau


def compute_frank_tau(theta):
    debye = integrate.quad(lambda x: x / np.expm1(x), 0, theta, epsabs=0, epsrel=1e-13)[0] / theta
    return 1 - 4 * (1 - debye) / theta


def compute_student_logpdf(U, R, df):
    """Divide the joint density by the marginals. Quantiles come from bisection in log |t|."""
    low, high = np.full(U.shape, -40.0), np.full(U.shape, 345.0)
    for _ in range(70):
        middle = (low + high) / 2
        is_too_large = special.stdtr(df, -np.exp(middle)) < np.minimum(U, 1 - U)
        low, high = np.where(is_too_large, low, middle), np.where(is_too_large, middle, high)
    T = np.sign(U - 0.5) * np.exp(low)

    def compute_log_density(squares, d):
        constant = special.gammaln((df + d) / 2) - special.gammaln(df / 2)
        return constant - d / 2 * np.log(df * np.pi) - (df + d) / 2 * np.log1p(squares / df)

    joint = (
        compute_log_density((T @ np.linalg.inv(R) * T).sum(axis=1), len(R))
        - np.linalg.slogdet(R)[1] / 2
    )
    return joint - compute_log_density(T**2, 1).sum(axis=1)


# Each family's psi(t, theta) and its inverse, in their textbook form.
GENERATORS = {
    "clayton": (lambda t, a: (1 + t) ** (-1 / a), lambda u, a: u**-a - 1),
    "gumbel": (lambda t, a: (-(t ** (1 / a))).exp(), lambda u, a: (-u.ln()) ** a),
    "frank": (
        lambda t, a: -(1 - (1 - (-a).exp()) * (-t).exp()).ln() / a,
        lambda u, a: -((1 - (-a * u).exp()) / (1 - (-a).exp())).ln(),
    ),
}


def compute_archimedean_logpdf(family, theta, point, digits):
    """Compute the density from finite differences of the generator, in high precision."""
    psi, inverse = GENERATORS[family]
    with localcontext(prec=digits, Emin=-(10**15), Emax=10**15):
        theta, step, d = Decimal(theta), Decimal("1e-12"), len(point)
        u = [Decimal(float(value)) for value in point]
        terms = [inverse(x, theta) for x in u]
        t = sum(terms)
        differences = [(-1) ** k * comb(d, k) * psi(t + k * t * step, theta) for k in range(d + 1)]
        density = sum(differences) / (t * step) ** d
        for x, term in zip(u, terms, strict=True):
            h = min(x, 1 - x) * step**2
            density *= (term - inverse(x + h, theta)) / h
        return float(density.ln())


def compute_mixture_logpdf(family, point):
    """Compute the density at theta = 2 in any dimension, from |psi^(d)(t)| = E[V^d exp(-t V)]."""
    log_v, width = np.linspace(-20, 20, 40_001, retstep=True)
    if family == "clayton":  # V is gamma(1/2)
        t, slopes = np.sum(point**-2 - 1), 2 * point**-3
        log_mass = log_v / 2 - np.exp(log_v) + np.log(width / np.sqrt(np.pi))
    elif family == "gumbel":  # V has the Levy distribution
        t, slopes = np.sum(np.log(point) ** 2), -2 * np.log(point) / point
        log_mass = -log_v / 2 - np.exp(-log_v) / 4 + np.log(width / np.sqrt(4 * np.pi))
    else:  # V is logarithmic
        p, v = 1 - np.exp(-2), np.arange(1, 40_000)
        t, slopes = -np.log(-np.expm1(-2 * point) / p).sum(), 2 / np.expm1(2 * point)
        log_v, log_mass = np.log(v), v * np.log(p) - np.log(2 * v)
    log_terms = log_mass + len(point) * log_v - t * np.exp(log_v)
    return special.logsumexp(log_terms) + np.log(slopes).sum()
