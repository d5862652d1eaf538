"""The command that looks for drivers."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from liftwise.cli.output import as_json_line, say, show, working
from liftwise.cli.shell import AsJson, Root, command, open_project

if TYPE_CHECKING:
    from liftwise.api.project import Project
    from liftwise.driver_analysis.search import Question

Columns = list[str] | None


@command
def drivers(
    source: Annotated[str, typer.Argument(metavar="FILE or SOURCE", help="CSV, Parquet, or a source of the project.")],
    outcome: Annotated[str, typer.Option(metavar="COLUMN", help="What is to be explained.")],
    time: Annotated[str | None, typer.Option(metavar="COLUMN", help="When. It makes the rows a time series.")] = None,
    series: Annotated[str | None, typer.Option(metavar="COLUMN", help="Tells several time series apart.")] = None,
    lags: Annotated[int, typer.Option(min=1, help="How many steps back to look.")] = 1,
    features: Annotated[Columns, typer.Option("--feature", metavar="COLUMN", help="A candidate. Default: all.")] = None,
    exclude: Annotated[Columns, typer.Option(metavar="COLUMN", help="No candidate.")] = None,
    alpha: Annotated[float, typer.Option(help="The false discovery rate.")] = 0.05,
    seed: Annotated[int, typer.Option(min=0, help="Of the folds.")] = 0,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="The page. Default: in reports/site.")] = None,
    as_json: AsJson = False,
    root: Root = Path(),
) -> None:
    """Find which columns drive an outcome, in a table or over time."""
    from liftwise.driver_analysis.search import Question

    question = Question(outcome, time, series, lags, features, exclude or (), alpha, seed)
    report_drivers(open_project(root), source, question, out, as_json)


def report_drivers(
    project: "Project",
    source: str,
    question: "Question",
    out: Path | None = None,
    as_json: bool = False,
    note: str = "",
) -> None:
    from liftwise.driver_analysis.sources import drivers_in
    from liftwise.reports.pages import drivers_page, write_whole
    from liftwise.reports.terminal import drivers_view

    working(f"Looking for what drives {question.outcome}")
    found = drivers_in(project.catalog, project.connect, source, question)
    found = replace(found, notes=(note, *found.notes)) if note else found
    show(as_json_line(found) if as_json else drivers_view(found))
    if out:
        write_whole(out, drivers_page(found, project.pages.templates))
    say(f"Wrote {out or project.publish_drivers(source, found)}")
