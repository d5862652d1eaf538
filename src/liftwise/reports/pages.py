"""HTML through Jinja. A page is one file that makes no requests and needs no JavaScript."""

import os
import re
import shlex
from collections.abc import Iterable
from datetime import date
from functools import cache
from io import StringIO
from pathlib import Path
from secrets import token_hex
from traceback import extract_tb
from typing import Any

import jinja2
from jinja2.nodes import EvalContext
from markupsafe import Markup
from ruamel.yaml import YAML

from liftwise.errors import DefinitionError
from liftwise.reports import charts
from liftwise.reports.scorecard import ROLES, Row, Scorecard
from liftwise.results import wording
from liftwise.results.digest import GROUPS
from liftwise.results.drivers import Drivers
from liftwise.results.result import Estimate, Result

TEMPLATES = Path(__file__).parent / "templates"
_RIGHT_TO_LEFT = r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]"
_RIGHT_TO_LEFT_WORDS = re.compile(f"{_RIGHT_TO_LEFT}+(?: {_RIGHT_TO_LEFT}+)*")


@cache
def _environment(overrides: Path | None, present: tuple[Path, ...]) -> jinja2.Environment:
    """A file in `overrides` replaces the built-in template of its name, which it can extend as `liftwise/NAME`.

    `present` lists those files, so that a new one is not hidden by the cache.
    """
    built_in = jinja2.PrefixLoader({"liftwise": jinja2.FileSystemLoader(TEMPLATES)})
    pages = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.FileSystemLoader([*filter(None, [overrides]), TEMPLATES]), built_in]),
        autoescape=jinja2.select_autoescape(disabled_extensions=["txt"], default=True),
        extensions=["jinja2.ext.do"],
        finalize=_isolated,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals |= {"charts": charts, "words": wording, "groups": GROUPS, "roles": ROLES}
    pages.globals |= {"Estimate": Estimate, "Row": Row, "Scorecard": Scorecard}
    pages.filters |= {"yaml": _as_yaml, "shell": shlex.quote, "where": _where, "date": date.fromisoformat, "arm": _arm}
    return pages


@jinja2.pass_eval_context
def _isolated(context: EvalContext, value: Any) -> Any:
    """Unless they are set apart, Arabic or Hebrew labels turn round the numbers and labels beside them.

    Text that must stay exactly as it is, such as SQL, is escaped by its template first.
    """
    is_text = context.autoescape and isinstance(value, str) and not isinstance(value, Markup)
    if not is_text or not _RIGHT_TO_LEFT_WORDS.search(value):
        return value
    if re.search("[A-Za-z]", value):
        return _RIGHT_TO_LEFT_WORDS.sub("\\g<0>\N{LEFT-TO-RIGHT MARK}", value)
    return f"\N{FIRST STRONG ISOLATE}{value}\N{POP DIRECTIONAL ISOLATE}"


def _arm(name: str, result: Result) -> str:
    return wording.arm(name, result.definition.get("variant"))


def _where(items: Iterable[Any], **fields: Any) -> list[Any]:
    return [item for item in items if all(getattr(item, name) == value for name, value in fields.items())]


def render(template: str, overrides: Path | None, **context: Any) -> str:
    present = tuple(sorted(overrides.glob("*"))) if overrides else ()
    try:
        return _environment(overrides, present).get_template(template).render(context)
    except Exception as error:
        for frame in reversed(extract_tb(error.__traceback__)):
            if Path(frame.filename) in present:
                problem = f"{frame.filename}:{frame.lineno}: {getattr(error, 'message', error)}"
                raise DefinitionError(f"{problem.rstrip('.')}. Correct the template, or remove it.") from None
        raise


def readout_page(result: Result, overrides: Path | None = None) -> str:
    return render("readout.html", overrides, result=result, history=(), links=None)


def drivers_page(found: Drivers, overrides: Path | None = None) -> str:
    return render("drivers.html", overrides, found=found, links=None)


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
