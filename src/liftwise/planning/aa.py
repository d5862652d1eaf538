"""Replays a definition on history with no treatment, and checks its error rate there."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from math import ceil

import numpy as np
import sqlalchemy as sa

from liftwise.definitions.catalog import Definition
from liftwise.definitions.dates import When
from liftwise.definitions.design import match_label, pools_by_arm
from liftwise.definitions.plan import Plan
from liftwise.definitions.resolve import make_plan
from liftwise.errors import DataError, DefinitionError, Unestimable
from liftwise.measure.evidence import is_finite, outcome_blocks, with_units
from liftwise.results.planning import NO_QUANTILES, ErrorRate, Replay
from liftwise.stats.cuped import Cells, adjust_each
from liftwise.stats.inference import Look, adjust_p_values, with_safe_variance
from liftwise.stats.moments import Moments
from liftwise.warehouse.engines.connection import Warehouse
from liftwise.warehouse.queries.layout import Grid
from liftwise.warehouse.queries.moments import reduce
from liftwise.warehouse.units.counts import Census
from liftwise.warehouse.units.sources import Sources
from liftwise.warehouse.units.table import Survey, UnitTable

BUCKETS = 4096
USUAL_DAYS = 28
_RUNS_AT_ONCE = 100


class History:
    """A definition with its arms taken away, over its own dates if they have passed or else the latest."""

    def __init__(self, definition: Definition, as_of: When, warehouse: Warehouse) -> None:
        self.definition, self.warehouse, self.planned = definition, warehouse, make_plan(definition, as_of)
        e, dates = self.planned.experiment, self.planned.dates
        if e.design == "observational" or e.adoption or e.instruments or e.propensity:
            raise DefinitionError("Only a randomised test can be replayed on random splits of history.")
        census = self._census()
        self.has_arms = census is not None
        self.split = _final_split(self.planned, census)
        # Units drawn one by one within clusters are as good as independent.
        self.cluster = None if census and census.clusters and not census.clusters.assigned else e.cluster
        self.days = ceil((dates.end - dates.start) / timedelta(days=1)) if dates.start and dates.end else USUAL_DAYS

    def plan(self, days: int | None = None) -> Plan:
        e, dates = self.planned.experiment, self.planned.dates
        changes: dict[str, object] = dict.fromkeys(["variant", "control", "split", "treatment", "method", "decision"])
        changes |= {
            "design": "randomized",
            "cluster": self.cluster,
            "ramps": {},
            "pool": {},
            "segments": (),
            "cate": False,
        }
        if self.planned.timed:
            wait = max((total.window[1] for total in self.planned.parts if total.window), default=timedelta(0))
            latest = dates.day(dates.horizon(max(source.lag for source in e.sources.values())) - wait)
            length = timedelta(days=days or self.days)
            first = min(dates.day(dates.start), latest - length) if dates.start else latest - length
            # Without arms, rows before the start are ordinary history rather than earlier exposures.
            moved = not self.has_arms or dates.start is None or first != dates.day(dates.start)
            changes |= {"start": first, "end": first + length - timedelta(days=1)}
            changes |= {"pre_period_end": "start"} if moved else {}
        return make_plan(replace(self.definition, experiment=e.model_copy(update=changes)), dates.as_of)

    def _census(self) -> Census | None:
        """Of the real arms; None if the assignment only stands in for one to come."""
        with suppress(DataError):
            if self.planned.experiment.variant:
                return Survey.take(Sources(self.planned, self.warehouse), []).census
        return None

    def moments(self, plan: Plan, buckets: int) -> tuple[dict[str, Moments], dict[str, str], int]:
        """Each metric's moments by random bucket, why others have none, and the number of units."""

        def read(units: UnitTable, errors: dict[str, str]) -> tuple[dict[str, Moments], dict[str, str], int]:
            errors |= {o.name: NO_QUANTILES for o in plan.outcomes if o.is_quantile}
            outcomes = [outcome for outcome in plan.outcomes if outcome.name not in errors]
            adjusted = self.planned.experiment.method != "difference"
            blocks = [block for block, _ in outcome_blocks(units, outcomes, adjusted=adjusted)]
            bucket = units.draw_hash("replay") % buckets if buckets > 1 else sa.literal(0)
            cluster = units.attribute(plan.experiment.cluster) if plan.experiment.cluster else None
            grid = Grid(
                units.table, sa.case((units.arm.is_not(None), bucket)), buckets, sa.literal(0), 1, cluster=cluster
            )
            reduced, _ = reduce(self.warehouse, grid, blocks, "Moments by random bucket")
            found = {outcome.name: each.overall for outcome, each in zip(outcomes, reduced, strict=True)}
            errors |= {name: "It holds infinite values." for name, moments in found.items() if not is_finite(moments)}
            entered = sum(count.units for count in units.survey.census.counts if count.left_out is None)
            return {name: moments for name, moments in found.items() if name not in errors}, errors, entered

        try:
            return with_units(plan, self.warehouse, read)
        except DataError as error:
            if not plan.timed:
                raise
            raise DataError(
                f"{error} The history read was {plan.experiment.start} to {plan.experiment.end}. To draw units from "
                "another source, add --set assignment=SOURCE --set where=null."
            ) from None


def _final_split(plan: Plan, census: Census | None) -> dict[str, float]:
    """The share of each arm or pool, the control first."""
    e = plan.experiment
    split = plan.splits[-1] or dict.fromkeys(census.arms.names if census else ("control", "variant"), 1.0)
    pools = pools_by_arm(e, tuple(split))
    control = match_label(census.arms.control if census else e.control or "control", (*split, *e.pool))
    shares = {pools.get(control, control or next(iter(split))): 0.0}
    for arm, weight in split.items():
        if weight:
            shares[pools.get(arm, arm)] = shares.get(pools.get(arm, arm), 0.0) + weight / sum(split.values())
    if len(shares) < 2 or not all(shares.values()):
        raise DefinitionError("The final split needs units in the control and in another arm. Check 'split'.")
    return shares


def _p_value(cells: Cells, code: int) -> float:
    try:
        contrast = with_safe_variance(cells.contrast(0, code), Look())
    except Unestimable:
        return np.nan
    return Look().p_value(contrast.effect / contrast.se, contrast.df)


def replay(history: History, runs: int) -> Replay:
    """Units fall into buckets by a hash, in one scan; each run deals whole buckets to the arms."""
    plan, e = history.plan(), history.planned.experiment
    moments, skipped, units = history.moments(plan, BUCKETS)
    edges = np.cumsum(list(history.split.values()))[:-1] * BUCKETS
    dealt = np.eye(len(history.split))[:, np.searchsorted(edges, np.arange(BUCKETS) + 0.5)]
    random = np.random.default_rng(e.seed)
    p_values = np.full((runs, len(moments), len(history.split) - 1), np.nan)
    for batch in np.split(p_values, range(_RUNS_AT_ONCE, runs, _RUNS_AT_ONCE)):
        membership = np.concatenate([dealt[:, random.permutation(BUCKETS)] for _ in batch])
        by_run = np.arange(len(membership)).reshape(len(batch), 1, -1)
        for index, each in enumerate(moments.values()):
            splits = adjust_each(each[0].merged(membership, axis=0)[by_run], range(each.covariates))
            batch[:, index] = [[_p_value(cells, code) for code in range(1, len(dealt))] for cells in splits]
    primary = np.nan_to_num(p_values[:, [name in e.primary for name in moments]], nan=1.0).reshape(runs, -1)
    verdicts = [min(adjust_p_values(row.tolist(), e.alpha, e.correction)[0], default=1) < e.alpha for row in primary]
    rates = [ErrorRate.of(name, p_values[:, index].ravel(), e.alpha) for index, name in enumerate(moments)]
    span = (
        (plan.dates.day(plan.dates.start), plan.dates.last_day(plan.dates.end))
        if plan.timed and plan.dates.start and plan.dates.end
        else None
    )
    return Replay(plan.name, runs, e.alpha, units, history.split, span, float(np.mean(verdicts)), tuple(rates), skipped)
