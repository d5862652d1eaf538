"""Matching the labels in the data to the arms in the definition."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain

import sqlalchemy as sa

from liftwise.definitions.arms import (
    ADOPTION_ARMS,
    MAX_ARMS,
    declared_arms,
    match_label,
    misspelt_arm,
    plain_spelling,
    typed_arms,
    words_for_no_arm,
)
from liftwise.definitions.models import Experiment
from liftwise.definitions.suggestions import suggest
from liftwise.definitions.values import YES_NO_WORDS, label_value
from liftwise.errors import DataError
from liftwise.stats.counts import MOST_STRAY_SHARE
from liftwise.stats.handful import HANDFUL
from liftwise.warehouse.engines.dialects import Column, Kind
from liftwise.warehouse.units.placeholders import in_usual_cases

_TYPO_SHARE = 0.05
"""A label that is a letter away from another counts as its typo only if it has under this share of its units."""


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
    names = declared_arms(experiment)
    if not names:
        labels = _without_strays(experiment, {label: seen[label] for label in labels})
        names = _observed_arms(experiment, labels, kind)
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


def may_be_named(label: str, units: int, arms: tuple[str, ...]) -> bool:
    """Whether a label that is no arm may be shown and stored: many units share it, or it is spelt like an arm."""
    return units >= HANDFUL or label in arms or misspelt_arm(label, arms) is not None


def arm_row_tests(experiment: Experiment, label: Column, kind: Kind) -> list[Column]:
    """Conditions that a row names an arm, the surest first. A unit enters by a row that meets the surest that it can.

    So a flag that reads `false` before it has loaded gives way to a named arm, while `true` and `false` may be arms.
    """
    if not experiment.variant:
        return [sa.true()]
    if names := declared_arms(experiment):
        values = [value for name in names if (value := label_value(name)) is not None]
        if not values:
            return [label.in_(names)]
        spellings = [word for word in YES_NO_WORDS if label_value(word) in values]
        spellings += [f"{value.normalize():f}{ending}" for value in values for ending in ("", ".0")]
        return [label.in_(names) | label.in_(in_usual_cases(spellings)), label != ""]
    if kind != "text":
        return [label.is_not(None)]
    no_arm, flags = [" ", *in_usual_cases(words_for_no_arm(experiment))], in_usual_cases(["true", "false"])
    if any(label_value(arm) == 0 for arm in typed_arms(experiment)):
        return [label.not_in(no_arm)]
    return [label.not_in([*no_arm, *flags]), label.in_(flags)]


def _without_strays(experiment: Experiment, seen: Mapping[str, int]) -> tuple[str, ...]:
    """The labels that are arms where no split declares them. Each rule applies only if it leaves two arms."""
    labels, total, no_arm = tuple(seen), sum(seen.values()), words_for_no_arm(experiment)
    typed = {match_label(arm, labels) for arm in typed_arms(experiment)}

    def without(strays: list[str]) -> tuple[str, ...]:
        dropped = set(strays) - typed
        kept = tuple(label for label in labels if label not in dropped)
        return kept if len(kept) > 1 else labels

    def is_misspelt(label: str) -> bool:
        ranked = sorted(labels, key=lambda each: (each not in typed, -seen[each]))
        arm = misspelt_arm(label, ranked[: ranked.index(label)])
        return arm is not None and (
            plain_spelling(arm) == plain_spelling(label) or seen[label] < _TYPO_SHARE * seen[arm]
        )

    labels = without([label for label in labels if label.strip().lower() in map(str.lower, no_arm)])
    rare = [label for label in labels if seen[label] < min(HANDFUL, MOST_STRAY_SHARE * total)]
    if sum(seen[label] for label in rare) <= _TYPO_SHARE * total:
        labels = without(rare)
    if len(labels) > MAX_ARMS:
        return labels
    folded = [label.lower() for label in labels]
    if (experiment.control or "control" in folded) and "true" not in folded:
        labels = without([label for label in labels if label.lower() == "false"])
    return without([label for label in labels if is_misspelt(label)])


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
        if is_planned or units > MOST_STRAY_SHARE * sum(seen.values()):
            codes[label] = names.index(name)
    return codes


def _observed_arms(experiment: Experiment, labels: tuple[str, ...], kind: Kind) -> tuple[str, ...]:
    """The arms' names where no split declares them: the labels, spelt as `control` or `pool` does if it names them."""
    if len(labels) > MAX_ARMS:
        raise too_many_arms(experiment)
    typed = typed_arms(experiment)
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
