"""The commands that make a project."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from liftwise.cli.analyse import run_all
from liftwise.cli.explore import report_drivers
from liftwise.cli.output import say, show_progress
from liftwise.cli.reporting import report_all
from liftwise.cli.shell import ProjectRoot, command, open_session

NewFolder = Annotated[Path | None, typer.Argument(metavar="DIR", help="Where. It is made if need be.")]


@command
def demo(folder: NewFolder = None, root: ProjectRoot = Path()) -> None:
    """Write a simulated shop with known effects, and analyse it.

    Without DIR it goes here if this folder is empty, and else into ./liftwise-demo.
    """
    from liftwise.demo import demo_folder, write_demo
    from liftwise.demo.questions import DRIVER_QUESTIONS

    target = root / folder if folder else demo_folder(root)
    show_progress("Simulating the shop")
    kept = write_demo(target).kept
    say(f"The demo shop is in {target.resolve()}. Its data is simulated; each page states the true effect.")
    _announce_kept(kept)
    session, now = open_session(target), datetime.now(UTC).isoformat(timespec="seconds")
    failures = run_all(session, [], [], {"as_of": now}, as_json=False)
    report_all(session, None, now, failures, reuse=True)
    for source, (question, truth) in DRIVER_QUESTIONS.items():
        with failures.attempt(source):
            report_drivers(session, source, question, note=truth)
    say(f"Open {session.site / 'index.html'}")
    failures.exit()


@command
def init(folder: NewFolder = None, root: ProjectRoot = Path()) -> None:
    """Start an empty project, with schemas for editors.

    No file of yours is replaced or shadowed.
    """
    from liftwise.definitions.scaffold import write_project

    starter = write_project(root / (folder or ""))
    for path in starter.written:
        say(f"Wrote {path}")
    _announce_kept(starter.kept)
    say("Next: copy experiments/example.yaml.sample to experiments/NAME.yaml, fill it in, and run 'liftwise run'.")


def _announce_kept(paths: list[Path]) -> None:
    """Names the files that were left alone because they may hold the user's work."""
    for path in paths:
        say(f"Kept {path}, which may hold your own work. To get liftwise's, move it away and run this again.")
