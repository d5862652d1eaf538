"""The commands that build reports."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from liftwise.cli.output import say, show, working
from liftwise.cli.shell import AsOf, Failures, Root, command, open_project
from liftwise.errors import DefinitionError

if TYPE_CHECKING:
    from liftwise.api.project import Project
    from liftwise.results.digest import Digest

Reports = Annotated[list[str] | None, typer.Argument(metavar="NAME", help="Files in reports/. Default: all.")]


@command
def report(
    names: Reports = None,
    as_of: AsOf = None,
    send: Annotated[bool, typer.Option("--send", help="Also deliver the digest.")] = False,
    root: Root = Path(),
) -> None:
    """Build reports now: readouts, digests and the site's index."""
    failures = Failures()
    report_all(open_project(root), names, as_of, failures, send=send)
    failures.exit()


def report_all(
    project: "Project",
    names: list[str] | None,
    as_of: str | None,
    failures: Failures,
    *,
    send: bool = False,
    reuse: bool = False,
) -> None:
    from liftwise.schedule import build_report, send_now

    for name in _chosen(project, names):
        with failures.attempt(name):
            working(f"Building {name}")
            digest, page = build_report(project, name, as_of, reuse=reuse)
            _announce(digest, page, failures)
            say(f"Wrote {project.site / 'index.html'}")
            _announce_deliveries(name, send_now(project, digest) if send else [], "", failures)


@command
def schedule(
    names: Reports = None,
    now: Annotated[str | None, typer.Option("--now", metavar="WHEN", help="Pretend that it is this time.")] = None,
    root: Root = Path(),
) -> None:
    """Build and deliver the reports that are due, then exit.

    Call it often, from cron, Airflow or CI.
    """
    from liftwise.results.wording import instant
    from liftwise.schedule import take_turn

    project, failures = open_project(root), Failures()
    for name in _chosen(project, names):
        with failures.attempt(name):
            working(f"Checking {name}")
            turn = take_turn(project, name, now)
            if turn.digest and turn.page:
                _announce(turn.digest, turn.page, failures)
            elif turn.slot is None:
                show(f"{name}: not scheduled, since it has no 'cron'.")
            elif turn.busy:
                show(f"{name}: another scheduler is at work on it.")
            else:
                show(f"{name}: nothing is due. The slot of {instant(turn.slot)} is built.")
            _announce_deliveries(name, turn.deliveries, " It is tried again at the next call.", failures)
    failures.exit()


def _chosen(project: "Project", names: list[str] | None) -> list[str]:
    from liftwise.definitions.reports import report_files

    if not (found := names or list(report_files(project.catalog))):
        raise DefinitionError(
            f"There is no report in {project.root / 'reports'}. Add weekly.yaml there, with: cron: 0 9 * * MON"
        )
    return found


def _announce(digest: "Digest", page: Path, failures: Failures) -> None:
    show(f"{digest.report}: {digest.summary}.")
    for entry in digest.entries:
        for error in entry.errors:
            failures.note(f"{digest.report}: {entry.experiment}: {error}")
    say(f"Wrote {page}")


def _announce_deliveries(name: str, deliveries: list[tuple[str, str | None]], then: str, failures: Failures) -> None:
    for target, error in deliveries:
        if error:
            failures.note(f"{name}: not delivered to {target}. {error}{then}")
        else:
            show(f"{name}: delivered to {target}.")
