"""The commands on stored runs."""

import json
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any
from warnings import catch_warnings

import typer

from liftwise.cli.analyse import present, print_result
from liftwise.cli.shell import AsJson, Failures, Root, Settings, app, open_project, overrides, say, show, working
from liftwise.faults import NotStored

_REFERENCE = "A run's id, or its start; an experiment's name means its latest official run."
Reference = Annotated[str, typer.Argument(metavar="RUN", help=_REFERENCE)]


def _print_json(record: Any) -> None:
    print(json.dumps(asdict(record), default=lambda moment: datetime.isoformat(moment).replace("+00:00", "Z")))


@app.command()
def history(
    name: Annotated[str, typer.Argument(metavar="NAME", help="An experiment's name.")],
    as_json: AsJson = False,
    root: Root = Path(),
) -> None:
    """List an experiment's stored runs, the latest first."""
    from liftwise.reports.history import history_view

    runs = open_project(root).history(name)
    if not runs:
        say(f"No run of '{name}' is stored yet. Make one with 'liftwise run'.")
    elif not as_json:
        show(history_view(runs))
    for run in runs if as_json else ():
        _print_json(run)


@app.command(name="show")
def show_run(
    run: Reference,
    out: Annotated[Path | None, typer.Option("--out", metavar="FILE", help="Where to write the page.")] = None,
    as_json: AsJson = False,
    root: Root = Path(),
) -> None:
    """Print a stored run and write its page again, with no warehouse."""
    project = open_project(root)
    readout = project.load(run)
    print_result(readout.result, as_json)
    if out:
        readout.to_html(out)
    say(f"Wrote {out or project.pages.write_run(readout.result)}")


@app.command()
def reanalyze(
    run: Reference,
    settings: Settings = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Query again even if the stored moments would do.")] = False,
    as_json: AsJson = False,
    root: Root = Path(),
) -> None:
    """Analyse a stored run again with changes, at the same as_of. It never replaces the official readout."""
    project, failures = open_project(root), Failures()
    with working(f"Reanalysing {run}"), catch_warnings(action="ignore", category=NotStored):
        readout = project.reanalyze(run, **overrides(settings, fresh=fresh))
    if again := readout.result.reanalysis:
        say("\n  ".join([f"Exploratory reanalysis of run {again.parent}. {again.note}", *map(str, again.changes)]))
    print_result(readout.result, as_json)
    present(project, readout, failures)
    failures.exit()


@app.command()
def diff(
    run: Reference,
    other: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="Without it, the first is compared with the run before it.")
    ] = None,
    as_json: AsJson = False,
    root: Root = Path(),
) -> None:
    """Show what changed between two stored runs, and why their numbers differ."""
    from liftwise.reports.history import difference_view

    difference = open_project(root).diff(run, other)
    _print_json(difference) if as_json else show(difference_view(difference))
