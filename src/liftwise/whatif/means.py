"""The weighted mean that every what-if question comes down to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from liftwise.definitions.plan import Outcome
from liftwise.stats.causal import Scores, WeightSummary
from liftwise.stats.causal.scores import Means, weighted_mean
from liftwise.stats.contrast import Contrast, Floats, Ints, Unestimable

FEWEST_EFFECTIVE, FEW_EFFECTIVE = 10, 100
UNCOVERED, PARTLY_UNCOVERED = 0.1, 0.02
"""Shares of the units asked about that the data says nothing of: past the first there is no answer."""


@dataclass(frozen=True, eq=False)
class Mean:
    value: float
    influence: Floats
    """What each cluster adds to its error."""
    size: float

    @classmethod
    def of(
        cls, values: Floats, weights: Floats, groups: Ints, predicted: Floats | None = None, over: Floats | None = None
    ) -> Self:
        """Self-normalised. With predictions, their mean `over` some rows, or all, plus the weighted mean of what
        they miss."""
        predicted = np.zeros(len(values)) if predicted is None else predicted
        return cls(*weighted_mean(values, predicted, np.ones(len(values)) if over is None else over, weights, groups))

    @classmethod
    def ratio(cls, parts: Sequence["Mean"]) -> "Mean":
        """Of a numerator and a denominator; one part alone is returned as it is."""
        if len(parts) == 1:
            return parts[0]
        above, below = parts
        if abs(below.value) <= 1e-9 * np.abs(below.influence).sum():
            raise Unestimable("The denominator averages 0 here, so there is no ratio. Read its parts.")
        value = above.value / below.value
        return cls(value, (above.influence - value * below.influence) / below.value, above.size)

    @property
    def alone(self) -> Contrast:
        return Contrast(self.value, float(self.influence @ self.influence), max(self.size - 1, 1))

    def against(self, base: "Mean") -> Contrast:
        influence = np.column_stack([base.influence, self.influence])
        return Means(np.array([base.value, self.value]), influence, np.array([base.size, self.size])).contrast()


def parts_of(scores: Scores) -> list[Scores]:
    return [scores, scores.denominator] if scores.denominator else [scores]


def require_mean(outcome: Outcome) -> None:
    if outcome.is_quantile:
        raise Unestimable(f"'{outcome.name}' is a quantile, which has no value for a unit. Make a mean a primary.")


def weights_text(summary: WeightSummary) -> tuple[str, bool]:
    """What the weights amount to, and whether that calls for a warning. Too few effective units are refused."""
    text = f"The weights leave an effective sample size of {summary.effective_size:,.0f} of {summary.units:,} units."
    if summary.effective_size < FEWEST_EFFECTIVE:
        raise Unestimable(f"{text} That is too few for an estimate. Collect more units like those asked about.")
    is_thin = summary.effective_size < min(FEW_EFFECTIVE, summary.units / 2)
    return " ".join(filter(None, [text, summary.warning])), is_thin or summary.warning is not None
