"""Which columns of the unit table CUPED adjusts each metric for. `choose_covariates` is the whole rule."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, auto
from itertools import zip_longest

from liftwise.definitions.columns import Content, UnitColumn
from liftwise.definitions.parts import MetricPart
from liftwise.definitions.plan import Outcome, Plan

SHARED_METRICS = 4
"""How many of an experiment's metrics lend their pre-period values to all the others."""
MOST_DECLARED = 64
"""Past this many columns from the key `covariates`, further levels of categorical ones are dropped."""


class Transform(Enum):
    """What is done to a column before it enters the regression."""

    NONE = auto()
    """Nothing. An attribute still has its gaps filled, or becomes one indicator for each level."""
    SQUARE_ROOT = auto()
    """Its square root, which tames a long tail; 0 where it is negative."""
    ZERO_IF_EMPTY = auto()
    IS_EMPTY = auto()


Regressor = tuple[UnitColumn, Transform]


@dataclass(frozen=True)
class Covariate:
    """One regressor of a metric's CUPED adjustment, and why it was chosen."""

    column: UnitColumn
    transform: Transform
    is_default: bool
    """Whether it would be chosen without the key `covariates`."""
    is_declared: bool
    """Whether the key `covariates` asks for it."""


def choose_covariates(plan: Plan, outcome: Outcome, usable: Collection[MetricPart]) -> list[Covariate]:
    """The covariates of one metric, best first, since the last are dropped when units are few.

    They are its own pre-period value, then what `covariates` names, then the rest of its own pre-period columns, then
    those of a few other metrics. Only the `usable` parts, which are those whose SQL works, give any.
    """
    if outcome.is_quantile:
        return []

    def pre_period(part: MetricPart) -> list[Regressor]:
        return _pre_period_regressors(plan, part) if part in usable else []

    own = [pre_period(part) for part in outcome.parts]
    own_best = [regressor for regressors in own for regressor in regressors[:1]]
    own_rest = [regressor for regressors in own for regressor in regressors[1:]]

    declared: list[Regressor] = []
    for name in plan.experiment.covariates:
        if name in plan.histories:
            declared += [regressor for part in plan.histories[name] for regressor in pre_period(part)[:2]]
        else:
            declared.append((plan.columns.attribute(name), Transform.NONE))

    lenders = {part for each in plan.outcomes for part in each.parts if pre_period(part)}
    shared = [regressor for part in _most_useful(plan, lenders) for regressor in pre_period(part)[:2]]

    by_default = {*own_best, *own_rest, *shared}
    ranked = dict.fromkeys([*own_best, *declared, *own_rest, *shared])
    return [Covariate(*each, is_default=each in by_default, is_declared=each in declared) for each in ranked]


def _pre_period_regressors(plan: Plan, part: MetricPart) -> list[Regressor]:
    """What a part's pre-period gives to a regression, best first."""
    value = plan.columns.find(part, Content.PRE_PERIOD)
    events = plan.columns.find(part, Content.PRE_PERIOD_EVENTS)
    if value is None:
        return []
    if part.aggregation.when_empty is None:
        return [(value, Transform.ZERO_IF_EMPTY), (value, Transform.IS_EMPTY)]
    if events is None:
        return [(value, Transform.NONE), (value, Transform.SQUARE_ROOT)]
    return [(events, Transform.SQUARE_ROOT), (value, Transform.NONE), (events, Transform.NONE)]


def _most_useful(plan: Plan, parts: Collection[MetricPart]) -> list[MetricPart]:
    """A few parts that add up, taken from each source in turn. Yes-or-no metrics and funnel steps come last."""
    useful = [part for part in plan.parts if part in parts and part.aggregation.adds_up]
    useful.sort(key=lambda part: (part.aggregation.is_yes_or_no, part.after is not None, part.name))
    sources = sorted({str(part.source) for part in useful})
    turns = zip_longest(*([part for part in useful if part.source == source] for source in sources))
    return [part for turn in turns for part in turn if part][:SHARED_METRICS]
