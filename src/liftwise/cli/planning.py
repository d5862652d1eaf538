"""The commands that replay history before a test."""

from pathlib import Path
from typing import Annotated

import typer

from liftwise.cli.output import as_json_line, show, show_progress
from liftwise.cli.shell import (
    NOT_COMPUTED,
    AsJson,
    AsOf,
    ExperimentName,
    Failures,
    ProjectRoot,
    SetOptions,
    command,
    open_project,
    overrides,
)


@command
def power(
    name: ExperimentName,
    target_power: Annotated[
        float, typer.Option("--power", min=0.5, max=0.999, help="The chance of detecting the mde.")
    ] = 0.8,
    as_of: AsOf = None,
    settings: SetOptions = None,
    as_json: AsJson = False,
    root: ProjectRoot = Path(),
) -> None:
    """Find the units and days that a test needs, from history."""
    from liftwise.reports.terminal import sizing_view

    failures = Failures()
    show_progress(f"Replaying history for {name}")
    sizings = open_project(root).power(name, **overrides(settings, as_of=as_of, power=target_power))
    for sizing in sizings:
        show(as_json_line(sizing) if as_json else sizing_view(sizing))
        if sizing.reason:
            failures.note(f"{sizing.metric}: {sizing.reason}")
    failures.exit()


@command
def aa(
    name: ExperimentName,
    runs: Annotated[int, typer.Option(min=10, max=100_000, help="How many random splits.")] = 1000,
    as_of: AsOf = None,
    settings: SetOptions = None,
    as_json: AsJson = False,
    root: ProjectRoot = Path(),
) -> None:
    """Measure the false-positive rate on random splits of history."""
    from liftwise.reports.terminal import replay_view

    show_progress(f"Replaying {name}")
    replay = open_project(root).aa(name, **overrides(settings, as_of=as_of, runs=runs))
    show(as_json_line(replay) if as_json else replay_view(replay))
    if replay.failed:
        raise SystemExit(NOT_COMPUTED)
