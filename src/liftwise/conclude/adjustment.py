"""Which of a metric's covariates its overall CUPED estimate really adjusts for, and which had to be dropped."""

from dataclasses import dataclass

from liftwise.definitions.plan import Plan
from liftwise.modelling.comparison import Comparison
from liftwise.results.evidence import Evidence, MetricEvidence
from liftwise.stats.cuped import adjust, informative_covariates
from liftwise.stats.moments import CovariateKind


@dataclass(frozen=True)
class Adjustment:
    """One metric's covariates, by the name of the metric or attribute that they come from."""

    used: tuple[str, ...]
    """Those with at least one column in the regression."""
    dropped: tuple[str, ...]
    """The declared ones with a column that there were too few units or clusters for."""
    pooled: tuple[str, ...]
    """The declared categories whose levels past the limit share one column."""

    @property
    def incomplete(self) -> tuple[str, ...]:
        """The declared covariates that are not adjusted for in full."""
        return tuple(dict.fromkeys([*self.dropped, *self.pooled]))


def adjustments(plan: Plan, evidence: Evidence, comparison: Comparison) -> dict[str, Adjustment]:
    """The adjustment of each metric that has covariates."""
    fits = evidence.models.fits if evidence.models else ()
    fitted = {fit.metric: fit.covariates_used for fit in fits if fit.method == "cuped" and fit.segment is None}
    found = {}
    for name, metric in evidence.metrics.items():
        if not metric.covariates:
            continue
        moments, origins = metric.overall.merged(comparison.membership, axis=1), origins_of(metric)
        used = fitted.get(name)
        if used is None:
            used = adjust(moments, range(moments.covariates)).covariates
        lost = []
        if len(used) < moments.covariates:
            # A column that is constant, or that others imply, is left out at no loss.
            lost = [origins[index] for index in informative_covariates(moments, used) if index not in used]
        pooled = [
            origin for origin, kind in zip(origins, kinds_of(plan, metric), strict=True) if kind == "pooled levels"
        ]
        found[name] = Adjustment(
            used=tuple(dict.fromkeys(origins[index] for index in used)),
            dropped=tuple(origin for origin in dict.fromkeys(lost) if origin in plan.experiment.covariates),
            pooled=tuple(pooled),
        )
    return found


def origins_of(metric: MetricEvidence) -> list[str]:
    """The name of the metric or attribute behind each covariate column."""
    return [origin for origin, _ in metric.covariates]


def kinds_of(plan: Plan, metric: MetricEvidence) -> tuple[CovariateKind, ...]:
    """The kind of each covariate column. In a run stored without them, only a number has a centre."""
    moments, origins = metric.overall, origins_of(metric)
    if moments.kinds:
        return moments.kinds
    centres = moments.centre[moments.first_covariate :]
    numbers = {origin for origin, centre in zip(origins, centres, strict=False) if centre}
    return tuple(
        "history" if origin not in plan.attributes else "number" if origin in numbers else "level" for origin in origins
    )
