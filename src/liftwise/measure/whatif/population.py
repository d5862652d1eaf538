"""The effect carried over to another population: a model of the effect there, corrected by a density ratio."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd
import sqlalchemy as sa

from liftwise.definitions.ids import ids_of, unit_kind
from liftwise.definitions.plan import Outcome
from liftwise.errors import DataError, Unestimable
from liftwise.measure.whatif.support import PARTLY_UNCOVERED, UNCOVERED, as_skewed, parts_of, require_mean, weights_text
from liftwise.modelling.features import ENTRY
from liftwise.modelling.fitter import Fitter
from liftwise.results.whatif import Scenario, Support
from liftwise.results.wording import listing
from liftwise.stats.causal import Sample, Scores, WeightSummary, classify, regress
from liftwise.stats.causal.learners import fingerprint
from liftwise.stats.causal.scores import Mean
from liftwise.stats.contrast import Floats
from liftwise.warehouse.names import find_column
from liftwise.warehouse.queries.source_rows import read_table

METHODS = ("aipw", "snipw")
FEWEST_UNITS = 20
FEWEST_ALIKE = 3
"""A unit is covered if this many in the experiment are at least as typical of the population as it is."""


def carry_over(fitter: Fitter, outcomes: list[Outcome]) -> tuple[list[Scenario], Support]:
    name, control = str(fitter.plan.experiment.population), fitter.comparison.names[0]
    scenarios: list[Scenario] = []
    bridges: dict[bytes, _Bridge] = {}
    target, refusal = None, "No primary metric could be computed."
    for outcome, (code, variant) in ((outcome, each) for outcome in outcomes for each in fitter.comparison.variants):
        try:
            require_mean(outcome)
            target = _read(fitter, name) if target is None else target
            scores, arm = fitter.versus_control(outcome, "aipw", code)
            if (key := fingerprint(scores.kept)) not in bridges:
                bridges[key] = _Bridge.of(fitter, scores.propensity.sample, target)
            own = scores.contrast(arm)
            for method in METHODS:
                parts = zip(*(bridges[key].means(part, arm, method) for part in parts_of(scores)), strict=True)
                base, value = (reduce(Mean.over, each) for each in parts)
                gain = as_skewed(value.against(base), [own])
                scenarios.append(Scenario(variant, outcome.name, method, control, value.alone, gain))
        except (Unestimable, DataError) as reason:
            refusal = str(reason)
            scenarios += [Scenario(variant, outcome.name, method, control, reason=refusal) for method in METHODS]
    supports = [bridge.support for bridge in bridges.values()] or [Support(name, "warn", refusal)]
    return scenarios, max(supports, key=lambda each: each.status == "warn")


def _read(fitter: Fitter, name: str) -> pd.DataFrame:
    """The features that the population has too. A large one is sampled, in a way that ignores its order."""
    e, relation = fitter.plan.experiment, fitter.rows.units.survey.sources[name]
    known = [str(feature) for feature in fitter.features.frame if feature != ENTRY]
    found = {f: find_column(f, relation.kinds) or find_column(f.partition(".")[2], relation.kinds) for f in known}
    values = {feature: relation.column(column) for feature, column in found.items() if column}
    if not values:
        raise DataError(
            f"'{name}' has none of the experiment's features ({', '.join(known) or 'it has none'}), so nothing says "
            "how its units differ. List the columns that both have under 'covariates'."
        )
    most, drawn = min(max(10 * len(fitter.arms), 50_000), e.model_units), None
    if ids := ids_of(e, name):
        unit = relation.column(ids.get(unit_kind(e)) or next(iter(ids.values())))
        counts = sa.select(sa.func.count(unit.column), sa.func.count(sa.distinct(unit.column)))
        ((rows, units),) = relation.warehouse.rows(counts.select_from(relation.table), f"Count {name}")
        if rows > units:
            raise DataError(f"'{name}' has {rows:,} rows for {units:,} ids. Give it one row a unit.")
        lot = relation.warehouse.dialect.hash("population", unit.text())
        drawn = lot < int(2**32 * most / rows) if rows > most else None
    frame = read_table(relation, values, drawn).sort_values(list(values))
    if len(frame) < FEWEST_UNITS:
        raise DataError(f"'{name}' has {len(frame)} of the {FEWEST_UNITS} units needed. Check its 'where'.")
    return frame.sample(min(most, len(frame)), random_state=e.seed).reset_index(drop=True)


@dataclass(frozen=True, eq=False)
class _Bridge:
    """From one set of the experiment's units to the population."""

    own: Sample
    target: pd.DataFrame
    both: Sample
    ratio: Floats
    """For each of the experiment's units: how much commoner its like is in the population."""
    support: Support

    @classmethod
    def of(cls, fitter: Fitter, sample: Sample, given: pd.DataFrame) -> Self:
        name, count = str(fitter.plan.experiment.population), len(sample)
        own, target = (
            replace(sample, features=sample.features[list(given)]),
            fitter.features.read(given, tuple(given.columns)),
        )
        groups = np.append(own.groups, own.groups.max() + 1 + np.arange(len(target)))
        both = replace(own, features=pd.concat([own.features, target], ignore_index=True), clusters=groups)
        chances = classify(both, (np.arange(len(both)) >= count).astype(np.int64))[0]
        odds = chances[:, 1] / chances[:, 0]
        novel = pd.DataFrame({f: _is_novel(own.features[f], target[f], given[f]) for f in given})
        beyond = odds[count:] > np.sort(odds[:count])[-FEWEST_ALIKE]
        unseen = max(float(np.mean(beyond | novel.any(axis=1))) - FEWEST_ALIKE / count, 0)
        gap = f"About {unseen:.0%} of '{name}' is unlike any unit of the experiment"
        gap += f", most plainly in {novel.sum().idxmax()}" if novel.mean().max() > unseen / 4 else ""
        if unseen > UNCOVERED:
            raise Unestimable(f"{gap}, so the effect cannot be carried over. Narrow the population with 'where'.")
        summary = WeightSummary.of(odds[:count])
        text, is_weak = weights_text(summary)
        text = f"Matched to '{name}' on {listing(list(given.columns))}. {text}"
        if unseen > PARTLY_UNCOVERED:
            text, is_weak = f"{gap}; there the effect rests on the model alone. {text}", True
        if absent := [f for f in fitter.plan.features if f not in given and f not in fitter.plan.histories]:
            text, is_weak = (
                f"'{name}' has no {listing(absent)}, so any difference there is not allowed for. {text}",
                True,
            )
        return cls(own, target, both, odds[:count], Support(name, "warn" if is_weak else "pass", text, summary))

    def means(self, scores: Scores, variant: int, method: str) -> Iterator[Mean]:
        """The control's and the variant's, in the population. The effect has a model of its own, which is simpler
        than either arm's."""
        by_arm, padding = scores.by_arm(), np.zeros(len(self.target))
        share, weights = np.append(np.zeros(len(self.own)), padding + 1), np.append(self.ratio, padding)
        predicted = np.zeros(len(share))
        for arm, step in ((0, by_arm[:, 0]), (variant, by_arm[:, variant] - by_arm[:, 0])):
            if method == "aipw":
                model = regress(self.own, step)
                predicted = predicted + np.append(model.held_out[:, 0], model.predict(self.target)[:, 0])
            yield Mean.of(np.append(by_arm[:, arm], padding), weights, self.both.groups, predicted, share)


def _is_novel(own: "pd.Series[Any]", read: "pd.Series[Any]", given: "pd.Series[Any]") -> "pd.Series[bool]":
    """A level that the experiment lacks, an empty value where it has none, or a number well outside its range."""
    empty = read.isna() & (given.notna() | (not own.hasnans))
    if isinstance(own.dtype, pd.CategoricalDtype):
        return empty | (read.notna() & ~read.isin(own.unique()))
    return empty | (read.notna() & ~read.between(own.min() - own.std() / 4, own.max() + own.std() / 4))
