"""The centred products H'H and H'Y: explicit (`Gram`), or factored for few rows (`GramFactor`)."""

from dataclasses import dataclass

import numpy as np

from ulmus.blocks import Array
from ulmus.blocks.devices import get_namespace
from ulmus.messages import InputError

type Scatter = Gram | GramFactor

EPS = float(np.finfo(np.float64).eps)


@dataclass(frozen=True, eq=False)
class Gram:
    """The primal form."""

    xx: Array  # H'H, (p, p)
    xy: Array  # H'Y, (p, k)

    def to_gram(self) -> Gram:
        return self

    def compute_eigenvalue_bound(self) -> float:
        """Return the Frobenius norm of H'H, a cheap upper bound on its eigenvalues."""
        return float(get_namespace(self.xx).linalg.norm(self.xx))

    def compute_negative_gradient(self, coef: Array) -> Array:
        """Return H'(Y - H coef), the negative gradient of half the squared error."""
        return np.asarray(self.xy - self.xx @ coef)

    def get_diagonal(self) -> Array:
        return np.diag(self.xx)

    def transform_targets(self, matrix: Array) -> Gram:
        return Gram(self.xx, self.xy @ matrix)

    def scale_weights(self, factor: float) -> Gram:
        return Gram(self.xx * factor, self.xy * factor)

    def scale_features(self, factors: Array) -> Gram:
        return Gram(self.xx * np.outer(factors, factors), self.xy * factors[:, None])

    def subtract_scatter(self, part: Scatter, rounding_error: float, max_yy: Array) -> Gram:
        """Subtract `part`. Raise InputError if no set of rows has the resulting scatter.

        H'H must stay positive semi-definite, and a fit must explain at most `max_yy` (k,), the
        remaining sum of squares of each target.
        """
        removed = part.to_gram()
        remainder = Gram(self.xx - removed.xx, self.xy - removed.xy)
        identity = np.eye(len(remainder.xx))
        try:
            np.linalg.cholesky(remainder.xx + (1e4 * rounding_error + EPS) * identity)
        except np.linalg.LinAlgError:
            raise _make_unknown_rows_error() from None
        # alpha lies between `rounding_error` and the largest eigenvalue, so rounding is not fitted.
        alpha = (
            np.sqrt(rounding_error * self.compute_eigenvalue_bound()) + 2e4 * rounding_error + EPS
        )
        coef = np.linalg.solve(remainder.xx + alpha * identity, remainder.xy)
        if (np.einsum("pk,pk->k", remainder.xy, coef) > max_yy).any():
            raise InputError(
                "unknown_targets",
                "Some of these rows were not fitted with these targets. Pass the original targets.",
            )
        return remainder


@dataclass(frozen=True, eq=False)
class GramFactor:
    """The dual form: r < p rows with x'x = H'H and x'y = H'Y."""

    x: Array  # (r, p)
    y: Array  # (r, k)

    def to_gram(self) -> Gram:
        return Gram(self.x.T @ self.x, self.x.T @ self.y)

    def compute_eigenvalue_bound(self) -> float:
        """Return the trace of H'H, a cheap upper bound on its eigenvalues."""
        return float(np.vdot(self.x, self.x))

    def compute_negative_gradient(self, coef: Array) -> Array:
        """Return H'(Y - H coef), the negative gradient of half the squared error."""
        return np.asarray(self.x.T @ (self.y - self.x @ coef))

    def get_diagonal(self) -> Array:
        return np.asarray(np.einsum("ij,ij->j", self.x, self.x))

    def transform_targets(self, matrix: Array) -> GramFactor:
        return GramFactor(self.x, self.y @ matrix)

    def scale_weights(self, factor: float) -> GramFactor:
        return GramFactor(self.x * factor**0.5, self.y * factor**0.5)

    def scale_features(self, factors: Array) -> GramFactor:
        return GramFactor(self.x * factors, self.y)

    def subtract_scatter(self, part: Scatter, rounding_error: float, max_yy: Array) -> Scatter:
        """Like `Gram.subtract_scatter`, but in O(r^2 p) if `part` is factored too.

        All training rows lie in the row space of x, so the subtraction is done in a basis of that
        space. Directions in which only rounding error remains are dropped.
        """
        if isinstance(part, Gram):
            return self.to_gram().subtract_scatter(part, rounding_error, max_yy)
        basis, triangular = np.linalg.qr(self.x.T)  # x = triangular' basis'
        removed = GramFactor(part.x @ basis, part.y)
        orthogonal = part.x - removed.x @ basis.T
        if np.vdot(orthogonal, orthogonal) > 1e4 * rounding_error:
            raise _make_unknown_rows_error()
        gram = GramFactor(triangular.T, self.y).to_gram()
        remainder = gram.subtract_scatter(removed, rounding_error, max_yy)
        eigenvalues, vectors = np.linalg.eigh(remainder.xx)
        is_nonzero = eigenvalues > 8 * rounding_error
        norms = np.sqrt(eigenvalues[is_nonzero])[:, None]
        vectors = vectors[:, is_nonzero]
        return GramFactor(norms * (vectors.T @ basis.T), vectors.T @ remainder.xy / norms)


def reflect_rows(rows: Array, weight: Array) -> Array:
    """Apply the Householder reflection that maps sqrt(weight) onto the first axis.

    The columns of H and Y are orthogonal to sqrt(weight), so their first row becomes 0. Dropping
    that row eliminates the intercept exactly. The reflection is its own inverse.
    """
    normal = compute_householder_vector(weight)
    update = np.outer(normal / -normal[0], normal @ rows)
    return np.asarray(np.add(update, rows, out=update))


def restore_rows(rows: Array, weight: Array) -> Array:
    """Invert `reflect_rows(original, weight)[1:]`, mapping n - 1 rows to n rows."""
    return reflect_rows(np.vstack([np.zeros(rows.shape[1]), rows]), weight)


def compute_restored_squared_norms(rows: Array, weight: Array) -> Array:
    """Return the squared row norms of `restore_rows(rows, weight)`, without forming it."""
    normal = compute_householder_vector(weight)
    projection = normal[1:] @ rows
    scale = normal / normal[0]
    row_terms = np.einsum("ij,ij->i", rows, rows) - 2 * scale[1:] * (rows @ projection)
    return np.asarray(np.append(0, row_terms) + scale**2 * (projection @ projection))


def compute_householder_vector(weight: Array) -> Array:
    normal = np.sqrt(weight / weight.sum())
    normal[0] += 1
    return np.asarray(normal)


def _make_unknown_rows_error() -> InputError:
    return InputError(
        "unknown_rows",
        "Some of these rows were not fitted, or were fitted with a lower weight. Pass only "
        "training rows, with at most their original weights.",
    )
