"""Finds a weighted sum of features that the target bends along, which products of single features cannot follow."""

from typing import NamedTuple

import numpy as np

from liftwise.stats.contrast import Floats
from liftwise.stats.linear_algebra import Matrix, hinge, ridge_regression

LEAST_CHI_SQUARE = 25.0
"""How much better than a straight line the bent curve must fit."""


class _LinearFit(NamedTuple):
    slopes: Floats
    standard_errors: Floats
    residual_variance: float


def find_direction(features: Matrix, arms: Matrix, values: Floats) -> Matrix:
    """Returns each feature's weight in the sum (one step of projection pursuit), or zeros if no such sum bends."""
    direction = np.zeros(features.shape[1], np.float32)
    fixed = np.column_stack([np.ones(len(values)), arms])
    linear = _fit(np.column_stack([fixed, features]), values)
    slopes, errors = linear.slopes[fixed.shape[1] :], linear.standard_errors[fixed.shape[1] :]
    members = np.flatnonzero(np.abs(slopes) > 2 * errors)
    if len(members) < 3:
        return direction
    inputs, weights = features[:, members].astype(float), slopes[members]
    straight_variance = _fit(np.column_stack([fixed, inputs]), values).residual_variance
    for _ in range(3):
        weights = weights / (inputs @ weights).std()
        total = inputs @ weights
        knots = np.append(total.min(), np.quantile(total, [0.05, 0.2, 0.4, 0.6, 0.8, 0.95]))
        curve = np.column_stack([hinge(total[:, None], knots), fixed])
        # Gauss–Newton: turning the sum towards a feature changes the fit by the curve's slope times that feature.
        steepness = (total[:, None] >= knots) @ _fit(curve, values).slopes[: len(knots)]
        turned = _fit(np.column_stack([steepness[:, None] * inputs, curve]), values)
        improvement = len(values) * (straight_variance - turned.residual_variance)
        if improvement <= (LEAST_CHI_SQUARE + len(members)) * turned.residual_variance:
            return direction
        weights = weights + turned.slopes[: len(members)]
    direction[members] = weights / (inputs @ weights).std()
    return direction


def _fit(inputs: Floats, values: Floats) -> _LinearFit:
    """Fits least squares with just enough of a penalty to allow collinear columns."""
    gram = inputs.T @ inputs
    slopes, inverse = ridge_regression(inputs, values, 1e-4 * np.diag(gram) + 1e-6)
    variance = float(np.sum((values - inputs @ slopes) ** 2)) / max(len(values) - inputs.shape[1], 1) + 1e-9
    return _LinearFit(slopes, np.sqrt(variance * np.sum(inverse @ gram * inverse, axis=1)) + 1e-9, variance)
