"""Checks a document against a model, and words each fault with its file, its line and the fix."""

import re
from collections.abc import Sequence
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from liftwise.definitions.documents import Document, locate
from liftwise.definitions.suggestions import suggest
from liftwise.errors import DefinitionError, WrongKey

Model = TypeVar("Model", bound=BaseModel)

_ALSO_CALLED = {
    "primary": ("metric", "outcome", "outcomes"),
    "variant": ("arm", "group"),
    "control": ("baseline",),
    "alpha": ("confidence", "significance"),
    "expr": ("column", "value", "sql"),
    "where": ("filter",),
    "unit": ("id", "user_id"),
    "file": ("path", "csv"),
    "cron": ("schedule",),
    "mean": ("avg", "average"),
    "quantile": ("median", "percentile"),
}
"""Words from other tools, which no likeness of spelling would match."""
_INNER_KEYS = {
    "assignment": ("file", "table", "sql", "time", "time_format", "columns", "categorical", "encoding", "delimiter"),
    "deliver": ("email", "slack", "webhook"),
}
_EXAMPLES = {
    "guardrails": "{latency: 2%}, the largest loss tolerated",
    "split": "{control: 50, variant: 50}",
    "metrics": "{revenue: {source: orders, agg: sum, expr: amount}}. To pick metrics, use 'primary' and 'secondary'",
}


def explain(fault: WrongKey, document: Document, file: str) -> str:
    keys = ".".join(step for step in fault.path if isinstance(step, str))
    return f"{locate(document, fault.path, file)}: {keys + ': ' if keys else ''}{fault}"


def validate(model: type[Model], document: Document, file: str) -> Model:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        details = error.errors(include_url=False)
        # A misspelt key explains a missing one.
        misspelt = {detail["loc"][:-1] for detail in details if detail["type"] == "extra_forbidden"}
        faults = [
            _fault(model, detail)
            for detail in details
            if not (detail["type"] == "missing" and detail["loc"][:-1] in misspelt)
        ]
        lines = dict.fromkeys(explain(fault, document, file) for fault in faults)
        raise DefinitionError("\n".join(lines)) from None


def _fault(model: type[BaseModel], detail: ErrorDetails) -> WrongKey:
    path = tuple(step for step in detail["loc"] if step != "[key]")
    cause = detail.get("ctx", {}).get("error")
    if cause is not None:
        return WrongKey(str(cause), *path, *getattr(cause, "path", ()))
    given, key, fields = detail["input"], str(path[-1]) if path else "", _fields_at(model, path[:-1])
    purpose = f" ({' '.join(str(fields[key].description).split()).rstrip('.')})" if key in fields else ""
    match detail["type"]:
        case "extra_forbidden":
            message = f"unknown key. {_advice(key, list(fields))}"
        case "missing":
            message = f"this key is required{purpose}. Add it."
        case "literal_error":
            choices = re.findall(r"'(.*?)'", detail["ctx"]["expected"])
            message = f"'{given}' is not allowed. {_advice(str(given), choices)}"
        case "dict_type" | "model_type":
            message = f"expected keys and values, such as {_EXAMPLES.get(key, '{name: value}')}."
        case _:
            seen = f", not '{given}'" if isinstance(given, str | int | float) else ""
            message = f"{detail['msg'].replace('Input should be', 'expected')}{seen}."
    return WrongKey(message, *path)


def _advice(word: str, choices: list[str]) -> str:
    for meant in (meant for meant in choices if word.lower() in _ALSO_CALLED.get(meant, ())):
        return f"Did you mean '{meant}'?"
    for outer in (outer for outer in choices if word in _INNER_KEYS.get(outer, ())):
        return f"It goes inside '{outer}', as in {outer}: {{{word}: …}}."
    return suggest(word, choices, shown=60)


def _fields_at(annotation: Any, path: Sequence[str | int]) -> dict[str, FieldInfo]:
    """The keys of the model that `path` leads to."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        return _fields_at(fields[str(path[0])].annotation, path[1:]) if path else fields
    inner = path[1:] if get_origin(annotation) in (dict, tuple) else path
    return {key: field for argument in get_args(annotation) for key, field in _fields_at(argument, inner).items()}
