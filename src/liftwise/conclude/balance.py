"""Tests whether the arms differ in the covariates, which were all known before entry."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from liftwise.conclude.adjustment import kinds_of, origins_of
from liftwise.designs.check import CheckedRun
from liftwise.errors import Unestimable
from liftwise.stats.cuped import adjust
from liftwise.stats.inference import plain_p_value
from liftwise.stats.moments import Moments


@dataclass(frozen=True)
class Gap:
    """The test of one covariate column, between the control and one variant."""

    p_value: float
    origin: str
    """The metric or attribute that the column comes from."""
    variant: str
    metric: str
    """The metric among whose units it was tested."""
    is_history: bool
    is_stratum: bool
    """Whether it is a category or a segment, within which arms may have been drawn in different shares."""


def covariate_gaps(run: CheckedRun, metrics: Sequence[str]) -> list[Gap]:
    """Tests each covariate column of these metrics once. The p-values are corrected together, by Bonferroni.

    A column is taken from a metric that every unit has where possible, since who has a value may depend on the arm.
    Other columns are compared within the strata, because uneven strata make all that goes with them uneven too.
    """
    measured = {name: run.evidence.metrics[name] for name in metrics if name in run.evidence.metrics}
    gaps: list[Gap] = []
    tested: set[tuple[str, int]] = set()
    for name in sorted(measured, key=lambda each: (measured[each].presence is not None, each)):
        origins, kinds = origins_of(measured[name]), kinds_of(run.plan, measured[name])
        strata = [
            index
            for index, (origin, kind) in enumerate(zip(origins, kinds, strict=True))
            if kind in ("level", "pooled levels") or (kind == "number" and origin in run.experiment.segments)
        ]
        places: Counter[str] = Counter()
        for index, (origin, kind) in enumerate(zip(origins, kinds, strict=True)):
            places[origin] += 1
            if kind == "time" or (origin, places[origin]) in tested:
                continue
            tested.add((origin, places[origin]))
            moments = measured[name].overall.covariate(index, () if index in strata else strata)
            for variant, p_value in _p_values(run, moments):
                gaps.append(Gap(p_value, origin, variant, name, kind.endswith("history"), index in strata))
    return [replace(gap, p_value=min(gap.p_value * len(gaps), 1.0)) for gap in gaps]


def _p_values(run: CheckedRun, moments: Moments) -> Iterator[tuple[str, float]]:
    """Each variant with the p-value of its difference from the control, unless the column is constant or infinite."""
    if not np.isfinite(moments.squares).all():
        return
    cells = adjust(moments.merged(run.comparison.membership, axis=1), range(moments.covariates))
    for code, variant in run.comparison.variants:
        with suppress(Unestimable):
            contrast = cells.contrast(0, code)
            if contrast.variance > 0 or abs(contrast.effect) > 1e-9 * max(abs(contrast.baseline or 0), 1):
                yield variant, plain_p_value(contrast)
