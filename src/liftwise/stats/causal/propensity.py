"""Who is in which arm and how likely that was; weights and effects follow from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from liftwise.errors import Unestimable
from liftwise.stats.causal.encoding import Mask
from liftwise.stats.causal.learners import SMALL, TINY, Regression, Sample, classify, fingerprint, regress
from liftwise.stats.causal.scores import Scores
from liftwise.stats.causal.terms import Term
from liftwise.stats.causal.weights import Estimand, normalise, tilt
from liftwise.stats.contrast import Contrast, Floats, Ints

FEWEST_UNITS = 10
PLACEBO_UNITS = 50_000
ONE_UNIT = 0.05
"""Of the estimate's variance."""


def observed(*columns: Floats) -> Mask:
    """The units that have every value."""
    if any(np.isinf(column).any() for column in columns):
        raise Unestimable("Some values are infinite, so no mean exists. Filter or cap them.")
    return np.asarray(~np.any([np.isnan(column) for column in columns], axis=0))


@dataclass(frozen=True, eq=False)
class PropensityModel:
    """Units in arms. The propensity is fitted on first use, once for all metrics with the same units."""

    sample: Sample
    arms: Ints
    """0 is control."""
    labels: Sequence[str]
    known: Floats | None = None
    """Known propensities: units × arms, or only the probability of the arm received."""
    phases: Ints | None = None
    """Each unit's phase of a ramped test. Outcomes may differ by phase, which no feature says."""
    _parts: dict[bytes, "PropensityModel"] = field(default_factory=dict, init=False, repr=False)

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
        """Refuse unless each arm needed has enough units, in more than one cluster."""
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
        return classify(self.sample, self.arms)

    @property
    def is_logged(self) -> bool:
        """Only the probability of the arm received is known."""
        return self.known is not None and self.known.ndim == 1

    @cached_property
    def probabilities(self) -> Floats:
        """Units × arms."""
        if self.is_logged:
            raise Unestimable(
                "Only the probability of the arm received is known, which gives the average effect alone. "
                "Use `estimand: ate`, or drop `propensity` to have it estimated."
            )
        return self._fitted[0] if self.known is None else np.where(self.known == 0, TINY, self.known)

    @cached_property
    def received(self) -> Floats:
        """The probability of the arm that each unit is in."""
        given = self.probabilities if self.known is None else self.known
        return given if given.ndim == 1 else given[np.arange(len(self.arms)), self.arms]

    def only(self, keep: Mask) -> "PropensityModel":
        """The design of the units kept, with a propensity of its own."""
        if keep.all():
            return self
        key = fingerprint(keep)
        if key not in self._parts:
            known = None if self.known is None else self.known[keep]
            phases = None if self.phases is None else self.phases[keep]
            self._parts[key] = PropensityModel(self.sample.only(keep), self.arms[keep], self.labels, known, phases)
        return self._parts[key]

    def tilt(self, estimand: Estimand, variant: int) -> tuple[Floats, Floats]:
        if estimand == "ate":
            return np.ones(len(self.arms)), 1 / self.received
        return tilt(self.probabilities, self.arms, estimand, variant)

    def weights(self, estimand: Estimand = "ate", variant: int = 1) -> Floats:
        """Each unit's weight, averaging 1 in each arm. For `att`, every arm is made to resemble `variant`."""
        return normalise(self.tilt(estimand, variant)[1], self.arms)

    def ipw(self, outcome: Floats, estimand: Estimand = "ate", *, denominator: Floats | None = None) -> Scores:
        """Weighted means. Their errors take the weights as given, which usually errs on the wide side."""
        nothing = np.zeros((len(outcome), len(self.labels)))
        return self.aipw(
            outcome, estimand, denominator=denominator, predictions=nothing, denominator_predictions=nothing
        )

    def aipw(
        self,
        outcome: Floats,
        estimand: Estimand = "ate",
        *,
        denominator: Floats | None = None,
        predictions: Floats | None = None,
        denominator_predictions: Floats | None = None,
    ) -> Scores:
        """Doubly robust scores. Predictions (units × arms) are cross-fitted here unless they are given."""
        kept = observed(outcome) if denominator is None else observed(outcome, denominator)
        propensity = self.only(kept)
        scores = propensity._score(kept, estimand, outcome, predictions)
        if denominator is None:
            return scores
        return replace(scores, denominator=propensity._score(kept, estimand, denominator, denominator_predictions))

    def placebo(self, outcome: Floats, without: Sequence[str], estimand: Estimand = "ate") -> tuple[Contrast, ...]:
        """Each variant's "effect" on an outcome that it cannot have moved, refitted without some features."""
        rarest = np.bincount(self.arms).min() / len(self.arms)
        drawn = self.sample.draw(max(PLACEBO_UNITS, 2_000 / rarest))
        propensity = replace(self, sample=self.sample.without(without))
        scores = propensity.aipw(np.where(drawn, outcome, np.nan), estimand)
        return tuple(scores.contrast(variant) for variant in range(1, len(self.labels)))

    def _score(self, kept: Mask, estimand: Estimand, outcome: Floats, predictions: Floats | None) -> Scores:
        rows = slice(None) if kept.all() else kept  # Which copies nothing.
        values = np.asarray(outcome[rows], dtype=float)
        if predictions is not None:
            return Scores(self, kept, estimand, values, predictions[rows])
        if self.sample.is_linear:
            self.require(self.arms, self.sample.groups, range(len(self.labels)), 2 * self.sample.width)
        model = self._model(values, self.tilt(estimand, 1)[1])
        predictions = model.held_out.copy()
        if self.phases is not None:
            predictions += _by_phase(values - predictions[np.arange(len(values)), self.arms], self.arms, self.phases)
        for arm in range(len(self.labels)):
            # As when nobody in control can take the treatment: no model should blur that.
            if np.ptp(own := values[self.arms == arm]) == 0:
                predictions[:, arm] = own[0]
        return Scores(self, kept, estimand, values, predictions, model)

    def _model(self, values: Floats, weights: Floats) -> Regression:
        """Where one unit's miss moves the estimate, so does the luck of the split: then two more are fitted."""
        fit = partial(regress, values=values, arms=self.arms, hints=self._fitted[1] if self.known is None else ())
        model = fit(self.sample)
        if len(values) >= SMALL or len(model.splits) > 1 or not model.splits.any():
            return model
        pulls = (weights * (values - model.held_out[np.arange(len(values)), self.arms])) ** 2
        if pulls.max() <= ONE_UNIT * pulls.sum():
            return model
        return Regression.pooled([model, *(fit(replace(self.sample, seed=self.sample.seed + k)) for k in (1, 2))])


def _by_phase(residuals: Floats, arms: Ints, phases: Ints) -> Floats:
    """Units × arms: the residuals' best fit by one level for each phase plus one for each arm."""
    count, width = int(phases.max()) + 1, int(arms.max()) + 1
    sizes, sums = (np.bincount(phases * width + arms, w, count * width) for w in (None, residuals))
    cells = np.hstack([np.repeat(np.eye(count), width, axis=0), np.tile(np.eye(width), (count, 1))])
    levels = np.linalg.lstsq(cells.T * sizes @ cells, cells.T @ sums)[0]
    return np.asarray((cells @ levels).reshape(count, width)[phases])
