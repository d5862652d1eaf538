"""Intervals, p-values and standings for every contrast, family by family."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from liftwise.conclude.candidates import Candidate
from liftwise.definitions.models import Experiment
from liftwise.definitions.plan import Outcome
from liftwise.errors import Unestimable
from liftwise.results.result import Effect, SegmentTest, Standing
from liftwise.stats.causal import Instrumented
from liftwise.stats.contrast import Contrast
from liftwise.stats.inference import Look, adjust_p_values, heterogeneity, lift, with_safe_variance


def judge(
    experiment: Experiment,
    candidates: Sequence[Candidate],
    looks: Mapping[str, Look],
    uneven: Mapping[tuple[str, str], str],
) -> list[Effect]:
    """`uneven` says, by (metric, variant), why a result may rest on who is missing rather than on the metric.

    Primary metrics and arms are corrected together. Guardrails must all clear, which needs no correction.
    Secondary metrics, and segments, are each a family under false discovery control.
    """
    families: dict[tuple[str, str], list[int]] = defaultdict(list)
    candidates = [_guarded(each, looks[each.outcome.name]) for each in candidates]
    for index, each in enumerate(candidates):
        tier = "headline" if each.effect.headline else each.effect.method
        families[tier, "segments" if each.effect.segment else each.outcome.role].append(index)
    effects = [each.effect for each in candidates]
    for (_, family), members in families.items():
        method = {"primary": experiment.correction, "guardrail": "none"}.get(family, "bh")
        # A primary test that cannot be made yet still holds its share of alpha.
        members = [index for index in members if candidates[index].contrast or family == "primary"]
        raw = [_p_value(candidates[index], looks[candidates[index].outcome.name]) for index in members]
        adjusted, level = adjust_p_values(raw, experiment.alpha, "none" if experiment.correction == "none" else method)
        for index, p in zip(members, adjusted, strict=True):
            if (each := candidates[index]).contrast:
                effect = _with_interval(each, each.contrast, looks[each.outcome.name], level)
                effects[index] = _with_standing(each.outcome, replace(effect, p_value=p), uneven)
    return effects


def _guarded(candidate: Candidate, look: Look) -> Candidate:
    if candidate.contrast is None:
        return candidate
    effect = replace(candidate.effect, se=candidate.contrast.se)
    with suppress(Unestimable):
        effect = replace(effect, lift=lift(candidate.contrast, 0)[0])
    try:
        return replace(candidate, effect=effect, contrast=with_safe_variance(candidate.contrast, look))
    except Unestimable as reason:
        return replace(candidate, effect=replace(effect, se=effect.se or None, reason=str(reason)), contrast=None)


def _p_value(candidate: Candidate, look: Look) -> float:
    if candidate.instrumented:
        return look.spent(candidate.instrumented.p_value())
    return (
        look.p_value(candidate.contrast.effect / candidate.contrast.se, candidate.contrast.df)
        if candidate.contrast
        else 1.0
    )


def _with_interval(candidate: Candidate, contrast: Contrast, look: Look, alpha: float) -> Effect:
    if candidate.instrumented:
        return _anderson_rubin(candidate.effect, candidate.instrumented, look.level(alpha))
    critical = look.critical(alpha, contrast.df)
    reach = critical * contrast.se
    effect = replace(candidate.effect, ci_low=contrast.effect - reach, ci_high=contrast.effect + reach)
    try:
        _, bounds = lift(contrast, critical)
    except Unestimable as reason:
        return replace(effect, reason=str(reason))
    if bounds is None:
        return replace(effect, reason="The control's mean could be 0, so the lift's interval is unbounded.")
    return replace(effect, lift_low=bounds[0], lift_high=bounds[1])


def _anderson_rubin(effect: Effect, fit: Instrumented, alpha: float) -> Effect:
    pieces = fit.confidence_set(alpha)
    if not pieces:
        return replace(effect, reason="The instruments disagree: no effect fits them all. At least one is not valid.")
    low, high = pieces[0][0], pieces[-1][1]
    if low is None or high is None:
        return replace(effect, reason="The instrument is too weak: the interval is unbounded.")
    return replace(
        effect, ci_low=low, ci_high=high, reason="An instrumented effect has no baseline, so no relative lift."
    )


def _with_standing(outcome: Outcome, effect: Effect, uneven: Mapping[tuple[str, str], str]) -> Effect:
    if effect.ci_low is None or effect.ci_high is None:
        return effect
    guards = outcome.role == "guardrail" and effect.segment is None
    standing = guardrail_state(outcome, effect) if guards else None
    if standing is None:
        worst, best = _as_gain(outcome, effect.ci_low, effect.ci_high)
        standing = "win" if worst > 0 else "loss" if best < 0 else "unclear"
    if (reason := uneven.get((effect.metric, effect.variant))) and standing in ("win", "cleared"):
        return replace(effect, standing="not_ruled_out" if guards else "unclear", reason=reason)
    return replace(effect, standing=standing)


def guardrail_state(outcome: Outcome, effect: Effect) -> Standing | None:
    """Cleared or breached only where the whole interval is on one side of the margin."""
    if outcome.margin is None:
        return None
    if effect.ci_low is None or effect.ci_high is None:
        return "not_ruled_out"
    if effect.lift_low is not None and effect.lift_high is not None:
        worst, best = (gain + outcome.margin for gain in _as_gain(outcome, effect.lift_low, effect.lift_high))
    else:
        allowed = outcome.margin * abs(effect.control_mean or 0.0)
        worst, best = (gain + allowed for gain in _as_gain(outcome, effect.ci_low, effect.ci_high))
    return "cleared" if worst > 0 else "breached" if best < 0 else "not_ruled_out"


def _as_gain(outcome: Outcome, low: float, high: float) -> tuple[float, float]:
    return (low, high) if outcome.metric.direction == "increase" else (-high, -low)


def segment_tests(
    experiment: Experiment, candidates: Sequence[Candidate], looks: Mapping[str, Look]
) -> list[SegmentTest]:
    """Whether a segment's levels differ in the absolute effect, under false discovery control."""
    levels: dict[tuple[str, str, str], list[Contrast]] = defaultdict(list)
    for each in candidates:
        if each.effect.headline and each.effect.segment:
            contrast = _guarded(each, looks[each.outcome.name]).contrast
            levels[each.effect.metric, each.effect.variant, each.effect.segment] += [contrast] if contrast else []
    raw = {key: looks[key[0]].spent(p) for key, each in levels.items() if (p := heterogeneity(each)) is not None}
    adjusted, _ = adjust_p_values(
        list(raw.values()), experiment.alpha, "none" if experiment.correction == "none" else "bh"
    )
    p_values = dict(zip(raw, adjusted, strict=True))
    return [SegmentTest(*key, p_values.get(key), p_values.get(key, 1) < experiment.alpha) for key in levels]
