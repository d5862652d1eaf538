"""Matching the labels in the data to the arms in the definition."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain

from liftwise.definitions.arms import ADOPTION_ARMS, MAX_ARMS, declared_arms, match_label
from liftwise.definitions.models import Experiment
from liftwise.definitions.suggestions import suggest
from liftwise.definitions.values import label_value
from liftwise.errors import DataError
from liftwise.stats.counts import STRAYS
from liftwise.warehouse.engines.dialects import Kind


@dataclass(frozen=True)
class Arms:
    """The experiment's arms, and which label in the data means which."""

    names: tuple[str, ...]
    codes: dict[str, int]
    """By label in the data: the index of its arm. Labels that are no arm are absent."""
    control: str
    """An arm, or a pool of arms."""


def match_arms(experiment: Experiment, seen: Mapping[str, int], kind: Kind) -> Arms:
    """Works out the arms from the number of units `seen` under each label, whose column has this `kind`."""
    if not (experiment.variant or experiment.adoption):
        return Arms(("all",), {"all": 0}, "all")
    labels = tuple(sorted(seen, key=lambda label: (label_value(label) or 0, label)))
    names = declared_arms(experiment) or _observed_arms(experiment, labels, kind)
    codes = _codes(experiment, names, {label: seen[label] for label in labels})
    if not codes:
        raise DataError(
            f"No unit is in an arm of the split ({', '.join(names)}): '{experiment.variant}' holds "
            f"{', '.join(labels[:10]) or 'nothing'}. Correct 'split' or 'variant'."
        )
    for arm in chain.from_iterable(experiment.pool.values()):
        if not match_label(arm, names):
            raise DataError(f"'pool' names the arm '{arm}', which is not in the data. {suggest(arm, names)}")
    if len(names) < 2:
        raise DataError(f"Every unit is in '{names[0]}', so there is nothing to compare. Check 'variant' and 'where'.")
    return Arms(names, codes, _control(experiment, names))


def _codes(experiment: Experiment, names: tuple[str, ...], seen: Mapping[str, int]) -> dict[str, int]:
    """The index in `names` of each label that is an arm."""
    splits = [experiment.split or {}, *experiment.ramps.values()]
    codes = {}
    for label, units in seen.items():
        name = match_label(label, names)
        # A label such as 1.0 is taken for the arm 1 only where no label is spelt just like the arm.
        if name is None or (label != name and name in seen):
            continue
        # A few strays, such as testers, do not make an arm of one that is planned at 0.
        is_planned = not experiment.split or any(split.get(name) for split in splits)
        if is_planned or units > STRAYS * sum(seen.values()):
            codes[label] = names.index(name)
    return codes


def _observed_arms(experiment: Experiment, labels: tuple[str, ...], kind: Kind) -> tuple[str, ...]:
    """The arms' names where no split declares them: the labels, spelt as `control` or `pool` does if it names them."""
    if len(labels) > MAX_ARMS:
        raise too_many_arms(experiment)
    typed = (*filter(None, [experiment.control]), *(arm for pool in experiment.pool.values() for arm in pool))
    # Labels such as 1.0 and True come from a program, and show as 1 and true unless they were typed so.
    machine = all(re.fullmatch(r"-?\d+\.0|True|False|TRUE|FALSE", label) for label in labels)
    if machine and set(typed) & set(labels):
        machine = False

    def shown(label: str) -> str:
        named = [name for name in typed if match_label(name, labels) == label]
        value = label_value(label)
        if named:
            return named[0]
        if value is None or not (machine or kind == "number"):
            return label
        return label.lower() if label.isalpha() else f"{value.normalize():f}"

    return tuple(dict.fromkeys(map(shown, labels)))


def too_many_arms(experiment: Experiment) -> DataError:
    """The error for a `variant` column that cannot be the arm."""
    return DataError(
        f"'{experiment.variant}' has more than {MAX_ARMS} values, so it cannot be the arm. Name the column "
        "that holds the arm, or use 'treatment' for a dose."
    )


def _control(experiment: Experiment, names: tuple[str, ...]) -> str:
    """The control's name: the one given, or else the only arm called control, not_adopted, 0 or false."""
    if experiment.control is not None:
        found = match_label(experiment.control, (*names, *experiment.pool))
        if found is None:
            raise DataError(f"No unit is in the control, '{experiment.control}'. {suggest(experiment.control, names)}")
        return found
    zero = [name for name in names if label_value(name) == 0 and not (len(name) == 1 and name.isalpha())]
    usual = [name for name in names if name.lower() in ("control", ADOPTION_ARMS[0])] or zero
    if len(usual) != 1:
        raise DataError(f"Say which arm is the control: add 'control', one of {', '.join(names)}.")
    return usual[0]
