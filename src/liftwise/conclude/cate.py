"""Intervals and p-values for the models of who responds (the conditional average treatment effect, CATE)."""

from collections.abc import Iterator, Mapping, Sequence

from liftwise.conclude.intervals import interval, within
from liftwise.definitions.models import Experiment
from liftwise.results.evidence import CateEvidence
from liftwise.results.result import CateSummary
from liftwise.stats.causal import joint_critical_value
from liftwise.stats.inference import Look, adjust_p_values


def cate_summaries(
    experiment: Experiment, models: Sequence[CateEvidence], looks: Mapping[str, Look]
) -> Iterator[CateSummary]:
    """One summary for each model. Their tests of whether the effect varies are corrected together."""
    alpha = experiment.alpha
    raw = [looks[model.metric].spent(model.found.p_value) if model.found else 1.0 for model in models]
    adjusted, _ = adjust_p_values(raw, alpha, experiment.correction)
    for model, p_value in zip(models, adjusted, strict=True):
        if (found := model.found) is None:
            yield CateSummary(model.metric, model.variant, model.reason)
            continue
        groups = [group.contrast for group in found.groups]
        curve = zip(found.targeting.shares, found.targeting.gains, strict=True)
        yield CateSummary(
            model.metric,
            model.variant,
            p_value=p_value,
            differs=p_value < alpha,
            groups=tuple(within(group, joint_critical_value(alpha, len(groups), group.df)) for group in groups),
            curve=tuple((share, interval(gain, alpha)) for share, gain in curve),
            rate=interval(found.targeting.rate, alpha),
            qini=interval(found.targeting.qini, alpha),
            projection=tuple((slope.term, interval(slope.contrast, alpha)) for slope in found.projection),
            importance=found.importance,
            rule=found.rule.text,
            rule_share=found.rule.share,
            rule_over_nobody=interval(found.rule.over_nobody, alpha),
            rule_over_everybody=interval(found.rule.over_everybody, alpha),
        )
