"""The effects of a randomised test whose clusters hold units of several arms.

Each estimate is the one that the test has without `cluster`, on all of its units. Only the errors differ.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from liftwise.definitions.plan import Outcome
from liftwise.errors import Unestimable
from liftwise.modelling.comparison import Comparison
from liftwise.results.evidence import Fit
from liftwise.stats.clustered import ClusterSums, clustered_contrast
from liftwise.stats.cuped import adjust
from liftwise.stats.moments import Moments
from liftwise.warehouse.queries.blocks import experiment_grid, outcome_blocks
from liftwise.warehouse.queries.cluster_sums import read_cluster_sums
from liftwise.warehouse.queries.moments import read_moments
from liftwise.warehouse.units.table import UnitTable


def fit_across_clusters(units: UnitTable, outcomes: Sequence[Outcome], comparison: Comparison) -> tuple[Fit, ...]:
    """The CUPED and the plain estimate of each metric and variant, for all units and for each level of a segment."""
    if not outcomes:
        return ()
    grid = experiment_grid(units)
    blocks = [each.block for each in outcome_blocks(units, outcomes, adjusted=True)]
    measured, _ = read_moments(units.warehouse, replace(grid, cluster=None), blocks, "Moments of single units")
    centres = [each.overall.centre for each in measured]
    fits: list[Fit] = []
    for index, groups in read_cluster_sums(units.warehouse, grid, blocks, centres):
        metric, pooled = outcomes[index].name, replace(groups, arm=np.array(comparison.codes)[groups.arm])
        fits += _fits(metric, None, None, measured[index].overall, pooled, comparison)
        for segment, moments in measured[index].segments.items():
            for code, level in enumerate(units.enrolled.levels[segment].labels):
                fits += _fits(metric, segment, level, moments[code], pooled.of_level(segment, code), comparison)
    return tuple(fits)


def _fits(
    metric: str, segment: str | None, level: str | None, moments: Moments, groups: ClusterSums, comparison: Comparison
) -> Iterator[Fit]:
    """Both methods' estimates for each variant, among the units that `moments` and `groups` both describe."""
    moments = moments.merged(comparison.membership, axis=1)
    units = moments.units.sum(axis=0)
    for method, covariates in (("cuped", moments.covariates), ("difference", 0)):
        cells = adjust(moments, range(covariates))
        for code, variant in comparison.variants:
            blank = Fit(metric, method, variant, segment, level, int(units[0]), int(units[code]), None)
            try:
                yield replace(blank, contrast=clustered_contrast(moments, cells, groups, code))
            except Unestimable as reason:
                yield replace(blank, reason=str(reason))
