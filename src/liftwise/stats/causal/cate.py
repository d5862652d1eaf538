"""Who responds: a model of the effect, and held-out evidence on whether to believe it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import chdtrc, stdtr

from liftwise.errors import Unestimable
from liftwise.stats.causal.auto import blend
from liftwise.stats.causal.encoding import snap
from liftwise.stats.causal.learners import Regression, Sample, regress
from liftwise.stats.causal.linear import whitener
from liftwise.stats.causal.rule import Rule, learn_rule
from liftwise.stats.causal.scores import Scores, totals
from liftwise.stats.causal.targeting import Targeting, quantile_groups, targeting
from liftwise.stats.causal.threads import together
from liftwise.stats.contrast import Contrast, Floats, Ints

FEWEST_UNITS, FEWEST_CLUSTERS = 50, 5
"""In each arm."""
PROJECTION_LEVELS = 12
CLEAR_RISE = 3.0


@dataclass(frozen=True)
class Group:
    units: int
    predicted: float
    contrast: Contrast


@dataclass(frozen=True)
class Slope:
    """One coefficient of the best linear projection: per unit of a number, or against the commonest level."""

    feature: str
    term: str
    contrast: Contrast


@dataclass(frozen=True)
class Heterogeneity:
    """How one variant's effect differs between units."""

    p_value: float
    """Of the hypothesis that the effect is the same for all."""
    average: Contrast
    groups: tuple[Group, ...]
    """Quintiles of the held-out prediction, lowest first; for a band, see `joint_critical_value`."""
    targeting: Targeting
    """In terms of benefit: where lower is better, a fall counts as a gain."""
    projection: tuple[Slope, ...]
    importance: tuple[tuple[str, float], ...]
    """Each feature's share of the change in predictions when features are shuffled, largest first."""
    rule: Rule


@dataclass(frozen=True, eq=False)
class EffectModel:
    """Predicts a unit's effect. It holds fitted models, and is not for storing."""

    features: tuple[str, ...]
    intercept: float
    parts: tuple[tuple[float, Callable[[pd.DataFrame], Floats]], ...]

    def predict(self, features: pd.DataFrame) -> Floats:
        """An unseen category is read as a missing one."""
        effects = np.full(len(features), self.intercept)
        for share, part in self.parts if len(features) else ():
            effects += share * part(features)
        return effects


def cate(
    scores: Scores,
    variant: int = 1,
    modifiers: Sequence[str] | None = None,
    *,
    cost: float = 0.0,
    lower_is_better: bool = False,
) -> tuple[Heterogeneity, EffectModel]:
    """From doubly robust scores, over all their units whatever their estimand.

    `modifiers` are the features that the effect may vary by (default: all). `cost` is that of treating one
    unit, in the outcome's units.
    """
    propensity, scores = scores.propensity, replace(scores, estimand="ate")
    sample = _modifier_sample(scores, variant, modifiers)
    by_arm = scores.by_arm()
    effects = by_arm[:, variant] - by_arm[:, 0]
    precision = np.ones(len(effects))
    # Weights that depend on more than the modifiers would change what is being estimated.
    if sample is propensity.sample and not propensity.is_logged:
        precision = 1 / (1 / propensity.probabilities[:, [0, variant]]).sum(axis=1)
    model, held_out = _fit(scores, sample, variant, effects, precision / precision.mean())
    sign = -1.0 if lower_is_better else 1.0
    priority = snap((held_out - held_out.mean()) / (effects.std() or 1.0), 20)
    rise = _rise(priority, effects, precision, sample.groups)
    # Two folds each train the other's model, so every pair of units counts twice. Where the ranking is
    # noise that doubles the variance along it; the clearer the signal, the less it adds.
    held_out_p = float(stdtr(sample.groups.max(), -rise / np.sqrt(2))) if rise else 1.0
    extra = CLEAR_RISE / max(rise, CLEAR_RISE)
    (projection, linear_p), rule, curve, groups, importance = together(
        lambda: _projection(sample, effects, precision),
        lambda: learn_rule(sample, propensity.arms, sign * effects, cost),
        lambda: targeting(sign * priority, sign * effects, sample.groups, inflation=1 + extra),
        lambda: _groups(scores, variant, priority, held_out, inflation=1 + extra / 2),
        lambda: _importance(model, sample),
    )
    p_value = min(1.0, 2 * min(linear_p, held_out_p))
    return Heterogeneity(p_value, scores.contrast(variant), groups, curve, projection, importance, rule), model


def _modifier_sample(scores: Scores, variant: int, modifiers: Sequence[str] | None) -> Sample:
    propensity, sample = scores.propensity, scores.propensity.sample
    if scores.denominator is not None:
        raise Unestimable("A ratio has no effect on a single unit. Ask who responds on its numerator.")
    propensity.require(propensity.arms, sample.groups, (0, variant), FEWEST_UNITS)
    for arm in (0, variant) if sample.clusters is not None else ():
        if (count := len(np.unique(sample.groups[propensity.arms == arm]))) < FEWEST_CLUSTERS:
            raise Unestimable(
                f"Arm {propensity.labels[arm]} has {count} clusters, and comparing groups of units needs "
                f"{FEWEST_CLUSTERS}. Read the average effect."
            )
    names = list(sample.features.columns)
    if unknown := [name for name in modifiers or () if name not in names]:
        raise Unestimable(f"{', '.join(unknown)} is not among the covariates. Add it to them.")
    others = [c.name for c in sample.encoding.columns if modifiers is not None and c.name not in modifiers]
    sample = sample.without(others) if others else sample
    if not sample.encoding.columns:
        raise Unestimable("No feature varies, so the effect has nothing to vary by. Name some covariates.")
    return sample


def _fit(
    scores: Scores, sample: Sample, variant: int, effects: Floats, precision: Floats
) -> tuple[EffectModel, Floats]:
    """Blends a regression of the scores with the outcome model's own difference between the arms."""
    direct = regress(sample, effects, weights=precision, of_scores=True, strata=scores.propensity.arms)
    candidates = [(direct, np.ones(1))]
    if scores.model is not None and sample is scores.propensity.sample and not sample.is_linear:
        difference = np.zeros(len(scores.propensity.labels))
        difference[[0, variant]] = -1, 1
        candidates.append((scores.model, difference))
    centred = np.column_stack([_centred(fit, mix) for fit, mix in candidates])
    one_arm = np.zeros(len(effects), np.int64)
    shares = blend(centred, effects, precision, one_arm)[1]
    # The average is the doubly robust one; the candidates say only how units differ from it.
    levels = np.array([np.mean(fit.held_out @ mix) for fit, mix in candidates])
    level = float(np.average(effects - centred @ shares, weights=precision))
    pairs = zip(shares.tolist(), candidates, strict=True)
    parts = tuple((share, partial(_mix, fit.predict, mix)) for share, (fit, mix) in pairs if share > 0.01)
    names = tuple(column.name for column in sample.encoding.columns)
    held_out, folds = np.full(len(effects), level), direct.splits[0]
    for fold in range(folds.max() + 1):
        rest = folds != fold
        others = blend(centred[rest], effects[rest], precision[rest], one_arm[rest])[1]
        held_out[~rest] += centred[~rest] @ np.maximum(others, 0.01)
    return EffectModel(names, level - float(levels @ (shares * (shares > 0.01))), parts), held_out


def _mix(predict: Callable[[pd.DataFrame], Floats], mix: Floats, features: pd.DataFrame) -> Floats:
    return predict(features) @ mix


def _centred(fit: Regression, mix: Floats) -> Floats:
    """Held-out predictions less their fold's mean, which is high exactly when the fold's own scores are low."""
    pairs = zip(fit.by_split @ mix, fit.splits, strict=True)
    centred = [values - (np.bincount(folds, values) / np.bincount(folds))[folds] for values, folds in pairs]
    return np.asarray(np.mean(centred, axis=0))


def _rise(priority: Floats, effects: Floats, precision: Floats, groups: Ints) -> float:
    """How steeply the scores rise with the held-out predictions, in standard errors that ignore the folds."""
    x, y = (values - np.average(values, weights=precision) for values in (priority, effects))
    products = np.bincount(groups, precision * x * y)
    return float(products.sum() / np.linalg.norm(products)) if products.any() else 0.0


def _projection(sample: Sample, effects: Floats, precision: Floats) -> tuple[tuple[Slope, ...], float]:
    """Least squares of the scores on the features, and the score test that every slope is 0."""
    encoding, groups = sample.encoding, sample.groups
    parts = encoding.parts(PROJECTION_LEVELS)
    x = encoding.expand(sample.table, PROJECTION_LEVELS).astype(float)
    n, count = len(x), int(groups.max()) + 1
    x -= x.mean(axis=0)
    gram = x.T @ x
    # An indicator that few units have is left with the commonest level: its error could not be trusted.
    wanted = [i for i, (_, part) in enumerate(parts) if part != 0 and gram[i, i] > min(10, n / 20)]
    used = _independent(gram, wanted)[: max(count // 5, 1)]
    if not used:
        return (), 1.0
    x, inverse = x[:, used], np.linalg.inv(gram[np.ix_(used, used)])
    slopes = inverse @ (x.T @ (effects - effects.mean()))
    left = effects - effects.mean() - x @ slopes
    df = float(max(count - len(used) - 1, 1))
    misses = totals(x * left[:, None], groups)
    variances = np.maximum(np.diag(inverse @ (misses.T @ misses) @ inverse), 0) * count / df
    rows = []
    for position, slope, variance in zip(used, slopes, variances, strict=True):
        index, part = parts[position]
        scale = encoding.columns[index].scale if part is None else 1.0
        contrast = Contrast(float(slope / scale), float(variance / scale**2), df)
        rows.append(Slope(str(encoding.columns[index].name), encoding.label(index, part), contrast))
    x -= precision @ x / precision.sum()
    x *= (precision * (effects - np.average(effects, weights=precision)) / (effects.std() or 1.0))[:, None]
    products = totals(x, groups)
    return tuple(rows), float(chdtrc(len(used), np.sum((products.sum(axis=0) @ whitener(products)) ** 2)))


def _independent(gram: Floats, wanted: list[int]) -> list[int]:
    """In order, the columns that earlier ones do not determine."""
    left, kept = gram.copy(), []
    for index in wanted:
        if left[index, index] > 1e-8 * gram[index, index]:
            kept.append(index)
            left -= np.outer(left[index], left[index]) / left[index, index]
    return kept


def _groups(scores: Scores, variant: int, priority: Floats, held_out: Floats, inflation: float) -> tuple[Group, ...]:
    """Quintiles, or fewer groups where one would lack an arm."""
    for count in (5, 3, 2):
        codes = quantile_groups(priority, count)
        members = [codes == code for code in range(codes.max() + 1)]
        try:
            contrasts = [treated.against(control) for control, treated in (scores.means(variant, m) for m in members)]
        except Unestimable:
            continue
        contrasts = [replace(found, variance=found.variance * inflation) for found in contrasts]
        pairs = zip(members, contrasts, strict=True)
        return tuple(Group(int(rows.sum()), float(held_out[rows].mean()), found) for rows, found in pairs)
    return ()


def _importance(model: EffectModel, sample: Sample) -> tuple[tuple[str, float], ...]:
    generator = np.random.default_rng(sample.seed)
    names = model.features
    size = min(len(sample), 300, max(6_000 // len(names), 80))
    rows = generator.choice(len(sample), size, replace=False)
    shuffled = np.roll(rows, 1)
    # One block of rows as they are, then one block for each feature, with that feature from other units.
    blocks = {name: np.concatenate([rows, *(shuffled if other == name else rows for other in names)]) for name in names}
    frame = pd.DataFrame({name: sample.features[name].array[taken] for name, taken in blocks.items()})
    predictions = model.predict(frame).reshape(-1, size)
    changes = np.mean((predictions[1:] - predictions[0]) ** 2, axis=1)
    shares = changes / (changes.sum() or 1.0)
    return tuple((str(names[index]), float(shares[index])) for index in np.argsort(-shares, kind="stable"))
