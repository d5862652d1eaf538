"""What commands print: results on standard output; notes, and on a terminal progress, on standard error."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, is_dataclass
from datetime import date
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.progress import Progress

_progress: "Progress | None" = None


@contextmanager
def progress() -> Iterator[None]:
    """Shows a spinner, the present work and the time taken while the block runs. In a pipe it shows nothing."""
    global _progress
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    console = Console(stderr=True)
    _progress = Progress(*columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=5)
    _progress.add_task("Working")
    try:
        with _progress:
            yield
    finally:
        _progress = None


def show_progress(label: str) -> None:
    """Sets the text beside the spinner, such as "Analysing checkout"."""
    if _progress:
        _progress.update(_progress.task_ids[0], description=printable(label), refresh=True)


@contextmanager
def _progress_paused() -> Iterator[None]:
    """Hides the spinner while the block prints."""
    if _progress:
        _progress.stop()
    yield
    if _progress:
        _progress.start()


def show(view: "RenderableType") -> None:
    """Prints a result on standard output. A string is printed exactly as it is."""
    with _progress_paused():
        if isinstance(view, str):
            print(view, flush=True)
        else:
            from rich.console import Console

            Console(width=None if sys.stdout.isatty() else 140, markup=False, emoji=False, highlight=False).print(view)


def as_json_line(record: Any) -> str:
    """Writes a dataclass or a dictionary as one line of JSON, with times in ISO 8601."""

    def iso_text(moment: date) -> str:
        return moment.isoformat().replace("+00:00", "Z")

    fields = asdict(record) if is_dataclass(record) and not isinstance(record, type) else record
    return json.dumps(fields, default=iso_text, allow_nan=False)


def say(message: str) -> None:
    """Prints a note on standard error, which keeps it out of piped results."""
    with _progress_paused():
        print(printable(message), file=sys.stderr)


def confirm(question: str) -> bool:
    """Asks a question on the terminal, and returns whether the answer was yes. No answer is a no."""
    with _progress_paused():
        print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip().lower() in ("y", "yes")


def printable(text: str) -> str:
    """Replaces the control characters that data may hold with spaces."""
    return "".join(character if character.isprintable() or character == "\n" else " " for character in text)
