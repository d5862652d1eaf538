"""A dose by double machine learning, and instruments with intervals that survive weak ones."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from liftwise.errors import Unestimable
from liftwise.stats.causal.learners import Sample, regress
from liftwise.stats.causal.linear import whitener
from liftwise.stats.causal.propensity import FEWEST_UNITS, PropensityModel, observed
from liftwise.stats.causal.scores import totals
from liftwise.stats.causal.sensitivity import Sensitivity, dose_sensitivity
from liftwise.stats.causal.weights import Estimand
from liftwise.stats.contrast import Contrast, Floats


@dataclass(frozen=True)
class Dose:
    """The effect of one more unit of the treatment, in a partially linear model."""

    contrast: Contrast
    units: int
    unexplained: float
    """The share of the treatment's variance that the covariates leave, and the estimate rests on."""
    sensitivity: Sensitivity


@dataclass(frozen=True)
class Instrumented:
    """An instrumented effect, with all that the Anderson–Rubin test needs at any level."""

    contrast: Contrast
    """Its variance is the usual one, which weak instruments make misleading."""
    units: int
    on_compliers: bool
    """The average effect on compliers; otherwise the slope of a partially linear model."""
    first_stage_f: float | None
    """Robust to unequal variances and clusters. None where the instruments fix the treatment exactly."""
    classical_f: float | None
    first_stage: tuple[float, ...]
    """With one instrument, its effect on the treatment: the share of compliers where both are binary."""
    reduced_form: tuple[float, ...]
    covariance: tuple[tuple[float, ...], ...]
    """Of the reduced form followed by the first stage."""

    def p_value(self, effect: float = 0.0) -> float:
        """The Anderson–Rubin test that the effect has this value."""
        return float(self._p_values(np.array([effect]))[0])

    def confidence_set(self, alpha: float) -> tuple[tuple[float | None, float | None], ...]:
        """The effects not rejected, as intervals in order, with None for no bound.

        It is empty where several instruments disagree about the effect.
        """
        centre, scale = self.contrast.effect, self.contrast.se
        if scale == 0:
            return ((centre, centre),)

        def accepted(angles: Floats) -> Floats:
            return (self._p_values(centre + scale * np.tan(angles)) >= alpha).astype(float)

        angles = np.linspace(-1, 1, 4001) * (np.pi / 2 - 1e-9)
        inside = accepted(angles)
        changes = np.flatnonzero(np.diff(inside))
        low, high = angles[changes], angles[changes + 1]
        for _ in range(45):
            middle = (low + high) / 2
            same = accepted(middle) == inside[changes]
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        ends = [None] * int(inside[0]) + (centre + scale * np.tan(low)).tolist() + [None] * int(inside[-1])
        return tuple(zip(ends[::2], ends[1::2], strict=True))

    def _p_values(self, effects: Floats) -> Floats:
        count = len(self.first_stage)
        mix = np.column_stack([np.ones(len(effects)), -effects])
        gaps = mix @ np.array([self.reduced_form, self.first_stage])
        blocks = np.array(self.covariance).reshape(2, count, 2, count)
        variances = np.einsum("ea,aibj,eb->eij", mix, blocks, mix)
        statistic = np.einsum("ei,eij,ej->e", gaps, np.linalg.pinv(variances, hermitian=True), gaps)
        certain = ~variances.any(axis=(1, 2)) & gaps.any(axis=1)
        return np.where(certain, 0.0, fdtrc(count, self.contrast.df, np.maximum(statistic, 0) / count))


def dose(sample: Sample, outcome: Floats, treatment: Floats) -> Dose:
    """Regress what the features leave of the outcome on what they leave of the treatment."""
    kept = observed(outcome, treatment)
    sample, y, d = sample.only(kept), outcome[kept].astype(float), treatment[kept].astype(float)
    inflation, df = _freedom(sample, 1)
    left = _varying_residual(sample, d, "treatment")
    # The second pass models the outcome net of the dose, so errors in the dose's model cannot shrink it.
    effect = 0.0
    for _ in range(2):
        net = y - effect * d
        noise = net - regress(sample, net).held_out[:, 0]
        step = float(left @ noise / (left @ left))
        effect, noise = effect + step, noise - step * left
    influence = np.bincount(sample.groups, left * noise) / (left @ left)
    contrast = Contrast(effect, inflation * float(influence @ influence), df)
    scale = float(noise.std() / left.std())
    sensitivity = dose_sensitivity(sample, y, d, contrast, scale)
    return Dose(contrast, len(y), min(float(left.var() / d.var()), 1.0), sensitivity)


def instrumented(sample: Sample, outcome: Floats, treatment: Floats, instruments: Floats) -> Instrumented:
    """`instruments` is units × instruments. One binary one with a 0/1 treatment gives the compliers' effect."""
    instruments = instruments.reshape(len(outcome), -1)
    kept = observed(outcome, treatment, *instruments.T)
    sample, z = sample.only(kept), instruments[kept].astype(float)
    y, d = outcome[kept].astype(float), treatment[kept].astype(float)
    _freedom(sample, z.shape[1])
    if z.shape[1] == 1 and len(values := np.unique(z)) == 2 and len(np.unique(d)) == 2:
        labels = [f"instrument = {value:g}" for value in values]
        return compliers(PropensityModel(sample, (z[:, 0] == values[1]).astype(np.int64), labels), y, d)
    d = _varying_residual(sample, d, "treatment")
    z = np.column_stack([_varying_residual(sample, column, "instrument") for column in z.T])
    if z.shape[1] > 1:
        z = z @ whitener(z)
    y = y - regress(sample, y).held_out[:, 0]
    count, sizes = z.shape[1], (z**2).sum(axis=0)
    inflation, df = _freedom(sample, count)
    reduced, first = y @ z / sizes, d @ z / sizes
    misses = [y - z @ reduced, d - z @ first]
    influence = totals(np.hstack([z * miss[:, None] / sizes for miss in misses]), sample.groups)
    fitted = z @ first
    _require_first_stage(float(fitted.std()), d)
    effect = float(fitted @ y / (fitted @ d))
    errors = np.bincount(sample.groups, fitted * (y - effect * d)) / (fitted @ d)
    contrast = Contrast(effect, _freedom(sample, 1)[0] * float(errors @ errors), df)
    classical = _f(np.sum(fitted**2) / count, np.sum(misses[1] ** 2) / (len(y) - sample.width - count))
    return _record(contrast, len(y), False, classical, reduced, first, influence * np.sqrt(inflation))


def compliers(
    propensity: PropensityModel, outcome: Floats, treatment: Floats, variant: int = 1, estimand: Estimand = "ate"
) -> Instrumented:
    """The arm as the instrument: its doubly robust effect on the outcome over its effect on the treatment."""
    kept = observed(outcome, treatment)
    propensity, d = propensity.only(kept), treatment[kept]
    taken = propensity.aipw(d, estimand)
    stages = [propensity.aipw(outcome[kept], estimand).means(variant), taken.means(variant)]
    reduced, first = (np.array([treated.value - control.value]) for control, treated in stages)
    _require_first_stage(float(first[0]), d)
    influence = np.column_stack([treated.influence - control.influence for control, treated in stages])
    effect = float(reduced[0] / first[0])
    errors = influence @ np.array([1, -effect]) / first[0]
    contrast = Contrast(effect, float(errors @ errors), stages[0][1].against(stages[0][0]).df)
    pair = np.isin(propensity.arms, (0, variant))
    noise = np.sum(taken.residuals()[pair] ** 2) / (pair.sum() - 2)
    weights = propensity.weights(estimand, variant)
    spread = sum(
        np.mean(weights[rows] ** 2) / rows.sum() for rows in (propensity.arms == 0, propensity.arms == variant)
    )
    classical = _f(first[0] ** 2, noise * spread)
    return _record(contrast, int(pair.sum()), len(np.unique(d)) == 2, classical, reduced, first, influence)


def _record(
    contrast: Contrast,
    units: int,
    on_compliers: bool,
    classical_f: float | None,
    reduced: Floats,
    first: Floats,
    influence: Floats,
) -> Instrumented:
    covariance = influence.T @ influence
    # With several instruments, which are orthonormal here, this is Montiel Olea and Pflueger's effective F.
    robust_f = _f(np.sum(first**2), np.diag(covariance)[len(first) :].sum())
    slopes = tuple(first.tolist()), tuple(reduced.tolist())
    rows = tuple(tuple(row) for row in covariance.tolist())
    return Instrumented(contrast, units, on_compliers, robust_f, classical_f, *slopes, rows)


def _f(signal: float | np.floating, noise: float | np.floating) -> float | None:
    return float(signal / noise) if noise > 1e-18 * signal else None


def _freedom(sample: Sample, slopes: int) -> tuple[float, float]:
    """The small-sample factor of a robust variance (HC1, or CR1 with clusters) and the degrees of freedom."""
    n = len(sample)
    if n < FEWEST_UNITS * (not sample.is_linear) or n <= slopes + 1 or n <= sample.width + slopes:
        raise Unestimable(f"{n} units are too few for this model. Collect more, or use fewer covariates.")
    left = n - sample.width - slopes
    if sample.clusters is None:
        return n / left, float(left)
    count = int(sample.groups.max()) + 1
    if count <= slopes + 1:
        raise Unestimable(f"There are {count} clusters, and an error needs {slopes + 2}. Add clusters.")
    return count / (count - 1) * (n - 1) / left, count - 1.0


def _varying_residual(sample: Sample, values: Floats, role: str) -> Floats:
    if np.ptp(values) == 0:
        raise Unestimable(f"The {role} is {values[0]:g} for every unit, so it shows nothing. Check its column.")
    left = sample.residual(values)
    if left.var() < (1e-12 if sample.is_linear else 1e-4) * values.var():
        raise Unestimable(
            f"The covariates determine the {role}, so nothing is left to learn from. "
            "Remove the covariate that repeats it."
        )
    return np.asarray(left - left.mean())


def _require_first_stage(moved: float, treatment: Floats) -> None:
    if np.ptp(treatment) == 0 or abs(moved) <= 1e-12 * treatment.std():
        raise Unestimable("The instrument does not move the treatment at all, so it shows nothing. Use another.")
