"""A weighted sum of features that the target bends along, which products of single features cannot follow."""

import numpy as np

from liftwise.stats.causal.encoding import Matrix
from liftwise.stats.contrast import Floats

EVIDENCE = 25.0
"""The chi-square that the bend must show."""


def find_direction(features: Matrix, arms: Matrix, values: Floats) -> Matrix:
    """The sum's weights (one step of projection pursuit), or zeros if no sum of several features bends."""
    nothing = np.zeros(features.shape[1], np.float32)
    fixed = np.column_stack([np.ones(len(values)), arms])
    slopes, errors, _ = _fit(np.column_stack([fixed, features]), values)
    slopes, errors = slopes[fixed.shape[1] :], errors[fixed.shape[1] :]
    members = np.flatnonzero(np.abs(slopes) > 2 * errors)
    if len(members) < 3:
        return nothing
    x, weights = features[:, members].astype(float), slopes[members]
    straight = _fit(np.column_stack([fixed, x]), values)[2]
    for _ in range(3):
        weights = weights / (x @ weights).std()
        total = x @ weights
        knots = np.append(total.min(), np.quantile(total, [0.05, 0.2, 0.4, 0.6, 0.8, 0.95]))
        curve = np.column_stack([np.maximum(total[:, None] - knots, 0), fixed])
        bends, _, left = _fit(curve, values)
        # Gauss–Newton: turning the sum towards a feature changes the fit by the curve's slope times it.
        steepness = (total[:, None] >= knots) @ bends[: len(knots)]
        turn, _, left = _fit(np.column_stack([steepness[:, None] * x, curve]), values)
        if len(values) * (straight - left) <= (EVIDENCE + len(members)) * left:
            return nothing
        weights = weights + turn[: len(members)]
    nothing[members] = weights / (x @ weights).std()
    return nothing


def _fit(x: Floats, y: Floats) -> tuple[Floats, Floats, float]:
    """Barely penalised least squares: slopes, their errors and the residual variance."""
    gram = x.T @ x
    inverse = np.linalg.inv(gram + np.diag(1e-4 * np.diag(gram) + 1e-6))
    slopes = inverse @ (x.T @ y)
    left = float(np.sum((y - x @ slopes) ** 2)) / max(len(y) - x.shape[1], 1) + 1e-9
    return slopes, np.sqrt(left * np.sum(inverse @ gram * inverse, axis=1)) + 1e-9, left
