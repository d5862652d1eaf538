"""The best linear projection of the effect: a regression of unit-level effect scores on the features."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from liftwise.stats.contrast import Contrast, Floats, Ints
from liftwise.stats.learners.sample import Sample
from liftwise.stats.linear_algebra import cluster_totals, independent_columns, whitener
from liftwise.stats.regression import robust_regression

PROJECTION_LEVELS = 12
"""How many of a category's commonest levels may get a slope."""


@dataclass(frozen=True)
class ProjectionSlope:
    """How the effect changes with one more unit of a number, or for one level against the commonest level."""

    feature: str
    term: str
    contrast: Contrast


def linear_projection(sample: Sample, effects: Floats, precision: Floats) -> tuple[tuple[ProjectionSlope, ...], float]:
    """Returns the slopes of the effect scores on the features, and the p-value of the test that all of them are 0."""
    encoding, clusters = sample.encoding, int(sample.groups.max()) + 1
    columns = encoding.expanded_columns(PROJECTION_LEVELS)
    inputs = encoding.expand(sample.table, PROJECTION_LEVELS).astype(float)
    inputs -= inputs.mean(axis=0)
    gram = inputs.T @ inputs
    # An indicator that few units have is left with the commonest level: its error could not be trusted.
    is_wanted = np.array([column.level != 0 for column in columns]) & (np.diag(gram) > min(10, len(inputs) / 20))
    wanted = np.flatnonzero(is_wanted)
    kept, _ = independent_columns(gram[np.ix_(wanted, wanted)][None], most=max(clusters // 5, 1), tolerance=1e-8)
    used = wanted[kept[0]]
    if len(used) == 0:
        return (), 1.0
    inputs = inputs[:, used]
    fit = robust_regression(inputs, effects - effects.mean(), sample.groups)
    df = float(max(clusters - len(used) - 1, 1))
    slopes = []
    for position, slope, variance in zip(used, fit.slopes, fit.variances * clusters / df, strict=True):
        column = columns[position]
        feature = encoding.columns[column.feature]
        scale = feature.scale if column.is_number else 1.0
        contrast = Contrast(float(slope / scale), float(variance / scale**2), df)
        slopes.append(ProjectionSlope(str(feature.name), encoding.label(column), contrast))
    return tuple(slopes), _score_test(inputs, effects, precision, sample.groups)


def _score_test(inputs: Floats, effects: Floats, precision: Floats, clusters: Ints) -> float:
    """Tests that no input covaries with the effects, weighting units by precision. It overwrites `inputs`."""
    inputs -= precision @ inputs / precision.sum()
    inputs *= (precision * (effects - np.average(effects, weights=precision)) / (effects.std() or 1.0))[:, None]
    products = cluster_totals(inputs, clusters)
    statistic = np.sum((products.sum(axis=0) @ whitener(products)) ** 2)
    return float(chdtrc(inputs.shape[1], statistic))
