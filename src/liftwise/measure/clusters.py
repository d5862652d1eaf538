"""What a randomised test needs of each cluster's totals, where clusters hold units of several arms or levels.

Where they span arms, each estimate is the one that the test has without `cluster`, and only the errors differ.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from liftwise.definitions.plan import Outcome
from liftwise.errors import Unestimable
from liftwise.modelling.comparison import Comparison
from liftwise.results.evidence import Fit, LevelCorrelations
from liftwise.stats.clustered import ClusterSums, clustered_contrast, level_correlations
from liftwise.stats.cuped import Adjusted, adjust_each
from liftwise.stats.moments import Moments
from liftwise.warehouse.queries.blocks import experiment_grid, outcome_blocks
from liftwise.warehouse.queries.cluster_sums import read_cluster_sums
from liftwise.warehouse.queries.moments import read_moments
from liftwise.warehouse.units.table import UnitTable


def fit_across_clusters(
    units: UnitTable, outcomes: Sequence[Outcome], comparison: Comparison, *, span_arms: bool
) -> tuple[tuple[Fit, ...], tuple[LevelCorrelations, ...]]:
    """The estimates that the stored moments cannot give, and the correlations between each segment's levels.

    If clusters `span_arms`, those are each metric's and variant's, for all units and for each level. Otherwise none.
    """
    grid = experiment_grid(units)
    if not outcomes or not (span_arms or grid.segments):
        return (), ()
    blocks = [each.block for each in outcome_blocks(units, outcomes, adjusted=True)]
    rows = replace(grid, cluster=None) if span_arms else grid
    measured, _ = read_moments(units.warehouse, rows, blocks, "Moments for the clusters' residuals")
    centres = [each.overall.centre for each in measured]
    fits: list[Fit] = []
    correlations: list[LevelCorrelations] = []
    grids = [replace(grid, segments={})] if span_arms else []
    if grid.segments:
        grids.append(grid)
    for index, groups in chain(*(read_cluster_sums(units.warehouse, each, blocks, centres) for each in grids)):
        metric, groups = outcomes[index].name, replace(groups, arm=np.array(comparison.codes)[groups.arm])
        views: list[tuple[str | None, Moments]] = [(name, measured[index].segments[name]) for name in groups.levels]
        for segment, moments in views or [(None, measured[index].overall[None])]:
            moments = moments.merged(comparison.membership, axis=2)
            if span_arms:  # These errors do not allow for many slopes, so declared covariates get no extra room.
                moments = replace(moments, kinds=())
            levels = units.enrolled.levels[segment].labels if segment else [None]
            for method, covariates in (("cuped", moments.covariates), ("difference", 0)):
                cells = adjust_each(moments, range(covariates))
                for code, variant in comparison.variants:
                    if segment:
                        matrix = level_correlations(moments, cells, groups, segment, code)
                        correlations.append(LevelCorrelations(metric, method, variant, segment, matrix))
                    if span_arms:
                        blanks = [Fit(metric, method, variant, segment, level, None, 0, None) for level in levels]
                        fits += _fits(blanks, moments, cells, groups, code)
    return tuple(fits), tuple(each for each in correlations if np.triu(each.matrix, 1).any())


def _fits(blanks: list[Fit], moments: Moments, cells: list[Adjusted], groups: ClusterSums, code: int) -> Iterator[Fit]:
    """Fills in each level's estimate of the variant with this code. All units count as one level."""
    for level, blank in enumerate(blanks):
        own = groups.of_level(blank.segment, level) if blank.segment else groups
        units = moments[level].units.sum(axis=0)
        fit = replace(
            blank, control_units=int(units[0]), variant_units=int(units[code]), covariates_used=cells[level].covariates
        )
        try:
            yield replace(fit, contrast=clustered_contrast(moments[level], cells[level], own, code))
        except Unestimable as reason:
            yield replace(fit, reason=str(reason))
