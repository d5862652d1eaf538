"""Matrix steps that several estimators share: collinear columns, ridge regression, hinges and cluster totals."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftwise.stats.contrast import Floats, Ints

Matrix = NDArray[np.floating[Any]]
"""Floats in single or double precision."""
Mask = NDArray[np.bool_]


def independent_columns(
    grams: Floats, most: Floats | int, tolerance: float, rounding: Floats | None = None
) -> tuple[Mask, Floats]:
    """Picks, from left to right, up to `most` columns that are neither constant nor collinear with earlier picks.

    `grams` is a stack of X'X matrices, each handled separately. A column is kept if the earlier picks leave more than
    `tolerance` of its sum of squares unexplained, and more than its `rounding` error. Returns which columns were kept,
    and matrices B such that X @ B.T has an orthonormal column for each one kept and zeros for the rest.
    """
    kept, basis = np.zeros(grams.shape[:2], bool), np.zeros_like(grams)
    if rounding is None:
        rounding = np.zeros(kept.shape)
    for column in range(grams.shape[-1]):
        # Gram–Schmidt: the column less its projection on the orthonormal columns so far, scaled to a norm of 1.
        projection, squares = np.matvec(basis, grams[..., column]), grams[:, column, column]
        unexplained = squares - np.vecdot(projection, projection)
        keep = (unexplained > np.maximum(tolerance * squares, rounding[:, column])) & (kept.sum(axis=1) < most)
        residual_coefficients = -np.vecmat(projection, basis)
        residual_coefficients[:, column] += 1
        kept[:, column] = keep
        basis[keep, column] = residual_coefficients[keep] / np.sqrt(unexplained[keep, None])
    return kept, basis


def principal_basis(gram: Floats, *, smallest: float = 0.0, smallest_share: float = 0.0) -> Floats:
    """Returns W such that X @ W has orthonormal columns, given X'X. Directions in which X hardly varies are dropped.

    A direction stays if its eigenvalue exceeds both `smallest` and `smallest_share` of the largest eigenvalue.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    kept = eigenvalues > max(smallest, smallest_share * eigenvalues.max(initial=0))
    return np.asarray(eigenvectors[:, kept] / np.sqrt(eigenvalues[kept]))


def whitener(columns: Matrix) -> Floats:
    """Returns W such that `columns @ W` is orthonormal with the same span, whatever the columns' scales and rank."""
    gram = (columns.T @ columns).astype(float)
    norms = np.sqrt(np.diag(gram))
    norms = np.where(norms > 1e-10, norms, np.inf)
    return np.asarray(principal_basis(gram / np.outer(norms, norms), smallest_share=1e-12) / norms[:, None])


def ridge_regression(inputs: Floats, values: Floats, penalties: Floats | float) -> tuple[Floats, Floats]:
    """Returns the slopes of a ridge regression with no intercept, and the inverse of X'X plus the penalties."""
    inverse = np.linalg.inv(inputs.T @ inputs + penalties * np.eye(inputs.shape[1]))
    return inverse @ (inputs.T @ values), np.asarray(inverse, float)


def hinge(values: Matrix, knots: Matrix | float) -> Matrix:
    """Returns how far each value lies above its knot, or 0 below it: the building block of a bent line."""
    return np.asarray(np.maximum(values - knots, 0))


def cluster_totals(values: Floats, clusters: Ints) -> Floats:
    """Adds up the rows of each cluster, giving clusters × columns. Clusters are numbered from 0."""
    if np.array_equal(clusters, np.arange(len(clusters))):
        return values
    return np.column_stack([np.bincount(clusters, column) for column in values.T])
