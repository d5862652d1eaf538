"""Histories and differences for the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType

from liftwise.reports.tables import plain, plain_table
from liftwise.results import figures, wording
from liftwise.results.history import Deletion, ExperimentRecord, FailedAttempt, Run, RunDiff


def history_view(record: ExperimentRecord) -> RenderableType:
    """What `liftwise history` prints: a row for each run, under the latest attempt's failure if it failed."""
    rows = [
        [
            run.run,
            figures.instant(run.as_of),
            f"{run.units:,}",
            wording.VERDICTS[run.verdict],
            f"{run.heading} {run.figures}".strip(),
            "official, current" if run == record.current else run.kind,
        ]
        for run in record.runs
    ]
    columns = ["run", "as of", "units", "verdict", "what it said", "kind"]
    table = plain_table(columns, rows, numeric_columns=[columns.index("units")])
    return Group(plain(failure_text(record.failure), "red"), table) if record.failure else table


def failure_text(attempt: FailedAttempt) -> str:
    """Says that the latest attempt failed, and why."""
    return f"The latest attempt, as of {figures.instant(attempt.as_of)}, failed: {attempt.error}"


def deletion_lines(deletion: Deletion) -> Iterator[str]:
    """Yields a line for everything that `forget` or `prune` would delete or change."""
    for run in deletion.runs:
        yield f"Run {run.run} of {run.experiment}, as of {figures.instant(run.as_of)} ({run.kind})"
    for attempt in deletion.attempts:
        yield f"The failed attempt of {attempt.experiment}, as of {figures.instant(attempt.as_of)}"
    for page in deletion.pages:
        yield f"The page {page}"
    for page in deletion.digests:
        lost = "The links to these runs" if deletion.keeps_digest_text else "What is said of these runs"
        yield f"{lost} in the digest {page}"
    for name, run_after in deletion.new_readouts.items():
        if run_after:
            yield f"The current readout of {name}: the one as of {figures.instant(run_after.as_of)} takes its place"
        else:
            yield f"The current readout of {name}: no other takes its place"


def _run_name(run: Run) -> str:
    return f"{run.experiment} {run.run}{'' if run.official else ' (exploratory)'}"


def difference_view(difference: RunDiff) -> RenderableType:
    """What `liftwise diff` prints: why two runs differ, then their definitions, data and estimates."""
    before, after = difference.before, difference.after

    def section(heading: str, lines: Sequence[object]) -> RenderableType:
        """A bold heading over indented lines, or over "No change." if there are none."""
        return Group(plain(heading, "bold"), *(plain(f"  {line}") for line in lines or ["No change."]), "")

    rows = [[move.metric, move.variant, move.before_text, move.after_text] for move in difference.estimates]
    rows.append(["verdict", "", wording.VERDICTS[before.verdict], wording.VERDICTS[after.verdict]])
    return Group(
        plain(f"From {_run_name(before)} to {_run_name(after)}", "bold"),
        "",
        section("Why", difference.reasons),
        section("Definition", difference.definition),
        section("Data", [*difference.data, *difference.late]),
        plain("Estimates", "bold"),
        plain_table(["metric", "variant", "before", "after"], rows),
    )
