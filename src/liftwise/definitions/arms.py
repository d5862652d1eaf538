"""The arms that an experiment's keys declare, and how labels in the data are matched to them."""

from liftwise.definitions.models import Experiment
from liftwise.definitions.suggestions import suggest
from liftwise.definitions.values import label_value
from liftwise.errors import WrongKey

ADOPTION_ARMS = ("not_adopted", "adopted")
MAX_ARMS = 50


def is_randomized(experiment: Experiment) -> bool:
    """Whether arms were drawn at random: `design` says so, or it is left out and there is a `variant`."""
    return experiment.design == "randomized" or (experiment.design is None and experiment.variant is not None)


def declared_arms(experiment: Experiment) -> tuple[str, ...]:
    """The arms that `adoption`, `split` and `ramps` name. It is empty where only the data can say."""
    if experiment.adoption:
        return ADOPTION_ARMS
    splits = [experiment.split or {}, *experiment.ramps.values()]
    return tuple(dict.fromkeys(arm for split in splits for arm in split))


def match_label(label: str, among: tuple[str, ...]) -> str | None:
    """The name in `among` that `label` means: the same text, or else the only one of equal value, as 1.0 and true."""
    if label in among:
        return label
    value = label_value(label)
    same = [other for other in among if value is not None and label_value(other) == value]
    return same[0] if len(same) == 1 else None


def pools_by_arm(experiment: Experiment, arms: tuple[str, ...]) -> dict[str | None, str]:
    """The pool of each pooled arm; under None, a pool that names an arm which is not among `arms`."""
    return {match_label(arm, arms): pool for pool, members in experiment.pool.items() for arm in members}


def check_arms(experiment: Experiment) -> None:
    """Raises WrongKey where the keys that make the arms contradict one another, in any design."""
    if experiment.adoption and experiment.variant:
        raise WrongKey("this makes the arms itself. Remove 'variant'.", "adoption")
    if experiment.adoption and is_randomized(experiment):
        raise WrongKey("units choose these arms. Remove 'design: randomized'.", "adoption")
    if experiment.adoption and experiment.trigger:
        raise WrongKey("use either this or 'adoption'.", "trigger")
    if experiment.propensity and not experiment.variant:
        raise WrongKey("this needs 'variant', the arm received.", "propensity")
    if experiment.ramps and not experiment.split:
        raise WrongKey("these need the first 'split' too.", "ramps")
    if experiment.ramps and not experiment.sources[experiment.assignment].time:
        raise WrongKey("these need entry times. Give the assignment a 'time'.", "ramps")
    arms = declared_arms(experiment)
    if len(arms) > MAX_ARMS:
        raise WrongKey(f"the limit is {MAX_ARMS} arms.", "split")
    if arms and experiment.control and not match_label(experiment.control, (*arms, *experiment.pool)):
        raise WrongKey(f"'{experiment.control}' is not an arm. {suggest(experiment.control, arms)}", "control")
    pooled = [arm for members in experiment.pool.values() for arm in members]
    for arm in pooled:
        if arms and not match_label(arm, arms):
            raise WrongKey(f"'{arm}' is not an arm of the split. {suggest(arm, arms)}", "pool")
        if pooled.count(arm) > 1:
            raise WrongKey(f"'{arm}' is in two pools. Keep it in one.", "pool")
