"""The commands on stored runs."""

from pathlib import Path
from typing import Annotated

import typer

from liftwise.cli.analyse import publish_readout, show_result
from liftwise.cli.output import as_json_line, say, show, show_progress
from liftwise.cli.shell import AsJson, Failures, ProjectRoot, SetOptions, command, open_session, overrides

_REFERENCE = "A run's id, or its start; an experiment's name means its latest official run."
RunReference = Annotated[str, typer.Argument(metavar="RUN", help=_REFERENCE)]


@command
def history(
    name: Annotated[str, typer.Argument(metavar="NAME", help="An experiment's name.")],
    as_json: AsJson = False,
    root: ProjectRoot = Path(),
) -> None:
    """List an experiment's stored runs, the latest first."""
    from liftwise.reports.history import history_view

    runs = open_session(root).history(name)
    if not runs:
        say(f"No run of '{name}' is stored yet. Make one with 'liftwise run'.")
    else:
        show("\n".join(map(as_json_line, runs)) if as_json else history_view(runs))


@command
def show_run(
    run: RunReference,
    out: Annotated[Path | None, typer.Option("--out", metavar="FILE", help="Where to write the page.")] = None,
    as_json: AsJson = False,
    root: ProjectRoot = Path(),
) -> None:
    """Print a stored run and write its page again, with no warehouse."""
    session = open_session(root)
    readout = session.load(run)
    show_result(readout.result, as_json)
    if out:
        readout.to_html(out)
    say(f"Wrote {out or session.pages.write_run(readout.result)}")


@command
def reanalyze(
    run: RunReference,
    settings: SetOptions = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Query again even if the stored moments would do.")] = False,
    as_json: AsJson = False,
    root: ProjectRoot = Path(),
) -> None:
    """Analyse a stored run again with changes, at the same as_of.

    It never replaces the official readout.
    """
    session, failures = open_session(root), Failures()
    show_progress(f"Reanalysing {run}")
    readout = session.reanalyze(run, overrides(settings), fresh=fresh)
    if lineage := readout.result.reanalysis:
        heading = f"Exploratory reanalysis of run {lineage.parent}. {lineage.note}"
        say("\n  ".join([heading, *map(str, lineage.changes)]))
    show_result(readout.result, as_json)
    publish_readout(session, readout, failures)
    failures.exit()


@command
def diff(
    run: RunReference,
    other: Annotated[
        str | None, typer.Argument(metavar="OTHER", help="Without it, the first is compared with the run before it.")
    ] = None,
    as_json: AsJson = False,
    root: ProjectRoot = Path(),
) -> None:
    """Show what changed between two stored runs, and why."""
    from liftwise.reports.history import difference_view

    difference = open_session(root).diff(run, other)
    show(as_json_line(difference) if as_json else difference_view(difference))
