"""Histories and differences for the terminal."""

from collections.abc import Sequence

from rich.console import Group, RenderableType

from liftwise.reports.tables import plain, plain_table
from liftwise.results import wording
from liftwise.results.history import Run, RunDiff


def history_view(runs: Sequence[Run]) -> RenderableType:
    """The table that `liftwise history` prints, with one row for each run."""
    rows = [
        [
            run.run,
            wording.instant(run.as_of),
            f"{run.units:,}",
            wording.VERDICTS[run.verdict],
            run.headline,
            "official" if run.official else f"reanalysis of {run.parent}: {run.changes or 'no change'}",
        ]
        for run in runs
    ]
    return plain_table(["run", "as of", "units", "verdict", "first primary", "kind"], rows, figures=[2])


def difference_view(difference: RunDiff) -> RenderableType:
    """What `liftwise diff` prints: why two runs differ, then their definitions, data and estimates."""
    before, after = difference.before, difference.after

    def section(heading: str, lines: Sequence[object]) -> RenderableType:
        """A bold heading over indented lines, or over "No change." if there are none."""
        return Group(plain(heading, "bold"), *(plain(f"  {line}") for line in lines or ["No change."]), "")

    rows = [[each.metric, each.variant, each.before_text, each.after_text] for each in difference.estimates]
    rows.append(["verdict", "", wording.VERDICTS[before.verdict], wording.VERDICTS[after.verdict]])
    return Group(
        plain(f"From {before.experiment} {before.run} to {after.experiment} {after.run}", "bold"),
        "",
        section("Why", difference.reasons),
        section("Definition", difference.definition),
        section("Data", [*difference.data, *difference.late]),
        plain("Estimates", "bold"),
        plain_table(["metric", "variant", "before", "after"], rows),
    )
