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
from liftwise.measure.whatif.support import (
    MOST_UNCOVERED,
    NOTABLE_UNCOVERED,
    numerator_and_denominator,
    require_mean,
    weights_text,
    with_worst_skew,
)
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
RANGE_MARGIN = 0.25
"""A number is novel if it lies this many standard deviations outside the experiment's range."""
CULPRIT_SHARE = 0.25
"""A feature is named as the reason if it is novel in over this share of the uncovered units."""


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
            effect_in_experiment = scores.contrast(arm)
            for method in METHODS:
                parts = zip(
                    *(transports[key].means(part, arm, method) for part in numerator_and_denominator(scores)),
                    strict=True,
                )
                control_mean, variant_mean = (reduce(Mean.over, arm_parts) for arm_parts in parts)
                gain = with_worst_skew(variant_mean.against(control_mean), [effect_in_experiment])
                scenarios.append(Scenario(variant, outcome.name, method, control, variant_mean.alone, gain))
        except (Unestimable, DataError) as reason:
            refusal = str(reason)
            scenarios += [Scenario(variant, outcome.name, method, control, reason=refusal) for method in METHODS]
    supports = [transport.support for transport in transports.values()] or [Support(name, "warn", refusal)]
    return scenarios, max(supports, key=lambda support: support.status == "warn")


@dataclass(frozen=True, eq=False)
class _Transport:
    """The weights that make one set of the experiment's units look like the population."""

    experiment: Sample
    """The experiment's units, with only the features that the population has too."""
    population: pd.DataFrame
    """The population's units."""
    stacked: Sample
    """The two stacked in that order."""
    density_ratio: Floats
    """For each of the experiment's units: how much commoner its like is in the population."""
    support: Support

    @classmethod
    def of(cls, fitter: Fitter, sample: Sample, raw_population: pd.DataFrame) -> Self:
        """Fits a classifier that tells the population from the sample. Its odds are the density ratio, up to a factor.

        Raises Unestimable if too much of the population is unlike any unit of the experiment.
        """
        features = list(raw_population.columns)
        experiment = replace(sample, features=sample.features[features])
        population = fitter.features.read(raw_population, tuple(features))
        # Each of the population's units is a cluster of its own.
        cluster_ids = np.append(experiment.cluster_ids, experiment.cluster_ids.max() + 1 + np.arange(len(population)))
        stacked_features = pd.concat([experiment.features, population], ignore_index=True)
        stacked = replace(experiment, features=stacked_features, clusters=cluster_ids)
        in_population = np.arange(len(stacked)) >= len(sample)
        probabilities = classify(stacked, in_population.astype(np.int64)).probabilities
        odds = probabilities[:, 1] / probabilities[:, 0]
        is_novel = pd.DataFrame(
            {name: _is_novel(experiment.features[name], population[name], raw_population[name]) for name in features}
        )
        support = _population_support(fitter, odds[~in_population], odds[in_population], is_novel)
        return cls(experiment, population, stacked, odds[~in_population], support)

    def means(self, scores: Scores, variant: int, method: str) -> Iterator[Mean]:
        """Yields the control's mean in the population, then the variant's.

        Each is the mean prediction over the population's rows, plus the mean residual over the experiment's rows under
        the density ratio. The variant's prediction is the control's plus the effect's. The effect has a model of its
        own, since it is usually simpler than either arm's outcome. `snipw` predicts 0 throughout.
        """
        by_arm, padding = scores.by_arm(), np.zeros(len(self.population))
        in_population = np.append(np.zeros(len(self.experiment)), np.ones(len(self.population)))
        weights = np.append(self.density_ratio, padding)
        predicted = np.zeros(len(weights))
        for arm, modelled_scores in ((0, by_arm[:, 0]), (variant, by_arm[:, variant] - by_arm[:, 0])):
            if method == "aipw":
                model = regress(self.experiment, modelled_scores)
                predicted = predicted + np.append(model.held_out[:, 0], model.predict(self.population)[:, 0])
            yield Mean.of(
                np.append(by_arm[:, arm], padding), weights, self.stacked.cluster_ids, predicted, in_population
            )


def _population_support(
    fitter: Fitter, experiment_odds: Floats, population_odds: Floats, is_novel: pd.DataFrame
) -> Support:
    """Says how well the experiment covers the population, or raises Unestimable if it covers too little.

    The odds are those of belonging to the population. `is_novel` has a column for each feature that it shares.
    """
    name, features = str(fitter.plan.experiment.population), list(is_novel.columns)
    is_beyond = population_odds > np.sort(experiment_odds)[-FEWEST_ALIKE]
    # Even a population just like the experiment has about this share beyond the experiment's few highest odds.
    share_by_chance = FEWEST_ALIKE / len(experiment_odds)
    uncovered = max(float(np.mean(is_beyond | is_novel.any(axis=1))) - share_by_chance, 0)
    coverage_text = f"About {uncovered:.0%} of '{name}' is unlike any unit of the experiment"
    if is_novel.mean().max() > CULPRIT_SHARE * uncovered:
        coverage_text += f", most plainly in {is_novel.sum().idxmax()}"
    if uncovered > MOST_UNCOVERED:
        raise Unestimable(f"{coverage_text}, so the effect cannot be carried over. Narrow the population with 'where'.")
    summary = WeightSummary.of(experiment_odds)
    text, is_weak = weights_text(summary)
    text = f"Matched to '{name}' on {listing(features)}. {text}"
    if uncovered > NOTABLE_UNCOVERED:
        text, is_weak = f"{coverage_text}; there the effect rests on the model alone. {text}", True
    if absent := [declared for feature, declared in declared_features(fitter.plan).items() if feature not in features]:
        text = f"'{name}' has no {listing(absent)}, so any difference there is not allowed for. {text}"
        is_weak = True
    return Support(name, "warn" if is_weak else "pass", text, summary)


def _is_novel(experiment: "pd.Series[Any]", population: "pd.Series[Any]", raw: "pd.Series[Any]") -> "pd.Series[bool]":
    """Marks the population's units whose value of one feature is unlike any in the experiment.

    That is a level that the experiment lacks, an empty value where it has none, or a number well outside its range.
    `raw` is the population's column as it came, and `population` is the same in the models' terms.
    """
    is_oddly_empty = population.isna() & (raw.notna() | (not experiment.hasnans))
    if isinstance(experiment.dtype, pd.CategoricalDtype):
        is_familiar = population.isin(experiment.unique())
    else:
        margin = RANGE_MARGIN * experiment.std()
        is_familiar = population.between(experiment.min() - margin, experiment.max() + margin)
    return is_oddly_empty | (population.notna() & ~is_familiar)
