"""Ridge regression on the formula's terms, with a penalty for each group of terms that is learnt from the data."""

from typing import NamedTuple

import numpy as np

from liftwise.stats.contrast import Floats, Ints
from liftwise.stats.learners.selection import standardise
from liftwise.stats.learners.target import Target
from liftwise.stats.linear_algebra import Matrix

UNDERSMOOTH = 3.0
"""Shrinkage that predicts best leaves bias in an effect, so the penalties found are divided by this."""

SELECTED_GROUP = 0
SELECTED_PENALTY, STARTING_PENALTY = 0.5, 100.0
LEAST_PENALTY, MOST_PENALTY = 1, 1e8
"""A penalty is a slope's prior precision. The selected terms keep theirs, and other groups learn one in this range."""
LEAST_RIDGE = 2e-6
MACKAY_UPDATES = 3
BINARY_NEWTON_STEPS, NUMERIC_NEWTON_STEPS = 6, 2
"""Least squares needs one step. The second only learns the penalties again, with the noise that the first left."""
CONVERGED_CHANGE = 0.01
"""A binary fit stops when the mean squared change in its log-odds is below this."""
BALANCED_INDICATOR_VARIANCE, MOST_RARITY = 0.25, 1e4

NEGLIGIBLE = 0.01
"""A slope that was shrunk to fewer standard errors than this is not worth evaluating."""


class _RidgeSolution(NamedTuple):
    slopes: Floats
    inverse_diagonal: Floats
    """The diagonal of the inverse of the penalised matrix."""


def fit_shrunk(values: Matrix, groups: Ints, target: Target) -> tuple[Floats, float]:
    """Fits a ridge regression on terms × rows, and returns the slopes and the intercept. `values` is centred in place.

    `groups` gives each term's group. The selected terms' group is hardly penalised. Each other group gets the penalty
    that maximises the marginal likelihood, by MacKay's update: its degrees of freedom over its sum of squared slopes.
    """
    linear_predictor, is_selected = target.constant_prediction(), groups == SELECTED_GROUP
    penalties = np.where(is_selected, SELECTED_PENALTY, STARTING_PENALTY)
    removed_means = np.zeros(len(values))
    for newton_step in range(BINARY_NEWTON_STEPS if target.binary else NUMERIC_NEWTON_STEPS):
        gradient, weights, noise_variance = target.derivatives(linear_predictor)
        total_weight = weights.sum()
        if target.binary or newton_step == 0:  # Only a binary target's weights change between steps.
            means, spreads, correlations = standardise(values, weights)
            removed_means += means
        working_response = weights * linear_predictor + gradient
        covariances = values @ (working_response / total_weight).astype(np.float32) / spreads
        # A rare level is no likelier than a common one to have a large effect. Standardising would treat it as if it
        # were, so its penalty is raised to match.
        rarity = np.where(is_selected, 1, np.clip(BALANCED_INDICATOR_VARIANCE / spreads**2, 1, MOST_RARITY))
        for _ in range(MACKAY_UPDATES):
            ridge = np.maximum(penalties * rarity * noise_variance / total_weight, LEAST_RIDGE)
            slopes, inverse_diagonal = _solve_ridge(correlations, ridge, covariances)
            group_df = np.bincount(groups, 1 - ridge * inverse_diagonal)
            group_squares = np.bincount(groups, rarity * slopes**2)
            group_penalties = np.clip(group_df / (group_squares + 1e-12), LEAST_PENALTY, MOST_PENALTY)
            penalties = np.where(is_selected, SELECTED_PENALTY, group_penalties[groups])
        if newton_step > 0 and not target.binary:
            slopes = _solve_ridge(correlations, np.maximum(ridge / UNDERSMOOTH, LEAST_RIDGE), covariances).slopes
        mean_response = working_response.sum() / total_weight
        proposal = (slopes / spreads).astype(np.float32) @ values + mean_response
        if target.binary and np.average((proposal - linear_predictor) ** 2, weights=weights) < CONVERGED_CHANGE:
            break
        linear_predictor = target.damped_step(linear_predictor, proposal)
    matters = is_selected | (np.abs(slopes) > NEGLIGIBLE * np.sqrt(noise_variance / total_weight))
    slopes = np.where(matters, slopes, 0)
    return slopes / spreads, float(mean_response - removed_means @ (slopes / spreads))


def _solve_ridge(gram: Floats, ridge: Floats, covariances: Floats) -> _RidgeSolution:
    """Solves (gram + diag(ridge)) · slopes = covariances. With the Cholesky factor L, the inverse is L⁻ᵀ L⁻¹."""
    from scipy.linalg.lapack import dpotrf, dtrtri

    if not len(gram):  # There are no terms, which LAPACK refuses.
        return _RidgeSolution(np.empty(0), np.empty(0))
    cholesky, failed = dpotrf((gram + np.diag(ridge)).T, lower=True, overwrite_a=True)
    if failed:  # Products in single precision can leave collinear terms a little short of positive definite.
        return _solve_ridge(gram, ridge + 10 * ridge.min(), covariances)
    inverse_factor, _ = dtrtri(cholesky, lower=True, overwrite_c=True)
    slopes = inverse_factor @ covariances @ inverse_factor
    return _RidgeSolution(slopes, np.einsum("ij,ij->j", inverse_factor, inverse_factor))
