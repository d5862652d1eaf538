"""The commands that check and analyse experiments."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from liftwise.cli.output import as_json_line, say, show, working
from liftwise.cli.shell import (
    WRONG_DEFINITION,
    AsJson,
    AsOf,
    Failures,
    Name,
    Names,
    Root,
    Settings,
    command,
    open_project,
    overrides,
)
from liftwise.definitions.catalog import name_of
from liftwise.errors import DefinitionError

if TYPE_CHECKING:
    from liftwise.api.project import Project
    from liftwise.api.readout import Readout
    from liftwise.results.result import Result

_FIRST_STEPS = "Write NAME.yaml there; 'liftwise init' gives a sample, and 'liftwise demo' a whole project."
Table = Annotated[Path, typer.Option("--out", metavar="FILE", help="Where to write: .parquet or .csv.")]


@command
def validate(
    names: Names = None,
    connect: Annotated[bool, typer.Option("--connect", help="Also check tables, columns and SQL.")] = False,
    root: Root = Path(),
) -> None:
    """Check the definitions."""
    project, failures = open_project(root), Failures()
    for problem in project.validate(*names or [], connect=connect):
        failures.note(problem, WRONG_DEFINITION)
    if not failures.status:
        count = len(names or project.catalog.experiments)
        rest = "" if connect or not count else " To check tables, columns and SQL too, add --connect."
        show(f"No problems in {count} experiment{'s' * (count != 1)}.{rest}")
    failures.exit()


@command
def ls(as_of: AsOf = None, as_json: AsJson = False, root: Root = Path()) -> None:
    """List the experiments."""
    from liftwise.definitions.resolve import make_plan

    catalog, failures, rows = open_project(root).catalog, Failures(), []
    for name in catalog.experiments:
        row: dict[str, Any] = {"experiment": name, "status": "broken"}
        with failures.attempt(name):
            plan = make_plan(catalog.define(name), as_of)
            row |= {"status": plan.status, "method": plan.method}
            row |= plan.experiment.model_dump(mode="json", include={"start", "end", "owner", "title"})
        rows.append(row)
    if as_json:
        for row in rows:
            show(as_json_line(row))
    elif not rows:
        say(f"No experiment is in {catalog.root / 'experiments'}. {_FIRST_STEPS}")
    else:
        from liftwise.reports.tables import plain_table

        columns = ["experiment", "status", "method", "start", "end", "owner", "title"]
        show(plain_table(columns, [[row.get(column) or "" for column in columns] for row in rows]))
    failures.exit()


@command
def compile_sql(name: Name, as_of: AsOf = None, settings: Settings = None, root: Root = Path()) -> None:
    """Print the SQL of an experiment's unit table."""
    show(open_project(root).compile(name, **overrides(settings, as_of=as_of)))


@command
def run(
    names: Names = None,
    as_of: AsOf = None,
    settings: Settings = None,
    tags: Annotated[
        list[str] | None, typer.Option("--tag", metavar="TAG", help="Only experiments with this tag.")
    ] = None,
    as_json: AsJson = False,
    root: Root = Path(),
) -> None:
    """Analyse experiments, store the runs, and write their pages.

    A data file with one row a unit needs no YAML: liftwise run test.csv --set variant=arm --set primary=spend
    """
    run_all(open_project(root), names or [], tags or [], overrides(settings, as_of=as_of), as_json).exit()


def run_all(project: "Project", names: list[str], tags: list[str], keys: dict[str, Any], as_json: bool) -> Failures:
    failures, found = Failures(), False
    for name in names or project.catalog.experiments:
        printed = False
        with failures.attempt(name):
            plan = project.plan(name, **keys)
            if tags and not set(tags) & set(plan.experiment.tags):
                continue
            found = True
            if plan.status == "planned" and not names:
                say(f"{name}: skipped, since it starts on {plan.experiment.start}.")
                continue
            working(f"Analysing {name}")
            readout = project.execute(plan)
            show_result(readout.result, as_json)
            printed = True
            present(project, readout, failures)
        if failures.message and as_json and not printed:
            from liftwise.results.result import failure_json

            show(failure_json(name if name in project.catalog.experiments else name_of(Path(name)), failures.message))
    if not (found or failures.status):
        if tags:
            raise DefinitionError(f"No experiment has the tag {' or '.join(tags)}. Add it to 'tags' in one.")
        raise DefinitionError(f"No experiment is in {project.root / 'experiments'}. {_FIRST_STEPS}")
    return failures


def present(project: "Project", readout: "Readout", failures: Failures) -> None:
    """Says what went wrong, and writes the page whether or not the run was stored."""
    for error in filter(None, [*readout.result.errors, readout.store_error]):
        failures.note(f"{readout.result.experiment}: {error}")
    say(f"Wrote {project.publish(readout)}")


def show_result(result: "Result", as_json: bool) -> None:
    if as_json:
        show(result.to_json())
    else:
        from liftwise.reports.terminal import readout_view

        show(readout_view(result))


@command
def cate(name: Name, out: Table, as_of: AsOf = None, settings: Settings = None, root: Root = Path()) -> None:
    """Write each unit's predicted effect."""
    _write_units(open_project(root).unit_effects, name, overrides(settings, as_of=as_of), out)


@command
def weights(name: Name, out: Table, as_of: AsOf = None, settings: Settings = None, root: Root = Path()) -> None:
    """Write the unit table with weights that make the arms alike."""
    _write_units(open_project(root).unit_weights, name, overrides(settings, as_of=as_of), out)


def _write_units(read: Callable[..., Any], name: str, keys: dict[str, Any], out: Path) -> None:
    from liftwise.reports.exports import check_format, export

    if problem := check_format(out):
        raise DefinitionError(problem)
    working(f"Modelling {name}")
    export(read(name, **keys), out)
    say(f"Wrote {out}")
