"""Who responds: a model of the effect, and held-out evidence on whether to believe it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import stdtr

from liftwise.errors import Unestimable
from liftwise.stats.causal.projection import ProjectionSlope, linear_projection
from liftwise.stats.causal.propensity import PropensityModel
from liftwise.stats.causal.rule import TreatmentRule, learn_rule
from liftwise.stats.causal.scores import Scores
from liftwise.stats.causal.targeting import Targeting, quantile_groups, targeting
from liftwise.stats.contrast import Contrast, Floats, Ints
from liftwise.stats.learners.calibration import blend
from liftwise.stats.learners.crossfit import Regression, regress
from liftwise.stats.learners.encoding import round_to_bits
from liftwise.stats.learners.sample import Sample
from liftwise.stats.learners.threads import run_together
from liftwise.stats.linear_algebra import Mask

FEWEST_UNITS, FEWEST_CLUSTERS = 50, 5
"""Each arm needs this many units, and this many clusters if there are any."""
CLEAR_RISE = 3.0
"""From this value of `_rise_statistic` up, the allowance for folds that train each other starts to shrink."""
LEAST_SHARE = 0.01
"""A candidate with a smaller share of the blend is left out of the model."""
PRIORITY_BITS = 20
"""Standardised predictions are rounded to this many binary places, so that rounding error cannot break a tie."""
GROUP_COUNTS = (5, 3, 2)
"""The numbers of quantile groups to try, in order."""
MOST_SHUFFLED_UNITS, FEWEST_SHUFFLED_UNITS, SHUFFLED_PREDICTIONS = 300, 80, 6_000
"""Importance is measured on as many units, within these limits, as keeps units × features to the last number."""


@dataclass(frozen=True)
class EffectGroup:
    """Units with similar predicted effects: their mean prediction, and the effect that was measured among them."""

    units: int
    predicted: float
    contrast: Contrast


@dataclass(frozen=True)
class Heterogeneity:
    """How one variant's effect differs between units."""

    p_value: float
    """The p-value of the hypothesis that the effect is the same for all units."""
    average: Contrast
    groups: tuple[EffectGroup, ...]
    """Quintiles of the held-out prediction, lowest first. `joint_critical_value` gives joint intervals."""
    targeting: Targeting
    """What treating the top-ranked units gains. Where lower is better, a fall counts as a gain."""
    projection: tuple[ProjectionSlope, ...]
    importance: tuple[tuple[str, float], ...]
    """Each feature's share of the change in predictions when features are shuffled, largest first."""
    rule: TreatmentRule


@dataclass(frozen=True, eq=False)
class EffectModel:
    """Predicts a unit's effect. It holds fitted models, and is not for storing."""

    features: tuple[str, ...]
    intercept: float
    parts: tuple[tuple[float, Callable[[pd.DataFrame], Floats]], ...]
    """The models that are blended, each with its share."""

    def predict(self, features: pd.DataFrame) -> Floats:
        """Predicts the effect for each row. An unseen category is read as a missing one."""
        effects = np.full(len(features), self.intercept)
        if len(features) == 0:
            return effects
        for share, part in self.parts:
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
    """Estimates conditional average treatment effects from doubly robust scores, over all their units.

    `modifiers` are the features that the effect may vary by (default: all). `cost` is that of treating one unit, in the
    outcome's units. Returns a summary that can be stored, and a model that predicts for new units.
    """
    propensity, scores = scores.propensity, replace(scores, estimand="ate")
    sample = _modifier_sample(scores, variant, modifiers)
    by_arm = scores.by_arm()
    effects = by_arm[:, variant] - by_arm[:, 0]
    precision = _score_precision(propensity, sample, variant)
    model, held_out = _fit_effect_model(scores, sample, variant, effects, precision / precision.mean())
    sign = -1.0 if lower_is_better else 1.0
    priority = round_to_bits((held_out - held_out.mean()) / (effects.std() or 1.0), PRIORITY_BITS)
    rise = _rise_statistic(priority, effects, precision, sample.cluster_ids)
    # Two folds each train the other's model, so every pair of units counts twice. Where the ranking is
    # noise that doubles the variance along it; the clearer the signal, the less it adds.
    df = sample.cluster_ids.max()  # The number of clusters, less one.
    rise_p_value = float(stdtr(df, -rise / np.sqrt(2))) if rise else 1.0
    added_variance = CLEAR_RISE / max(rise, CLEAR_RISE)
    (projection, linear_p_value), rule, curve, groups, importance = run_together(
        lambda: linear_projection(sample, effects, precision),
        lambda: learn_rule(sample, propensity.arms, sign * effects, cost),
        lambda: targeting(sign * priority, sign * effects, sample.cluster_ids, inflation=1 + added_variance),
        # Only part of a group's error lies along the ranking, so a group gets half of the allowance.
        lambda: _effect_groups(scores, variant, priority, held_out, inflation=1 + added_variance / 2),
        lambda: _permutation_importance(model, sample),
    )
    summary = Heterogeneity(
        p_value=min(1.0, 2 * min(linear_p_value, rise_p_value)),  # Bonferroni's correction for two tests.
        average=scores.contrast(variant),
        groups=groups,
        targeting=curve,
        projection=projection,
        importance=importance,
        rule=rule,
    )
    return summary, model


def _score_precision(propensity: PropensityModel, modifier_sample: Sample, variant: int) -> Floats:
    """Returns each effect score's relative precision, 1 / (1 / P(control) + 1 / P(variant)), to weight it by.

    Weights that depend on more than the modifiers would change what is being estimated. So all are 1 if some covariate
    is no modifier, and also if the two probabilities are not both known.
    """
    if modifier_sample is not propensity.sample or propensity.knows_only_received_arm:
        return np.ones(len(propensity.arms))
    return np.asarray(1 / (1 / propensity.probabilities[:, [0, variant]]).sum(axis=1))


def _modifier_sample(scores: Scores, variant: int, modifiers: Sequence[str] | None) -> Sample:
    """Returns the sample with only the features that the effect may vary by. Refuses data that is too thin."""
    propensity, sample = scores.propensity, scores.propensity.sample
    if scores.denominator is not None:
        raise Unestimable("A ratio has no effect on a single unit. Ask who responds on its numerator.")
    propensity.require_enough_units(propensity.arms, sample.cluster_ids, (0, variant), FEWEST_UNITS)
    if sample.clusters is not None:
        for arm in (0, variant):
            clusters = len(np.unique(sample.cluster_ids[propensity.arms == arm]))
            if clusters < FEWEST_CLUSTERS:
                raise Unestimable(
                    f"Arm {propensity.labels[arm]} has {clusters} clusters, and comparing groups of units needs "
                    f"{FEWEST_CLUSTERS}. Read the average effect."
                )
    if modifiers is not None:
        unknown = [name for name in modifiers if name not in sample.features.columns]
        if unknown:
            raise Unestimable(f"{', '.join(unknown)} is not among the covariates. Add it to them.")
        others = [column.name for column in sample.encoding.columns if column.name not in modifiers]
        if others:
            sample = sample.without(others)
    if not sample.encoding.columns:
        raise Unestimable("No feature varies, so the effect has nothing to vary by. Name some covariates.")
    return sample


def _fit_effect_model(
    scores: Scores, sample: Sample, variant: int, effects: Floats, precision: Floats
) -> tuple[EffectModel, Floats]:
    """Blends a regression of the effect scores with the outcome model's own difference between the arms.

    Returns the model, and each unit's held-out prediction, for which the blend too is fitted without the unit's fold.
    """
    score_regression = regress(
        sample, effects, weights=precision, values_are_effect_scores=True, strata=scores.propensity.arms
    )
    # Each candidate is a regression, with the signs that turn its columns into an effect.
    candidates = [(score_regression, np.ones(1))]
    if scores.model is not None and sample is scores.propensity.sample and not sample.uses_linear_learner:
        difference = np.zeros(len(scores.propensity.labels))
        difference[[0, variant]] = -1, 1
        candidates.append((scores.model, difference))
    centred = np.column_stack([_centred_within_folds(fit, signs) for fit, signs in candidates])
    one_arm = np.zeros(len(effects), np.int64)
    shares = blend(centred, effects, precision, one_arm).shares

    # The average is the doubly robust one; the candidates say only how units differ from it.
    average = float(np.average(effects - centred @ shares, weights=precision))
    intercept, blended_models = average, []
    for share, (fit, signs) in zip(shares.tolist(), candidates, strict=True):
        if share > LEAST_SHARE:
            blended_models.append((share, partial(_predict_effect, fit.predict, signs)))
            intercept -= share * float(np.mean(fit.held_out @ signs))

    held_out, folds = np.full(len(effects), average), score_regression.splits[0]
    for fold in range(folds.max() + 1):
        train = folds != fold
        fold_shares = blend(centred[train], effects[train], precision[train], one_arm[train]).shares
        # The floor keeps a ranking within the fold even where the blend would drop every candidate.
        held_out[~train] += centred[~train] @ np.maximum(fold_shares, LEAST_SHARE)
    names = tuple(column.name for column in sample.encoding.columns)
    return EffectModel(names, intercept, tuple(blended_models)), held_out


def _predict_effect(predict: Callable[[pd.DataFrame], Floats], signs: Floats, features: pd.DataFrame) -> Floats:
    """Combines a regression's predictions for each arm into a predicted effect."""
    return predict(features) @ signs


def _centred_within_folds(fit: Regression, signs: Floats) -> Floats:
    """Returns held-out effect predictions less their fold's mean, which is high when the fold's own scores are low."""
    pairs = zip(fit.by_split @ signs, fit.splits, strict=True)
    centred = [values - (np.bincount(folds, values) / np.bincount(folds))[folds] for values, folds in pairs]
    return np.asarray(np.mean(centred, axis=0))


def _rise_statistic(priority: Floats, effects: Floats, precision: Floats, cluster_ids: Ints) -> float:
    """Measures how steeply the scores rise with the held-out predictions, in standard errors that ignore the folds.

    It is the score statistic Σ c / √(Σ c²), where c is a cluster's weighted sum of centred priority × centred score.
    """
    centred_priority = priority - np.average(priority, weights=precision)
    centred_effects = effects - np.average(effects, weights=precision)
    cluster_products = np.bincount(cluster_ids, precision * centred_priority * centred_effects)
    return float(cluster_products.sum() / np.linalg.norm(cluster_products)) if cluster_products.any() else 0.0


def _effect_groups(
    scores: Scores, variant: int, priority: Floats, held_out: Floats, inflation: float
) -> tuple[EffectGroup, ...]:
    """Estimates the effect in each quintile of the predictions, or in fewer groups if a quintile lacks an arm."""

    def group(members: Mask) -> EffectGroup:
        control, treated = scores.means(variant, members)
        contrast = treated.against(control)
        contrast = replace(contrast, variance=contrast.variance * inflation)
        return EffectGroup(int(members.sum()), float(held_out[members].mean()), contrast)

    for count in GROUP_COUNTS:
        codes = quantile_groups(priority, count)
        try:
            return tuple(group(codes == code) for code in range(codes.max() + 1))
        except Unestimable:
            continue
    return ()


def _permutation_importance(model: EffectModel, sample: Sample) -> tuple[tuple[str, float], ...]:
    """Shuffles each feature in turn, and returns each one's share of the change in predictions, largest first."""
    generator = np.random.default_rng(sample.seed)
    names = model.features
    size = min(len(sample), MOST_SHUFFLED_UNITS, max(SHUFFLED_PREDICTIONS // len(names), FEWEST_SHUFFLED_UNITS))
    rows = generator.choice(len(sample), size, replace=False)
    shuffled = np.roll(rows, 1)
    # One block of rows as they are, then one block for each feature, with that feature from other units.
    blocks = {name: np.concatenate([rows, *(shuffled if other == name else rows for other in names)]) for name in names}
    frame = pd.DataFrame({name: sample.features[name].array[taken] for name, taken in blocks.items()})
    predictions = model.predict(frame).reshape(-1, size)
    unshuffled, by_shuffled_feature = predictions[0], predictions[1:]
    changes = np.mean((by_shuffled_feature - unshuffled) ** 2, axis=1)
    shares = changes / (changes.sum() or 1.0)
    return tuple((str(names[index]), float(shares[index])) for index in np.argsort(-shares, kind="stable"))
