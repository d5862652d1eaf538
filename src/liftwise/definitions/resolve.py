"""From a definition to its plan: every name is looked up, and every use of it checked."""

from dataclasses import replace

from liftwise.definitions.catalog import Definition
from liftwise.definitions.dates import Dates, When
from liftwise.definitions.design import check_arms
from liftwise.definitions.ids import check_ids, names_in
from liftwise.definitions.models import Experiment, Metric, Source
from liftwise.definitions.plan import MetricPart, Outcome, Plan, Role, features_of
from liftwise.definitions.suggestions import nearest, suggest
from liftwise.definitions.validation import explain
from liftwise.designs import choose_design
from liftwise.errors import DefinitionError, WrongKey


def make_plan(definition: Definition, as_of: When = None) -> Plan:
    experiment = definition.experiment
    try:
        _source(experiment, experiment.assignment, "assignment")
        design = choose_design(experiment)
        check_arms(experiment)
        design.check_keys(experiment)
        _check_waivers(experiment)
        resolver = _Resolver(definition, Dates.of(experiment, as_of))
        method = experiment.method or design.estimators[0].name
        plan = Plan(
            definition.name, experiment, resolver.dates, resolver.outcomes(), resolver.histories(), design.name, method
        )
        design.check_outcomes(plan)
        _check_uses(plan)
        check_ids(experiment, {step.source for total in plan.parts for step in total.chain if step.source})
    except WrongKey as fault:
        raise DefinitionError(explain(fault, definition.document, definition.file)) from None
    return plan


def _check_waivers(experiment: Experiment) -> None:
    """Raises WrongKey for a name under `waive` that is no check."""
    if not experiment.waive:
        return
    from liftwise.conclude.checks import check_names  # It loads NumPy, which most definitions can do without.

    for name in experiment.waive:
        if name not in check_names():
            raise WrongKey(f"there is no such check. {suggest(name, check_names())}", "waive", name)


def _source(experiment: Experiment, name: str, *path: str) -> Source:
    if name not in experiment.sources:
        advice = suggest(name, experiment.sources)
        if path in (("assignment",), ("population",)) and not nearest(name, experiment.sources):
            advice += f" To read it directly, write {{file: {name}}} or {{table: {name}}}."
        raise WrongKey(f"there is no source '{name}'. {advice}", *path)
    return experiment.sources[name]


class _Resolver:
    def __init__(self, definition: Definition, dates: Dates) -> None:
        self.experiment = experiment = definition.experiment
        self.dates = dates
        self.assignment = experiment.sources[experiment.assignment]
        self.known = [*experiment.metrics, *definition.shared_metrics]
        # A table without ids cannot join the shared metrics, so there a name means its own column.
        self.metrics = {
            name: metric
            for name, metric in experiment.metrics.items()
            if self.assignment.unit or name not in definition.shared_metrics or not self._joins(metric)
        }

    def _joins(self, metric: Metric) -> bool:
        parts = [self.experiment.metrics.get(name or "") for name in (metric.numerator, metric.denominator)]
        return any(each and each.source not in (None, self.experiment.assignment) for each in [metric, *parts])

    def outcomes(self) -> tuple[Outcome, ...]:
        e = self.experiment
        listed: list[tuple[str, Role, tuple[str, str | int]]] = []
        listed += [(name, "primary", ("primary", i)) for i, name in enumerate(e.primary)]
        listed += [(name, "guardrail", ("guardrails", name)) for name in e.guardrails]
        listed += [(name, "secondary", ("secondary", i)) for i, name in enumerate(e.secondary)]
        outcomes: dict[str, Outcome] = {}
        for name, role, path in listed:
            if name not in outcomes:
                metric = self._metric(name, *path)
                outcomes[name] = Outcome(name, role, metric, self._parts(name), e.guardrails.get(name))
        return tuple(outcomes.values())

    def histories(self) -> dict[str, tuple[MetricPart, ...]]:
        named = (name for name in features_of(self.experiment) if name in self.metrics)
        parts = {name: self._parts(name) for name in named if name not in self.experiment.segments}
        return {name: each for name, each in parts.items() if all(total.horizon for total in each)}

    def _metric(self, name: str, *path: str | int) -> Metric:
        if name in self.metrics:
            return self.metrics[name]
        if self.assignment.time and self.assignment.unit and (close := nearest(name, self.known, cutoff=0.8)):
            raise WrongKey(
                f"there is no metric '{name}'. Did you mean '{close}'? If it is a column of the assignment, "
                f"declare it: metrics: {{{name}: {{agg: mean}}}}.",
                *path,
            )
        return Metric()

    def _parts(self, name: str) -> tuple[MetricPart, ...]:
        metric = self.metrics.get(name, Metric())
        if not (metric.numerator and metric.denominator):
            return (self._total(name, ()),)
        parts = []
        for key, part in (("numerator", metric.numerator), ("denominator", metric.denominator)):
            inner = self._metric(part, "metrics", name, key)
            if inner.numerator or inner.agg == "quantile":
                raise WrongKey(f"'{part}' is a ratio or a quantile. Use a total.", "metrics", name, key)
            parts.append(self._total(part, ()))
        if metric.window and not all(part.horizon for part in parts):
            raise WrongKey("this needs events. Give both parts a source with a 'time'.", "metrics", name, "window")
        # Both parts stop where the slower source does.
        horizon = min((part.horizon for part in parts if part.horizon), default=None)
        return tuple(
            replace(
                part, window=metric.window or part.window, cap=metric.cap or part.cap, horizon=part.horizon and horizon
            )
            for part in parts
        )

    def _total(self, name: str, later_steps: tuple[str, ...]) -> MetricPart:
        metric, path = self.metrics.get(name, Metric()), ("metrics", name)
        source = _source(self.experiment, metric.source, *path, "source") if metric.source else None
        if source is None or source.time is None:
            if metric.window or metric.after or later_steps:
                raise WrongKey("windows and funnels need events. Give it a source with a 'time'.", *path)
            agg = metric.agg or "mean"
            expr = metric.expr or (
                None if agg == "count" or (agg == "any" and (metric.where or metric.source)) else name
            )
            own = None if metric.source == self.experiment.assignment else metric.source
            return MetricPart(name, own, agg, expr, metric.where, None, metric.cap, None, None)
        if metric.agg is None:
            raise WrongKey("add 'agg', such as sum, count or any, to turn a unit's events into a number.", *path)
        if metric.expr is None and metric.agg not in ("count", "any"):
            raise WrongKey(f"'agg: {metric.agg}' needs 'expr', the value of each row.", *path)
        horizon, after = self.dates.horizon(source.lag), None
        if metric.after:
            if metric.after not in self.metrics:
                message = f"there is no metric '{metric.after}'. {suggest(metric.after, self.known)}"
                raise WrongKey(message, *path, "after")
            if metric.after in (name, *later_steps):
                raise WrongKey("the funnel goes round in a circle. Remove one step.", *path, "after")
            after = self._total(metric.after, (*later_steps, name))
            horizon = min(horizon, after.horizon or horizon)
        return MetricPart(
            name, metric.source, metric.agg, metric.expr, metric.where, metric.window, metric.cap, after, horizon
        )


def _check_uses(plan: Plan) -> None:
    e = plan.experiment
    for key, event in (("trigger", e.trigger), ("adoption", e.adoption)):
        if event and _source(e, event.source, key, "source").time is None:
            raise WrongKey(f"'{event.source}' holds no events. Give that source a 'time'.", key, "source")
    if e.pre_period_end == "start" and not e.start:
        raise WrongKey("this needs 'start'.", "pre_period_end")
    if e.mapping:
        _source(e, e.mapping, "mapping")
    if (plan.timed or e.trigger or e.adoption) and plan.assignment.time is None and e.start is None:
        raise WrongKey("events need a time to count from. Give it a 'time', or add 'start'.", "assignment")
    for name, parts in plan.histories.items():
        if parts[0].agg == "quantile":
            raise WrongKey(f"'{name}' is a quantile, which has no value for a unit. Use a mean.", "covariates")
    own_row = [total for outcome in plan.outcomes for total in outcome.parts if total.source is None]
    after_entry = {e.variant, e.treatment, *(total.expr for total in own_row)}
    for name in plan.features:
        if (
            name in e.metrics
            and name not in plan.histories
            and (e.metrics[name].expr or name) != name
            and name not in e.segments
        ):
            raise WrongKey(
                f"'{name}' is a metric with no events, so it has no pre-period. Name a column.", "covariates"
            )
        if name in after_entry and name not in plan.histories:
            key = "covariates" if name in e.covariates else "segments" if name in e.segments else "cate"
            raise WrongKey(f"'{name}' is the arm, the treatment or an outcome. Use what is known before entry.", key)
    _check_what_if(e, {name for name in after_entry if name})


def _check_what_if(e: Experiment, after_entry: set[str]) -> None:
    if e.population and _source(e, e.population, "population").time:
        raise WrongKey(f"'{e.population}' holds events. Use a source with one row a unit.", "population")
    for policy, sql in e.policies.items():
        used = {name.removeprefix(f"{e.assignment.casefold()}.") for name in names_in(sql)}
        for name in sorted(name for name in after_entry if name.casefold() in used):
            message = (
                f"'{name}' is the arm, the treatment or an outcome. A rule can use only what is known before entry."
            )
            raise WrongKey(message, "policies", policy)
