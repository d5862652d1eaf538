"""The effect carried over to another population: a model of the effect there, corrected by a density ratio."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd

from liftwise.definitions.plan import Outcome
from liftwise.errors import DataError, Unestimable
from liftwise.measure.whatif.support import PARTLY_UNCOVERED, UNCOVERED, as_skewed, parts_of, require_mean, weights_text
from liftwise.modelling.features import declared_features
from liftwise.modelling.fitter import Fitter
from liftwise.results.figures import listing
from liftwise.results.whatif import Scenario, Support
from liftwise.stats.causal import Sample, Scores, WeightSummary, classify, fingerprint, regress
from liftwise.stats.causal.scores import Mean
from liftwise.stats.contrast import Floats

METHODS = ("aipw", "snipw")
FEWEST_ALIKE = 3
"""A unit is covered if this many in the experiment are at least as typical of the population as it is."""


def carry_over(fitter: Fitter, outcomes: list[Outcome]) -> tuple[list[Scenario], Support]:
    """Estimates each metric's effect in the population, and says how well the experiment covers that population."""
    name, control = str(fitter.plan.experiment.population), fitter.comparison.names[0]
    scenarios: list[Scenario] = []
    transports: dict[bytes, _Transport] = {}
    refusal = "No primary metric could be computed."
    for outcome, (code, variant) in product(outcomes, fitter.comparison.variants):
        try:
            require_mean(outcome)
            if fitter.population is None:
                raise DataError(str(fitter.population_error))
            scores, arm = fitter.versus_control(outcome, "aipw", code)
            if (key := fingerprint(scores.kept)) not in transports:
                transports[key] = _Transport.of(fitter, scores.propensity.sample, fitter.population)
            own = scores.contrast(arm)
            for method in METHODS:
                parts = zip(*(transports[key].means(part, arm, method) for part in parts_of(scores)), strict=True)
                base, value = (reduce(Mean.over, each) for each in parts)
                gain = as_skewed(value.against(base), [own])
                scenarios.append(Scenario(variant, outcome.name, method, control, value.alone, gain))
        except (Unestimable, DataError) as reason:
            refusal = str(reason)
            scenarios += [Scenario(variant, outcome.name, method, control, reason=refusal) for method in METHODS]
    supports = [transport.support for transport in transports.values()] or [Support(name, "warn", refusal)]
    return scenarios, max(supports, key=lambda each: each.status == "warn")


@dataclass(frozen=True, eq=False)
class _Transport:
    """The weights that make one set of the experiment's units look like the population."""

    own: Sample
    """The experiment's units, with only the features that the population has too."""
    target: pd.DataFrame
    """The population's units."""
    both: Sample
    """The two stacked in that order."""
    ratio: Floats
    """For each of the experiment's units: how much commoner its like is in the population."""
    support: Support

    @classmethod
    def of(cls, fitter: Fitter, sample: Sample, given: pd.DataFrame) -> Self:
        """Fits a classifier that tells the population `given` from the sample. Its odds are the density ratio.

        Raises Unestimable if too much of the population is unlike any unit of the experiment.
        """
        name, count = str(fitter.plan.experiment.population), len(sample)
        own = replace(sample, features=sample.features[list(given)])
        target = fitter.features.read(given, tuple(given.columns))
        groups = np.append(own.cluster_ids, own.cluster_ids.max() + 1 + np.arange(len(target)))
        both = replace(own, features=pd.concat([own.features, target], ignore_index=True), clusters=groups)
        chances = classify(both, (np.arange(len(both)) >= count).astype(np.int64)).probabilities
        odds = chances[:, 1] / chances[:, 0]
        novel = pd.DataFrame({each: _is_novel(own.features[each], target[each], given[each]) for each in given})
        beyond = odds[count:] > np.sort(odds[:count])[-FEWEST_ALIKE]
        unseen = max(float(np.mean(beyond | novel.any(axis=1))) - FEWEST_ALIKE / count, 0)
        gap = f"About {unseen:.0%} of '{name}' is unlike any unit of the experiment"
        if novel.mean().max() > unseen / 4:
            gap += f", most plainly in {novel.sum().idxmax()}"
        if unseen > UNCOVERED:
            raise Unestimable(f"{gap}, so the effect cannot be carried over. Narrow the population with 'where'.")
        summary = WeightSummary.of(odds[:count])
        text, is_weak = weights_text(summary)
        text = f"Matched to '{name}' on {listing(list(given.columns))}. {text}"
        if unseen > PARTLY_UNCOVERED:
            text, is_weak = f"{gap}; there the effect rests on the model alone. {text}", True
        if absent := [declared for feature, declared in declared_features(fitter.plan).items() if feature not in given]:
            text = f"'{name}' has no {listing(absent)}, so any difference there is not allowed for. {text}"
            is_weak = True
        return cls(own, target, both, odds[:count], Support(name, "warn" if is_weak else "pass", text, summary))

    def means(self, scores: Scores, variant: int, method: str) -> Iterator[Mean]:
        """Yields the control's mean in the population, then the variant's.

        The effect has a model of its own, since it is usually simpler than either arm's outcome.
        """
        by_arm, padding = scores.by_arm(), np.zeros(len(self.target))
        share, weights = np.append(np.zeros(len(self.own)), padding + 1), np.append(self.ratio, padding)
        predicted = np.zeros(len(share))
        for arm, step in ((0, by_arm[:, 0]), (variant, by_arm[:, variant] - by_arm[:, 0])):
            if method == "aipw":
                model = regress(self.own, step)
                predicted = predicted + np.append(model.held_out[:, 0], model.predict(self.target)[:, 0])
            yield Mean.of(np.append(by_arm[:, arm], padding), weights, self.both.cluster_ids, predicted, share)


def _is_novel(own: "pd.Series[Any]", read: "pd.Series[Any]", given: "pd.Series[Any]") -> "pd.Series[bool]":
    """Marks the population's units whose value of one feature is unlike the experiment's `own`.

    That is a level that it lacks, an empty value where it has none, or a number well outside its range. `given` is the
    population's column as it came, and `read` is the same in the models' terms.
    """
    empty = read.isna() & (given.notna() | (not own.hasnans))
    if isinstance(own.dtype, pd.CategoricalDtype):
        return empty | (read.notna() & ~read.isin(own.unique()))
    return empty | (read.notna() & ~read.between(own.min() - own.std() / 4, own.max() + own.std() / 4))
