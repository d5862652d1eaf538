"""HTML through Jinja. A page is one file that makes no requests and needs no JavaScript."""

import os
import shlex
from functools import cache
from io import StringIO
from pathlib import Path
from secrets import token_hex
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from ruamel.yaml import YAML

from liftwise.reports import charts
from liftwise.results import wording
from liftwise.results.result import Result

TEMPLATES = Path(__file__).parent / "templates"


@cache
def environment(overrides: Path | None = None) -> Environment:
    """A file in `overrides` replaces the built-in template of the same name."""
    loader = FileSystemLoader([*filter(None, [overrides]), TEMPLATES])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    pages.globals |= {"charts": charts, "words": wording}
    pages.filters |= {"yaml": _as_yaml, "shell": shlex.quote}
    return pages


def readout_page(result: Result, overrides: Path | None = None) -> str:
    return environment(overrides).get_template("readout.html").render(result=result)


def write_whole(path: Path, content: str | bytes) -> None:
    """The file is replaced in one step, so a crash or a full disk leaves the earlier one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{token_hex(8)}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _as_yaml(document: Any) -> str:
    writer, text = YAML(typ="safe", pure=True), StringIO()
    writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.dump(document, text)
    return text.getvalue()
