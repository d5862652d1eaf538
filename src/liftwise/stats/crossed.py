"""Errors for a randomised test whose clusters hold units of several arms."""

from dataclasses import replace

import numpy as np

from liftwise.errors import Unestimable
from liftwise.stats.contrast import Contrast, Floats, Ints
from liftwise.stats.cuped import adjust
from liftwise.stats.moments import Moments


def crossed_contrast(
    columns: Floats, cell: Ints, grid: tuple[int, int], cluster: Ints, variant: int, *, ratio: bool
) -> Contrast:
    """The estimate is the one without clusters, from `Moments.of` the same arguments, with arm 0 as control.
    Its errors add up each cluster's residuals over both arms and all phases."""
    moments = Moments.of(columns, cell, grid, ratio=ratio)
    cells = adjust(moments, range(moments.covariates))
    unclustered, weights = cells.contrast(0, variant), cells.phase_weights(0, variant)
    units = np.maximum(moments.units, 1).ravel()
    means = (moments.sums[..., 1:].reshape(len(units), -1) / units[:, None] + moments.centre)[cell]
    phase, arm = np.divmod(cell, grid[1])
    used = np.isin(arm, (0, variant)) & (weights[phase] > 0)
    deviations, means, phase, arm = (columns - means)[used], means[used], phase[used], arm[used]
    residual = deviations[:, 0]
    if ratio:
        residual = (residual - means[:, 0] / means[:, 1] * deviations[:, 1]) / means[:, 1]
    residual = residual - deviations[:, 1 + ratio + np.array(cells.covariates, dtype=int)] @ cells.slopes
    influence = residual * weights[phase] / units[cell[used]]
    _, member, sizes = np.unique(cluster[used], return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise Unestimable("All units are in one cluster, so there is no interval. Add clusters, or remove 'cluster'.")
    totals = np.array([np.bincount(member, influence * (arm == each), len(sizes)) for each in (0, variant)])
    totals = totals / np.sqrt(1 - sizes / sizes.sum())
    df = max(sizes.sum() ** 2 / (sizes @ sizes) - 1, 1.0)
    clustered = Contrast.between(np.zeros(2), totals @ totals.T, df)
    return replace(
        unclustered,
        variance=clustered.variance,
        df=float(df),
        baseline_variance=max(clustered.baseline_variance, unclustered.baseline_variance),
        covariance=clustered.covariance,
        null_variance=unclustered.null_variance * clustered.variance / (unclustered.variance or 1),
    )
