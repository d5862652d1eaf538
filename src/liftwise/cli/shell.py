"""What every command shares: its options, its exit status, and never showing a traceback."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from liftwise.definitions.errors import DefinitionError
from liftwise.faults import explained

if TYPE_CHECKING:
    from rich.console import RenderableType

    from liftwise.project import Project

NOT_COMPUTED, WRONG_DEFINITION = 1, 2

app = typer.Typer(
    help="A/B and cohort analysis, from a YAML experiment to an HTML readout.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Root = Annotated[Path, typer.Option("--project", metavar="DIR", help="The project's root.")]
Name = Annotated[str, typer.Argument(metavar="NAME", help="An experiment's name, or its file.")]
Names = Annotated[list[str] | None, typer.Argument(metavar="[NAME or FILE]...", help="Default: all.")]
AsOf = Annotated[str | None, typer.Option("--as-of", metavar="WHEN", help="Read nothing from then on. Default: now.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a key; dotted keys reach inside.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]


def open_project(root: Path) -> "Project":
    from liftwise.project import Project

    return Project(root)


def overrides(settings: list[str] | None, **options: Any) -> dict[str, Any]:
    from liftwise.definitions.catalog import parse_setting

    return options | dict(map(parse_setting, settings or []))


def show(view: "RenderableType") -> None:
    from rich.console import Console

    Console(width=None if sys.stdout.isatty() else 140, markup=False, emoji=False, highlight=False).print(view)


def say(message: str) -> None:
    """On standard error, without the control characters that data may hold."""
    print("".join(c if c.isprintable() or c == "\n" else " " for c in message), file=sys.stderr)


@contextmanager
def working(label: str) -> Iterator[None]:
    """Shows progress on a terminal, and nothing in a pipe."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        progress.add_task(label)
        yield


@dataclass
class Failures:
    """Lets the rest go on after one part fails, and keeps the worst exit status."""

    status: int = 0
    message: str | None = None
    """Of the latest attempt, if it failed."""

    def note(self, message: str, status: int = NOT_COMPUTED) -> None:
        say(f"error: {message}")
        self.status = max(self.status, status)

    @contextmanager
    def attempt(self, subject: str = "") -> Iterator[None]:
        self.message = None
        try:
            yield
        except BrokenPipeError:
            raise
        except Exception as error:
            if os.environ.get("LIFTWISE_DEBUG"):
                raise
            self.message = explained(error)
            self.note(f"{subject}: " * bool(subject) + self.message, 1 + isinstance(error, DefinitionError))

    def exit(self) -> None:
        raise SystemExit(self.status)


@app.callback(invoke_without_command=True)
def _version(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        from importlib import metadata

        print(metadata.version("liftwise"))


def main() -> None:
    # LightGBM's idle threads spin by default, which makes it many times slower on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    failures = Failures()
    with failures.attempt():
        app(prog_name="liftwise")
    failures.exit()
