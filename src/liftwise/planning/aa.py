"""Replays a definition on history with no treatment, and checks its error rate there."""

from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from math import ceil

import numpy as np

from liftwise.definitions.arms import match_label, pools_by_arm
from liftwise.definitions.catalog import Definition
from liftwise.definitions.dates import When
from liftwise.definitions.plan import Plan
from liftwise.errors import DataError, DefinitionError, Unestimable
from liftwise.measure.evidence import with_unit_table
from liftwise.resolve import make_plan
from liftwise.results.planning import NO_QUANTILES, ErrorRate, Replay
from liftwise.stats.contrast import Floats
from liftwise.stats.cuped import Cells, adjust_each
from liftwise.stats.inference import Look, adjust_p_values, with_safe_variance
from liftwise.stats.moments import Moments
from liftwise.warehouse.engines.connection import Warehouse
from liftwise.warehouse.queries.blocks import outcome_blocks, random_bucket_grid
from liftwise.warehouse.queries.moments import read_moments
from liftwise.warehouse.units.enrolled import EnrolledUnits
from liftwise.warehouse.units.headcount import Headcount
from liftwise.warehouse.units.sources import Sources
from liftwise.warehouse.units.table import UnitTable

BUCKETS = 4096
USUAL_DAYS = 28
_RUNS_AT_ONCE = 100


class History:
    """An experiment's definition without its arms, on past data: its own dates if they are over, or else the latest."""

    def __init__(self, definition: Definition, as_of: When, warehouse: Warehouse) -> None:
        self.definition, self.warehouse, self.planned = definition, warehouse, make_plan(definition, as_of)
        experiment, dates = self.planned.experiment, self.planned.dates
        if (
            experiment.design == "observational"
            or experiment.adoption
            or experiment.instruments
            or experiment.propensity
        ):
            raise DefinitionError("Only a randomised test can be replayed on random splits of history.")
        headcount = self._count_real_arms()
        self.has_arms = headcount is not None
        self.split = _final_split(self.planned, headcount)
        # Units drawn one by one within clusters are as good as independent.
        self.cluster = (
            None if headcount and headcount.clusters and not headcount.clusters.assigned else experiment.cluster
        )
        self.days = ceil((dates.end - dates.start) / timedelta(days=1)) if dates.start and dates.end else USUAL_DAYS

    def plan(self, days: int | None = None) -> Plan:
        """The plan that reads this many days of history, by default as many as the experiment lasts."""
        experiment, dates = self.planned.experiment, self.planned.dates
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
            wait = max((part.window[1] for part in self.planned.parts if part.window), default=timedelta(0))
            latest = dates.day(dates.horizon(max(source.lag for source in experiment.sources.values())) - wait)
            length = timedelta(days=days or self.days)
            first = min(dates.day(dates.start), latest - length) if dates.start else latest - length
            # Without arms, rows before the start are ordinary history rather than earlier exposures.
            moved = not self.has_arms or dates.start is None or first != dates.day(dates.start)
            changes |= {"start": first, "end": first + length - timedelta(days=1)}
            if moved:
                changes["pre_period_end"] = "start"
        return make_plan(replace(self.definition, experiment=experiment.model_copy(update=changes)), dates.as_of)

    def _count_real_arms(self) -> Headcount | None:
        """Counts the units in the experiment's own arms. None if the assignment has no arms yet."""
        with suppress(DataError):
            if self.planned.experiment.variant:
                return EnrolledUnits.read(Sources(self.planned, self.warehouse), []).headcount
        return None

    def moments(self, plan: Plan, buckets: int) -> tuple[dict[str, Moments], dict[str, str], int]:
        """Each metric's moments by random bucket, why others have none, and the number of units."""

        def read(units: UnitTable, errors: dict[str, str]) -> tuple[dict[str, Moments], dict[str, str], int]:
            errors |= {outcome.name: NO_QUANTILES for outcome in plan.outcomes if outcome.is_quantile}
            outcomes = [outcome for outcome in plan.outcomes if outcome.name not in errors]
            adjusted = self.planned.experiment.method != "difference"
            blocks = [each.block for each in outcome_blocks(units, outcomes, adjusted=adjusted)]
            grid = random_bucket_grid(units, buckets)
            measured, _ = read_moments(self.warehouse, grid, blocks, "Moments by random bucket")
            found = {outcome.name: each.overall for outcome, each in zip(outcomes, measured, strict=True)}
            errors |= {name: "It holds infinite values." for name, moments in found.items() if not moments.is_finite}
            entered = sum(group.units for group in units.enrolled.headcount.groups if group.left_out is None)
            return {name: moments for name, moments in found.items() if name not in errors}, errors, entered

        try:
            return with_unit_table(plan, self.warehouse, read)
        except DataError as error:
            if not plan.timed:
                raise
            raise DataError(
                f"{error} The history read was {plan.experiment.start} to {plan.experiment.end}. To draw units from "
                "another source, add --set assignment=SOURCE --set where=null."
            ) from None


def _final_split(plan: Plan, headcount: Headcount | None) -> dict[str, float]:
    """The share of each arm or pool after the last ramp, the control first."""
    experiment = plan.experiment
    split = plan.splits[-1] or dict.fromkeys(headcount.arms.names if headcount else ("control", "variant"), 1.0)
    pools = pools_by_arm(experiment, tuple(split))
    control = match_label(
        headcount.arms.control if headcount else experiment.control or "control", (*split, *experiment.pool)
    )
    shares = {pools.get(control, control or next(iter(split))): 0.0}
    for arm, weight in split.items():
        if weight:
            shares[pools.get(arm, arm)] = shares.get(pools.get(arm, arm), 0.0) + weight / sum(split.values())
    if len(shares) < 2 or not all(shares.values()):
        raise DefinitionError("The final split needs units in the control and in another arm. Check 'split'.")
    return shares


def _p_value(cells: Cells, code: int) -> float:
    """The single-look p-value of one variant against the control; NaN if there is none."""
    try:
        contrast = with_safe_variance(cells.contrast(0, code), Look())
    except Unestimable:
        return np.nan
    return Look().p_value(contrast.effect / contrast.se, contrast.df)


def _replayed_p_values(metrics: list[Moments], shares: list[float], runs: int, seed: int) -> Floats:
    """The p-values by (run, metric, variant), where each run deals the buckets at random to arms of these shares."""
    edges = np.cumsum(shares)[:-1] * BUCKETS
    in_arm = np.eye(len(shares))[:, np.searchsorted(edges, np.arange(BUCKETS) + 0.5)]  # Arms × buckets.
    random = np.random.default_rng(seed)
    p_values = np.full((runs, len(metrics), len(shares) - 1), np.nan)
    for batch in np.split(p_values, range(_RUNS_AT_ONCE, runs, _RUNS_AT_ONCE)):
        # The arms of all runs in a batch are summed in one product, and then arranged by (run, phase, arm).
        membership = np.concatenate([in_arm[:, random.permutation(BUCKETS)] for _ in batch])
        by_run = np.arange(len(membership)).reshape(len(batch), 1, -1)
        for index, moments in enumerate(metrics):
            splits = adjust_each(moments[0].merged(membership, axis=0)[by_run], range(moments.covariates))
            batch[:, index] = [[_p_value(cells, code) for code in range(1, len(shares))] for cells in splits]
    return p_values


def replay(history: History, runs: int) -> Replay:
    """Runs the analysis on this many random splits of history, and counts its false positives.

    One scan hashes the units into buckets, and each run deals whole buckets to the arms.
    """
    plan, experiment = history.plan(), history.planned.experiment
    moments, skipped, units = history.moments(plan, BUCKETS)
    p_values = _replayed_p_values(list(moments.values()), list(history.split.values()), runs, experiment.seed)
    primary = np.nan_to_num(p_values[:, [name in experiment.primary for name in moments]], nan=1.0).reshape(runs, -1)
    verdicts = [
        min(adjust_p_values(row.tolist(), experiment.alpha, experiment.correction)[0], default=1) < experiment.alpha
        for row in primary
    ]
    rates = [ErrorRate.of(name, p_values[:, index].ravel(), experiment.alpha) for index, name in enumerate(moments)]
    span = None
    if plan.timed and plan.dates.start and plan.dates.end:
        span = plan.dates.day(plan.dates.start), plan.dates.last_day(plan.dates.end)
    return Replay(
        plan.name, runs, experiment.alpha, units, history.split, span, float(np.mean(verdicts)), tuple(rates), skipped
    )
