"""Which design and method an experiment's keys add up to, and the combinations that have no meaning."""

from liftwise.definitions.models import Experiment, Method
from liftwise.definitions.suggestions import suggest
from liftwise.definitions.values import label_value
from liftwise.errors import WrongKey

ADOPTION_ARMS = ("not_adopted", "adopted")
MAX_ARMS = 50
CHECKS = (
    "sample_ratio",
    "sample_ratio_by_segment",
    "entry_times",
    "inclusion",
    "multiple_arms",
    "unknown_arms",
    "missing_ids",
    "exposed_before_start",
    "pre_period_balance",
    "unjoined_events",
    "stale_source",
    "dominant_units",
    "overlap",
    "balance",
    "effective_sample_size",
    "weight_concentration",
    "revealing_covariate",
    "placebo",
    "sensitivity",
    "instrument_strength",
    "population_coverage",
    "policy_support",
)


def is_randomized(experiment: Experiment) -> bool:
    return experiment.design == "randomized" or (experiment.design is None and experiment.variant is not None)


def methods_of(experiment: Experiment) -> tuple[Method, ...]:
    """The methods that fit the design, the default first."""
    if experiment.instruments:
        return ("iv",)
    if experiment.treatment and not experiment.variant:
        return ("dml",)
    if experiment.propensity or not is_randomized(experiment):
        return ("aipw", "ipw")
    return ("cuped", "difference")


def declared_arms(experiment: Experiment) -> tuple[str, ...]:
    if experiment.adoption:
        return ADOPTION_ARMS
    splits = [experiment.split or {}, *experiment.ramps.values()]
    return tuple(dict.fromkeys(arm for split in splits for arm in split))


def match_label(label: str, among: tuple[str, ...]) -> str | None:
    """The one of `among` that `label` names: as typed, or else by value if that picks only one."""
    if label in among:
        return label
    value = label_value(label)
    same = [other for other in among if value is not None and label_value(other) == value]
    return same[0] if len(same) == 1 else None


def pools_by_arm(experiment: Experiment, arms: tuple[str, ...]) -> dict[str | None, str]:
    """The pool of each pooled arm; under None, a pool that names an arm which is not among `arms`."""
    return {match_label(arm, arms): pool for pool, members in experiment.pool.items() for arm in members}


def check_design(experiment: Experiment) -> None:
    for key, message, wrong in _rules(experiment):
        if wrong:
            raise WrongKey(message, key)
    arms = declared_arms(experiment)
    members = [arm for pooled in experiment.pool.values() for arm in pooled]
    if arms and experiment.control and not match_label(experiment.control, (*arms, *experiment.pool)):
        raise WrongKey(f"'{experiment.control}' is not an arm. {suggest(experiment.control, arms)}", "control")
    for arm in members:
        if arms and not match_label(arm, arms):
            raise WrongKey(f"'{arm}' is not an arm of the split. {suggest(arm, arms)}", "pool")
        if members.count(arm) > 1:
            raise WrongKey(f"'{arm}' is in two pools. Keep it in one.", "pool")
    for check in experiment.waive:
        if check not in CHECKS:
            raise WrongKey(f"there is no such check. {suggest(check, CHECKS)}", "waive", check)


def _rules(e: Experiment) -> list[tuple[str, str, object]]:
    """(key, message, whether it applies)."""
    methods = methods_of(e)
    has_arms = e.variant or e.adoption
    timed = e.assignment in e.sources and e.sources[e.assignment].time
    weighting = " Weighting needs 'design: observational'." if "cuped" in methods else ""
    return [
        ("adoption", "this makes the arms itself. Remove 'variant'.", e.adoption and e.variant),
        ("adoption", "units choose these arms. Remove 'design: randomized'.", e.adoption and is_randomized(e)),
        ("trigger", "use either this or 'adoption'.", e.adoption and e.trigger),
        ("instruments", "these need 'treatment', the column that they move.", e.instruments and not e.treatment),
        ("instruments", "list the arm's column here too, and remove 'variant'.", e.instruments and has_arms),
        (
            "treatment",
            "beside arms, this needs a randomised 'variant'. For a dose, remove the arms.",
            e.treatment and has_arms and "cuped" not in methods,
        ),
        ("propensity", "this needs 'variant', the arm received.", e.propensity and not e.variant),
        ("estimand", "known propensities give 'ate' only.", e.propensity and e.estimand != "ate"),
        (
            "estimand",
            "this applies to the arms of an observational cohort.",
            e.estimand != "ate" and "aipw" not in methods,
        ),
        *(
            (key, "this needs arms. Give 'variant' or 'adoption'.", getattr(e, key) and e.treatment and not has_arms)
            for key in ("cate", "population", "policies", "predictions")
        ),
        ("ramps", "these need the first 'split' too.", e.ramps and not e.split),
        ("ramps", "these need entry times. Give the assignment a 'time'.", e.ramps and not timed),
        ("ramps", "only a randomised split can be ramped.", e.ramps and has_arms and "cuped" not in methods),
        ("split", f"the limit is {MAX_ARMS} arms.", len(declared_arms(e)) > MAX_ARMS),
        ("pre_period_end", "this needs 'start'.", e.pre_period_end == "start" and not e.start),
        (
            "method",
            f"'{e.method}' does not fit this design. Use {' or '.join(methods)}.{weighting}",
            e.method and e.method not in methods and (has_arms or e.treatment),
        ),
    ]
