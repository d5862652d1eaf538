"""The commands on stored runs."""

from pathlib import Path
from typing import Annotated
from warnings import catch_warnings

import typer

from liftwise.cli.analyse import present, show_result
from liftwise.cli.output import as_json_line, say, show, working
from liftwise.cli.shell import AsJson, Failures, Root, Settings, command, open_project, overrides
from liftwise.errors import NotStored

_REFERENCE = "A run's id, or its start; an experiment's name means its latest official run."
Reference = Annotated[str, typer.Argument(metavar="RUN", help=_REFERENCE)]


@command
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
    else:
        show("\n".join(map(as_json_line, runs)) if as_json else history_view(runs))


@command
def show_run(
    run: Reference,
    out: Annotated[Path | None, typer.Option("--out", metavar="FILE", help="Where to write the page.")] = None,
    as_json: AsJson = False,
    root: Root = Path(),
) -> None:
    """Print a stored run and write its page again, with no warehouse."""
    project = open_project(root)
    readout = project.load(run)
    show_result(readout.result, as_json)
    if out:
        readout.to_html(out)
    say(f"Wrote {out or project.pages.write_run(readout.result)}")


@command
def reanalyze(
    run: Reference,
    settings: Settings = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Query again even if the stored moments would do.")] = False,
    as_json: AsJson = False,
    root: Root = Path(),
) -> None:
    """Analyse a stored run again with changes, at the same as_of.

    It never replaces the official readout.
    """
    project, failures = open_project(root), Failures()
    working(f"Reanalysing {run}")
    with catch_warnings(action="ignore", category=NotStored):
        readout = project.reanalyze(run, **overrides(settings, fresh=fresh))
    if again := readout.result.reanalysis:
        say("\n  ".join([f"Exploratory reanalysis of run {again.parent}. {again.note}", *map(str, again.changes)]))
    show_result(readout.result, as_json)
    present(project, readout, failures)
    failures.exit()


@command
def diff(
    run: Reference,
    other: Annotated[
        str | None, typer.Argument(metavar="OTHER", help="Without it, the first is compared with the run before it.")
    ] = None,
    as_json: AsJson = False,
    root: Root = Path(),
) -> None:
    """Show what changed between two stored runs, and why."""
    from liftwise.reports.history import difference_view

    difference = open_project(root).diff(run, other)
    show(as_json_line(difference) if as_json else difference_view(difference))
