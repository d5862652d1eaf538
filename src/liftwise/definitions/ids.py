"""Which column of a source joins it to the experiment's units, when there are several kinds of id."""

import re
from dataclasses import dataclass

from liftwise.definitions.models import Experiment
from liftwise.definitions.suggestions import suggest
from liftwise.errors import WrongKey

ANY_KIND = ""
"""The kind of a plain `unit: column` that no source declares by kind."""

_TOKEN = re.compile(r"""'(?:[^']|'')*'|--[^\n]*|(?<![\w."])("[^"]+"|\w+)\.("[^"]+"|\w+)|"[^"]*\"""")


@dataclass(frozen=True)
class Link:
    column: str
    kind: str


def ids_of(experiment: Experiment, source: str) -> dict[str, str]:
    """A source's id columns by kind."""
    unit = experiment.sources[source].unit
    if not isinstance(unit, str):
        return unit or {}
    declared = [each.unit for each in experiment.sources.values() if isinstance(each.unit, dict)]
    kinds = (kind for ids in declared for kind, column in ids.items() if column == unit)
    return {next(kinds, ANY_KIND): unit}


def unit_kind(experiment: Experiment) -> str:
    ids = ids_of(experiment, experiment.assignment)
    if experiment.unit is None:
        if len(ids) > 1:
            raise WrongKey(f"it carries several ids. Pick one with 'unit': {', '.join(ids)}.", "assignment")
        return next(iter(ids), ANY_KIND)
    for kind, column in ids.items():
        if experiment.unit in (kind, column):
            return kind
    if not ids:
        raise WrongKey(f"an id belongs to its source. Write assignment: {{…, unit: {experiment.unit}}}.", "unit")
    known = [kind or column for kind, column in ids.items()]
    raise WrongKey(f"the assignment has no id '{experiment.unit}'. {suggest(experiment.unit, known)}", "unit")


def link_of(experiment: Experiment, source: str) -> Link:
    """By the unit's own id if the source has it; else events go by the mapping, and attributes by another
    id on the assignment's row."""
    ids, kind = ids_of(experiment, source), unit_kind(experiment)
    for name in (experiment.assignment, source):
        if experiment.sources[name].unit is None:
            message = f"to join '{source}' to the assignment, name this source's id column with 'unit'."
            raise WrongKey(message, "sources", name)
    if kind in ids:
        return Link(ids[kind], kind)
    bridge = experiment.mapping if experiment.sources[source].time else experiment.assignment
    carried = ids_of(experiment, bridge) if bridge else {}
    for other in ids:
        if other in carried and kind in carried:
            return Link(ids[other], other)
    own = kind or ids_of(experiment, experiment.assignment)[kind]
    raise WrongKey(
        f"it has no id of the experiment's kind, '{own}'. Declare one, as unit: {{{own}: COLUMN}}, or set "
        "'mapping' in the experiment to a source that carries both kinds.",
        "sources",
        source,
        "unit",
    )


def split_reference(experiment: Experiment, name: str) -> tuple[str, str]:
    """(source, column) for `source.column` or a bare column of the assignment."""
    source, dot, column = name.partition(".")
    return (source, column) if dot and source in experiment.sources else (experiment.assignment, name)


def references(experiment: Experiment, sql: str) -> list[tuple[re.Match[str], str]]:
    """Each `source.column` in a piece of SQL, outside its strings and comments."""
    matches = (match for match in _TOKEN.finditer(sql) if match[1])
    named = ((match, match[1].strip('"'), match[2].strip('"')) for match in matches)
    return [(match, f"{source}.{column}") for match, source, column in named if source in experiment.sources]


def names_in(sql: str) -> set[str]:
    """The words and `source.column`s of a piece of SQL, in lower case, outside its strings and comments."""
    found = re.findall(r"""'(?:[^']|'')*'|--[^\n]*|((?:"[^"]+"|\w+)(?:\.(?:"[^"]+"|\w+))?)""", sql)
    return {name.replace('"', "").casefold() for name in found if name}


def check_ids(experiment: Experiment, metric_sources: set[str]) -> None:
    e = experiment
    unit_kind(e)
    for source in metric_sources | {event.source for event in (e.trigger, e.adoption) if event}:
        link_of(e, source)
    named = {
        "segments": e.segments,
        "covariates": e.covariates,
        "cate": e.cate if isinstance(e.cate, tuple) else (),
        "instruments": e.instruments,
        "predictions": e.predictions,
        "policies": [name for sql in e.policies.values() for _, name in references(e, sql)],
        "where": [name for _, name in references(e, e.where or "")],
        "exclude": [name for sql in e.exclude.values() for _, name in references(e, sql)],
    } | {key: [getattr(e, key) or ""] for key in ("cluster", "treatment", "propensity", "placebo", "variant")}
    for key, names in named.items():
        for source in {split_reference(e, name)[0] for name in names} - {e.assignment}:
            if e.sources[source].time:
                raise WrongKey(
                    f"'{source}' holds events, so a unit has no one value there. Use a source with one row "
                    "a unit, or name a metric.",
                    key,
                )
            link_of(e, source)
