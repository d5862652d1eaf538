"""The commands that check and analyse experiments."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from liftwise.cli.shell import (
    WRONG_DEFINITION,
    AsJson,
    AsOf,
    Failures,
    Name,
    Names,
    Root,
    Settings,
    app,
    open_project,
    overrides,
    say,
    show,
    working,
)
from liftwise.definitions.errors import DefinitionError

if TYPE_CHECKING:
    from liftwise.project import Project
    from liftwise.readout import Readout

Table = Annotated[Path, typer.Option("--out", metavar="FILE", help="Where to write: .parquet or .csv.")]


@app.command()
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
        print(f"No problems in {count} experiment{'s' * (count != 1)}.")
    failures.exit()


@app.command()
def ls(as_of: AsOf = None, as_json: AsJson = False, root: Root = Path()) -> None:
    """List the experiments."""
    from liftwise.definitions.plan import make_plan

    catalog, failures, rows = open_project(root).catalog, Failures(), []
    for name in catalog.experiments:
        row: dict[str, Any] = {"experiment": name, "status": "broken"}
        with failures.attempt(name):
            plan = make_plan(catalog.define(name), as_of)
            row |= {"status": plan.status, "method": plan.method}
            row |= plan.experiment.model_dump(mode="json", include={"start", "end", "owner", "title"})
        rows.append(row)
    if as_json:
        print(*map(json.dumps, rows), sep="\n")
    else:
        from liftwise.reports.tables import plain_table

        columns = ["experiment", "status", "method", "start", "end", "owner", "title"]
        show(plain_table(columns, [[row.get(column) or "" for column in columns] for row in rows]))
    failures.exit()


@app.command(name="compile")
def compile_sql(name: Name, as_of: AsOf = None, settings: Settings = None, root: Root = Path()) -> None:
    """Print the SQL of an experiment's unit table."""
    print(open_project(root).compile(name, **overrides(settings, as_of=as_of)))


@app.command()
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
    """Analyse experiments, store the runs, and write reports/site/NAME.html for each."""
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
            with working(f"Analysing {name}"):
                readout = project.execute(plan)
            print_result(readout.result, as_json)
            printed = True
            present(project, readout, failures)
        if failures.message and as_json and not printed:
            from liftwise.results.result import failure_json

            print(failure_json(Path(name).stem if name.endswith((".yaml", ".yml")) else name, failures.message))
    if not (found or failures.status):
        wanted = f"has the tag {' or '.join(tags)}" if tags else f"is in {project.root / 'experiments'}"
        raise DefinitionError(f"No experiment {wanted}. See 'liftwise ls', or start with 'liftwise init'.")
    return failures


def present(project: "Project", readout: "Readout", failures: Failures) -> None:
    """Says what went wrong, and writes the page whether or not the run was stored."""
    for error in filter(None, [*readout.result.errors, readout.store_error]):
        failures.note(f"{readout.result.experiment}: {error}")
    say(f"Wrote {project.publish(readout)}")


def print_result(result: Any, as_json: bool) -> None:
    if as_json:
        print(result.to_json(), flush=True)
    else:
        from liftwise.reports.terminal import readout_view

        show(readout_view(result))


@app.command()
def cate(name: Name, out: Table, as_of: AsOf = None, settings: Settings = None, root: Root = Path()) -> None:
    """Write each unit's predicted effect."""
    _write_units(open_project(root).unit_effects, name, overrides(settings, as_of=as_of), out)


@app.command()
def weights(name: Name, out: Table, as_of: AsOf = None, settings: Settings = None, root: Root = Path()) -> None:
    """Write the unit table with the weights that make the arms alike, for training any model."""
    _write_units(open_project(root).unit_weights, name, overrides(settings, as_of=as_of), out)


def _write_units(read: Callable[..., Any], name: str, keys: dict[str, Any], out: Path) -> None:
    from liftwise.reports.exports import check_format, export

    if problem := check_format(out):
        raise DefinitionError(problem)
    with working(f"Modelling {name}"):
        export(read(name, **keys), out)
    say(f"Wrote {out}")


@app.command()
def power(
    name: Name,
    wanted: Annotated[
        float, typer.Option("--power", min=0.5, max=0.999, help="The chance of detecting the mde.")
    ] = 0.8,
    as_of: AsOf = None,
    settings: Settings = None,
    as_json: AsJson = False,
    root: Root = Path(),
) -> None:
    """Size a test from history: the units and days needed for its mde."""
    from liftwise.reports.terminal import sizing_view

    failures = Failures()
    with working(f"Replaying history for {name}"):
        sizings = open_project(root).power(name, **overrides(settings, as_of=as_of, power=wanted))
    for sizing in sizings:
        print(json.dumps(asdict(sizing))) if as_json else show(sizing_view(sizing))
        if sizing.reason:
            failures.note(f"{sizing.metric}: {sizing.reason}")
    failures.exit()


@app.command()
def aa(
    name: Name,
    runs: Annotated[int, typer.Option(min=10, max=100_000, help="How many random splits.")] = 1000,
    as_of: AsOf = None,
    settings: Settings = None,
    as_json: AsJson = False,
    root: Root = Path(),
) -> None:
    """Replay an experiment on random splits of history, and give its false-positive rate."""
    from liftwise.reports.terminal import replay_view

    with working(f"Replaying {name}"):
        replay = open_project(root).aa(name, **overrides(settings, as_of=as_of, runs=runs))
    print(json.dumps(asdict(replay), default=str)) if as_json else show(replay_view(replay))
    if replay.failed:
        raise SystemExit(1)
