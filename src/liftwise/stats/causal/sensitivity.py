"""How strong a hidden confounder would have to be (Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis)."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from liftwise.errors import Unestimable
from liftwise.stats.causal.learners import Sample
from liftwise.stats.causal.scores import Scores
from liftwise.stats.contrast import Contrast, Floats, Ints

BENCHMARK_UNITS = 30_000


@dataclass(frozen=True)
class Benchmark:
    """The measured covariate that confounds most, by its partial R² in additive models."""

    covariate: str
    outcome_share: float
    treatment_share: float
    strength: float
    """The one share, of both, that would bias as much: read it beside the robustness value."""


@dataclass(frozen=True)
class Sensitivity:
    contrast: Contrast
    scale: float
    """A confounder with shares a of the outcome and b of the treatment biases by scale · √(ab / (1 - b))."""
    benchmark: Benchmark | None

    def robustness_value(self, alpha: float | None = None) -> float:
        """The share of what is unexplained, in outcome and treatment alike, that would bring the effect to 0.

        With `alpha`, the share that would bring its interval to 0, the standard error being held fixed.
        """
        margin = 0.0 if alpha is None else float(stdtrit(self.contrast.df, 1 - alpha / 2)) * self.contrast.se
        room = max(abs(self.contrast.effect) - margin, 0.0)
        return _equal_share((room / self.scale) ** 2) if self.scale else float(room > 0)


def sensitivity(scores: Scores, variant: int = 1) -> Sensitivity:
    """For a variant's doubly robust effect on a mean."""
    if scores.denominator is not None:
        raise Unestimable("Sensitivity is defined for a mean, not a ratio. Read it for the numerator.")
    propensity, contrast = scores.propensity, scores.contrast(variant)
    pair = np.isin(propensity.arms, (0, variant))
    weights = propensity.weights(scores.estimand, variant) / np.bincount(propensity.arms)[propensity.arms]
    scale = np.sqrt(np.sum(scores.residuals()[pair] ** 2) * np.sum(weights[pair] ** 2))
    rows = np.flatnonzero(pair & propensity.sample.draw(BENCHMARK_UNITS / pair.mean()))
    benchmark = _strongest(propensity.sample, rows, scores.outcome, (propensity.arms == variant).astype(float))
    return Sensitivity(contrast, float(scale), benchmark)


def dose_sensitivity(sample: Sample, y: Floats, dose: Floats, contrast: Contrast, scale: float) -> Sensitivity:
    return Sensitivity(contrast, scale, _strongest(sample, np.flatnonzero(sample.draw(BENCHMARK_UNITS)), y, dose))


def _equal_share(squared_bias: float) -> float:
    """The r that solves r² / (1 - r) = squared_bias."""
    return float(2 / (1 + np.sqrt(1 + 4 / squared_bias))) if squared_bias else 0.0


def _strongest(sample: Sample, rows: Ints, outcome: Floats, treatment: Floats) -> Benchmark | None:
    if not sample.encoding.columns:
        return None
    inputs = sample.encoding.expand(sample.table[rows], 20).astype(float)
    parts = sample.encoding.parts(20)
    owners = np.array([index for index, _ in parts])
    if not sample.is_linear:
        numbers = np.array([part is None for _, part in parts])
        curved = inputs[:, numbers]
        hinges = [np.maximum(curved - knot, 0) for knot in np.quantile(curved, [0.25, 0.5, 0.75], axis=0)]
        inputs, owners = np.hstack([inputs, *hinges]), np.concatenate([owners, *[owners[numbers]] * 3])
    count = len(sample.encoding.columns)
    of_treatment = _partial_shares(inputs, owners, treatment[rows])
    with_treatment = np.column_stack([inputs, treatment[rows]]), np.append(owners, count)
    of_outcome = _partial_shares(*with_treatment, outcome[rows])[:count]
    biases = of_outcome * of_treatment / (1 - of_treatment)
    best = int(biases.argmax())
    shares = float(of_outcome[best]), float(of_treatment[best])
    return Benchmark(str(sample.encoding.columns[best].name), *shares, _equal_share(float(biases[best])))


def _partial_shares(inputs: Floats, owners: Ints, values: Floats) -> Floats:
    """For each owner, the share of what the others leave that its columns explain, net of chance."""
    x, y = inputs - inputs.mean(axis=0), values - values.mean()
    x /= np.linalg.norm(x, axis=0) + 1e-12
    inverse = np.linalg.inv(x.T @ x + 1e-8 * np.eye(len(owners)))
    slopes = inverse @ (x.T @ y)
    used = 1 - 1e-8 * np.diag(inverse)
    left = float(np.sum((y - x @ slopes) ** 2))
    shares = []
    for owner in range(owners.max() + 1):
        own = owners == owner
        gain = slopes[own] @ np.linalg.solve(inverse[np.ix_(own, own)], slopes[own])
        gain = max(gain - used[own].sum() * left / max(len(y) - used.sum() - 1, 1), 0)
        shares.append(min(gain / (gain + left), 1 - 1e-9) if gain else 0.0)
    return np.array(shares)
