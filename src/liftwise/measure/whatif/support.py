"""What the questions share: which metrics and weights can bear an answer, and how far to trust its error."""

from dataclasses import replace

from liftwise.definitions.plan import Outcome
from liftwise.errors import Unestimable
from liftwise.stats.causal import Scores, WeightSummary
from liftwise.stats.contrast import Contrast

FEWEST_EFFECTIVE, FEW_EFFECTIVE = 10, 100
UNCOVERED, PARTLY_UNCOVERED = 0.1, 0.02
"""Shares of the units asked about that the data says nothing of: past the first there is no answer."""


def parts_of(scores: Scores) -> list[Scores]:
    return [scores, scores.denominator] if scores.denominator else [scores]


def as_skewed(gain: Contrast, effects: list[Contrast]) -> Contrast:
    """A gain is made of the same residuals as the arms' own effects, and so takes the worst of their guards."""
    wider = max((each.null_variance / each.variance for each in effects if each.variance), default=0.0)
    return replace(gain, null_variance=wider * gain.variance, skew=max((each.skew for each in effects), key=abs))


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
