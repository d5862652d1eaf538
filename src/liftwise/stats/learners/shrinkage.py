"""Ridge regression on the formula's terms, with a penalty for each group of terms that is learnt from the data."""

import numpy as np

from liftwise.stats.contrast import Floats, Ints
from liftwise.stats.learners.selection import standardise
from liftwise.stats.learners.target import Target
from liftwise.stats.linear_algebra import Matrix

UNDERSMOOTH = 3.0
"""Shrinkage that predicts best leaves bias in an effect, so the penalties found are divided by this."""

LEAST_RIDGE = 2e-6

NEGLIGIBLE = 0.01
"""A slope that was shrunk to fewer standard errors than this is not worth evaluating."""


def fit_shrunk(values: Matrix, groups: Ints, target: Target) -> tuple[Floats, float]:
    """Fits a ridge regression on terms × rows, and returns the slopes and the intercept. `values` is centred in place.

    `groups` gives each term's group. Group 0, the selected terms, is hardly penalised. Each other group gets the
    penalty that maximises the marginal likelihood, by MacKay's updates.
    """
    index = target.constant_index()
    penalties = np.where(groups == 0, 0.5, 100.0)
    offset = np.zeros(len(values))
    for newton_step in range(6 if target.binary else 2):
        gradient, weights, noise = target.derivatives(index)
        total = weights.sum()
        if target.binary or newton_step == 0:  # Only a binary target's weights change between steps.
            means, spreads, gram = standardise(values, weights)
            offset += means
        working_response = weights * index + gradient
        moments = values @ (working_response / total).astype(np.float32) / spreads
        # A rare level is no likelier than a common one to have a large effect.
        rarity = np.where(groups == 0, 1, np.clip(0.25 / spreads**2, 1, 1e4))
        for _ in range(3):
            ridge = np.maximum(penalties * rarity * noise / total, LEAST_RIDGE)
            slopes, variances = _solve_ridge(gram, ridge, moments)
            group_df = np.bincount(groups, 1 - ridge * variances)
            group_squares = np.bincount(groups, rarity * slopes**2)
            penalties = np.where(groups == 0, 0.5, np.clip(group_df / (group_squares + 1e-12), 1, 1e8)[groups])
        if newton_step > 0 and not target.binary:
            slopes = _solve_ridge(gram, np.maximum(ridge / UNDERSMOOTH, LEAST_RIDGE), moments)[0]
        level = working_response.sum() / total
        proposal = (slopes / spreads).astype(np.float32) @ values + level
        if target.binary and np.average((proposal - index) ** 2, weights=weights) < 0.01:
            break
        index = target.damped_step(index, proposal)
    matters = (groups == 0) | (np.abs(slopes) > NEGLIGIBLE * np.sqrt(noise / total))
    slopes = np.where(matters, slopes, 0)
    return slopes / spreads, float(level - offset @ (slopes / spreads))


def _solve_ridge(gram: Floats, ridge: Floats, moments: Floats) -> tuple[Floats, Floats]:
    """Solves the penalised normal equations. Returns the slopes, and the diagonal of the inverse matrix."""
    from scipy.linalg.lapack import dpotrf, dtrtri

    if not len(gram):
        return moments, ridge
    cholesky, failed = dpotrf((gram + np.diag(ridge)).T, lower=True, overwrite_a=True)
    if failed:  # Products in single precision can leave collinear terms a little short of positive definite.
        return _solve_ridge(gram, ridge + 10 * ridge.min(), moments)
    cholesky = dtrtri(cholesky, lower=True, overwrite_c=True)[0]
    return cholesky @ moments @ cholesky, np.einsum("ij,ij->j", cholesky, cholesky)
