"""Keeps the labels that only a handful of units share out of what is measured."""

from collections import Counter
from dataclasses import replace

from liftwise.definitions.arms import declared_arms, match_label
from liftwise.stats.handful import HANDFUL
from liftwise.warehouse.units.enrolled import EnrolledUnits


def without_rare_labels(enrolled: EnrolledUnits) -> EnrolledUnits:
    """The same units, with a number for each stray arm's name, and each segment's rare levels pooled."""
    arms, strays = enrolled.headcount.arms, _stray_arms(enrolled)
    names = tuple(_stray_name(code) if code in strays else name for code, name in enumerate(arms.names))
    renamed = replace(enrolled, headcount=replace(enrolled.headcount, arms=replace(arms, names=names)))
    for segment in renamed.plan.experiment.segments:
        renamed.levels[segment] = renamed.levels[segment].with_rare_pooled()
    return renamed


def shown_sql(enrolled: EnrolledUnits) -> tuple[tuple[str, str], ...]:
    """The purpose and the SQL of each statement that was run, with numbers in place of stray arms' labels."""
    warehouse, strays = enrolled.warehouse, _stray_arms(enrolled)
    statements = [(statement.purpose, statement.sql) for statement in warehouse.statements]
    for label, code in enrolled.headcount.arms.codes.items():
        if code in strays:
            written, shown = warehouse.literal(label), warehouse.literal(_stray_name(code))
            statements = [(purpose, sql.replace(written, shown)) for purpose, sql in statements]
    return tuple(statements)


def _stray_name(code: int) -> str:
    return f"(arm {code + 1})"


def _stray_arms(enrolled: EnrolledUnits) -> set[int]:
    """The indices of the arms that may be ids: those which the definition does not name, and few units have.

    The arms of a tiny test keep their names if they are alike in size, except a single unit's among several.
    """
    experiment, arms = enrolled.plan.experiment, enrolled.headcount.arms
    if declared_arms(experiment):
        return set()
    sizes: Counter[int] = Counter()
    for group in enrolled.headcount.groups:
        if group.label in arms.codes:
            sizes[arms.codes[group.label]] += group.units
    named = (arms.control, *(arm for pool in experiment.pool.values() for arm in pool))
    largest = max(sizes.values())
    strays = set()
    for code, size in sizes.items():
        is_out_of_place = size * HANDFUL < largest or (size == 1 and len(sizes) > 2)
        if size < HANDFUL and is_out_of_place and not match_label(arms.names[code], named):
            strays.add(code)
    return strays
