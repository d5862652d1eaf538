"""The propensity model: each unit's probability of each arm, and the weights and effect estimates that follow."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from liftwise.errors import Unestimable
from liftwise.stats.causal.scores import Scores
from liftwise.stats.causal.weights import Estimand, normalise, tilt
from liftwise.stats.contrast import Contrast, Floats, Ints
from liftwise.stats.learners.crossfit import LEAST_PROBABILITY, Regression, classify, regress
from liftwise.stats.learners.sample import SMALL_SAMPLE, Sample, fingerprint
from liftwise.stats.learners.terms import Term
from liftwise.stats.linear_algebra import Mask

FEWEST_UNITS = 10
PLACEBO_UNITS = 50_000
DOMINANT_SHARE = 0.05
"""A unit that causes more than this share of the estimate's variance makes the choice of folds matter."""


def observed(*columns: Floats) -> Mask:
    """Marks the units that have a value in every column. Infinite values are refused."""
    if any(np.isinf(column).any() for column in columns):
        raise Unestimable("Some values are infinite, so no mean exists. Filter or cap them.")
    return np.asarray(~np.any([np.isnan(column) for column in columns], axis=0))


@dataclass(frozen=True, eq=False)
class PropensityModel:
    """The units' arms and their probabilities, which are fitted on first use and shared by metrics with the same
    units.
    """

    sample: Sample
    arms: Ints
    """Each unit's arm, as a position in `labels`. The control is 0."""
    labels: Sequence[str]
    known: Floats | None = None
    """Known propensities: units × arms, or only the probability of the arm received."""
    phases: Ints | None = None
    """Each unit's phase of a ramped test. Outcomes may differ by phase, which no feature says."""
    _subsets: dict[bytes, "PropensityModel"] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if len(self.labels) < 2:
            raise Unestimable("There is only one arm, so nothing to compare. Check the variant column.")
        fewest = FEWEST_UNITS if len(self.sample.features.columns) else 2
        self.require(self.arms, self.sample.groups, range(len(self.labels)), fewest)
        if self.known is not None:
            wrong = ~((self.received > 0) & (self.received <= 1))
            if wrong.any():
                raise Unestimable(
                    f"{wrong.sum():,} units have a propensity that is empty or outside (0, 1], such as "
                    f"{self.received[wrong][0]:g}. Give each unit the probability of the arm that it received."
                )

    def require(self, arms: Ints, groups: Ints, needed: Iterable[int], fewest: int) -> None:
        """Raises `Unestimable` unless each arm needed has at least `fewest` units, in more than one cluster."""
        for arm in needed:
            members = groups[arms == arm]
            if len(members) < fewest:
                raise Unestimable(
                    f"Arm {self.labels[arm]} has {len(members)} of the {fewest} units that an estimate needs. "
                    "Collect more, or pool it with another arm."
                )
            if members.min() == members.max():
                raise Unestimable(
                    f"Arm {self.labels[arm]} lies in a single cluster, so its effect cannot be told from that "
                    "cluster's own. Add clusters to the arm, or leave it out."
                )

    @cached_property
    def _fitted(self) -> tuple[Floats, list[list[Term]]]:
        """The fitted probabilities, and for each fold the terms that were found to predict the arm."""
        return classify(self.sample, self.arms)

    @property
    def is_logged(self) -> bool:
        """Whether only the probability of the arm received is known, as in a bandit's log."""
        return self.known is not None and self.known.ndim == 1

    @cached_property
    def probabilities(self) -> Floats:
        """Each unit's probability of every arm, units × arms."""
        if self.is_logged:
            raise Unestimable(
                "Only the probability of the arm received is known, which gives the average effect alone. "
                "Use `estimand: ate`, or drop `propensity` to have it estimated."
            )
        return self._fitted[0] if self.known is None else np.where(self.known == 0, LEAST_PROBABILITY, self.known)

    @cached_property
    def received(self) -> Floats:
        """The probability of the arm that each unit is in."""
        given = self.probabilities if self.known is None else self.known
        return given if given.ndim == 1 else given[np.arange(len(self.arms)), self.arms]

    def only(self, keep: Mask) -> "PropensityModel":
        """Returns the model of the units kept. Its probabilities are fitted afresh, on those units alone."""
        if keep.all():
            return self
        key = fingerprint(keep)
        if key not in self._subsets:
            known = None if self.known is None else self.known[keep]
            phases = None if self.phases is None else self.phases[keep]
            self._subsets[key] = PropensityModel(self.sample.only(keep), self.arms[keep], self.labels, known, phases)
        return self._subsets[key]

    def tilt(self, estimand: Estimand, variant: int) -> tuple[Floats, Floats]:
        """Returns each unit's share in the estimand's population, and its weight before normalising."""
        if estimand == "ate":
            return np.ones(len(self.arms)), 1 / self.received
        return tilt(self.probabilities, self.arms, estimand, variant)

    def weights(self, estimand: Estimand = "ate", variant: int = 1) -> Floats:
        """Returns each unit's weight, averaging 1 in each arm. For `att`, every arm is made to resemble `variant`."""
        return normalise(self.tilt(estimand, variant)[1], self.arms)

    def ipw(self, outcome: Floats, estimand: Estimand = "ate", *, denominator: Floats | None = None) -> Scores:
        """Estimates by inverse propensity weighting. The errors take the weights as given, so are usually on the wide
        side.
        """
        zeros = np.zeros((len(outcome), len(self.labels)))
        return self.aipw(outcome, estimand, denominator=denominator, predictions=zeros, denominator_predictions=zeros)

    def aipw(
        self,
        outcome: Floats,
        estimand: Estimand = "ate",
        *,
        denominator: Floats | None = None,
        predictions: Floats | None = None,
        denominator_predictions: Floats | None = None,
    ) -> Scores:
        """Returns doubly robust scores. Predictions (units × arms) are cross-fitted here unless they are given."""
        kept = observed(outcome) if denominator is None else observed(outcome, denominator)
        propensity = self.only(kept)
        scores = propensity._scores_of(kept, estimand, outcome, predictions)
        if denominator is None:
            return scores
        return replace(scores, denominator=propensity._scores_of(kept, estimand, denominator, denominator_predictions))

    def placebo(self, outcome: Floats, without: Sequence[str], estimand: Estimand = "ate") -> tuple[Contrast, ...]:
        """Estimates each variant's "effect" on an outcome that it cannot have moved, leaving some features out."""
        rarest = np.bincount(self.arms).min() / len(self.arms)
        drawn = self.sample.draw(max(PLACEBO_UNITS, 2_000 / rarest))
        propensity = replace(self, sample=self.sample.without(without))
        scores = propensity.aipw(np.where(drawn, outcome, np.nan), estimand)
        return tuple(scores.contrast(variant) for variant in range(1, len(self.labels)))

    def _scores_of(self, kept: Mask, estimand: Estimand, outcome: Floats, predictions: Floats | None) -> Scores:
        """Pairs an outcome with its predictions, which are fitted if not given. `kept` marks this model's units."""
        rows = slice(None) if kept.all() else kept  # A slice makes no copy.
        values = np.asarray(outcome[rows], dtype=float)
        if predictions is not None:
            return Scores(self, kept, estimand, values, predictions[rows])
        if self.sample.is_linear:
            self.require(self.arms, self.sample.groups, range(len(self.labels)), 2 * self.sample.width)
        model = self._fit_outcome(values, self.tilt(estimand, 1)[1])
        predictions = model.held_out.copy()
        if self.phases is not None:
            predictions += _phase_effects(
                values - predictions[np.arange(len(values)), self.arms], self.arms, self.phases
            )
        for arm in range(len(self.labels)):
            # An arm's outcome may be constant, as when nobody in control can take the treatment. Predict it exactly.
            arm_values = values[self.arms == arm]
            if np.ptp(arm_values) == 0:
                predictions[:, arm] = arm_values[0]
        return Scores(self, kept, estimand, values, predictions, model)

    def _fit_outcome(self, values: Floats, weights: Floats) -> Regression:
        """Fits the outcome model. If one unit dominates the estimate's error, it averages over two more splits."""
        fit = partial(regress, values=values, arms=self.arms, hints=self._fitted[1] if self.known is None else ())
        model = fit(self.sample)
        has_one_split = len(model.splits) == 1 and model.splits.any()
        if len(values) >= SMALL_SAMPLE or not has_one_split:
            return model
        contributions = (weights * (values - model.held_out[np.arange(len(values)), self.arms])) ** 2
        if contributions.max() <= DOMINANT_SHARE * contributions.sum():
            return model
        refits = [fit(replace(self.sample, seed=self.sample.seed + offset)) for offset in (1, 2)]
        return Regression.pooled([model, *refits])


def _phase_effects(residuals: Floats, arms: Ints, phases: Ints) -> Floats:
    """Fits the residuals by fixed effects for phases and for arms. Returns the fitted values, units × arms."""
    phase_count, arm_count = int(phases.max()) + 1, int(arms.max()) + 1
    cells = phases * arm_count + arms
    sizes = np.bincount(cells, minlength=phase_count * arm_count)
    sums = np.bincount(cells, residuals, minlength=phase_count * arm_count)
    phase_indicators = np.repeat(np.eye(phase_count), arm_count, axis=0)
    arm_indicators = np.tile(np.eye(arm_count), (phase_count, 1))
    indicators = np.hstack([phase_indicators, arm_indicators])
    effects = np.linalg.lstsq(indicators.T * sizes @ indicators, indicators.T @ sums)[0]
    return np.asarray((indicators @ effects).reshape(phase_count, arm_count)[phases])
