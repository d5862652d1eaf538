"""HTML through Jinja. A page is one file that makes no requests and needs no JavaScript."""

import os
import shlex
from functools import cache
from io import StringIO
from pathlib import Path
from secrets import token_hex
from traceback import extract_tb
from typing import Any

from jinja2 import ChoiceLoader, Environment, FileSystemLoader, PrefixLoader, StrictUndefined, select_autoescape
from ruamel.yaml import YAML

from liftwise.definitions.errors import DefinitionError
from liftwise.reports import charts
from liftwise.results import wording
from liftwise.results.digest import GROUPS
from liftwise.results.result import Result

TEMPLATES = Path(__file__).parent / "templates"


@cache
def environment(overrides: Path | None = None, present: tuple[Path, ...] = ()) -> Environment:
    """A file in `overrides` replaces the built-in template of its name, which it can extend as `liftwise/NAME`.

    `present` lists those files, so that a new one is not hidden by the cache.
    """
    built_in = PrefixLoader({"liftwise": FileSystemLoader(TEMPLATES)})
    pages = Environment(
        loader=ChoiceLoader([FileSystemLoader([*filter(None, [overrides]), TEMPLATES]), built_in]),
        autoescape=select_autoescape(disabled_extensions=["txt"], default=True),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals |= {"charts": charts, "words": wording, "groups": GROUPS}
    pages.filters |= {"yaml": _as_yaml, "shell": shlex.quote}
    return pages


def render(template: str, overrides: Path | None, **context: Any) -> str:
    present = tuple(sorted(overrides.glob("*"))) if overrides else ()
    try:
        return environment(overrides, present).get_template(template).render(context)
    except Exception as error:
        for frame in reversed(extract_tb(error.__traceback__)):
            if Path(frame.filename) in present:
                problem = f"{frame.filename}:{frame.lineno}: {getattr(error, 'message', error)}"
                raise DefinitionError(f"{problem.rstrip('.')}. Correct the template, or remove it.") from None
        raise


def readout_page(result: Result, overrides: Path | None = None) -> str:
    return render("readout.html", overrides, result=result, history=(), links=None)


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
