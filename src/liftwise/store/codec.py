"""Frozen records as JSON, and back without loss.

A field that a later release adds must have a default, which is what the runs stored before it get.
"""

import json
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_json

from liftwise.errors import StoreError

Record = TypeVar("Record")


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    """Pydantic's converter for a record type. It is slow to build, so it is kept."""
    return TypeAdapter(kind)


def encode(record: object) -> str:
    """Writes a record as strict JSON. An infinity becomes the text "Infinity", and NumPy's scalars plain numbers."""
    kind: Any = type(record)
    plain = _adapter(kind).dump_python(record, warnings=False)
    return to_json(plain, inf_nan_mode="strings", fallback=lambda scalar: scalar.item()).decode()


def decode(kind: type[Record], text: str, description: str) -> Record:
    """Reads a record of type `kind` from JSON. `description`, such as "Run 1a2b", names it in an error."""
    try:
        record: Record = _adapter(kind).validate_python(json.loads(text))  # type: ignore[arg-type]
    except ValueError:
        raise unreadable(description) from None
    return record


def lacks_fields(text: str, record: object) -> bool:
    """Whether the JSON that `record` was decoded from lacks a field, at any depth, so that a default stood in."""
    return _lacks_keys(json.loads(text), json.loads(encode(record)))


def _lacks_keys(stored: Any, whole: Any) -> bool:
    if isinstance(stored, dict) and isinstance(whole, dict):
        return any(key not in stored or _lacks_keys(stored[key], value) for key, value in whole.items())
    if isinstance(stored, list) and isinstance(whole, list):
        return any(map(_lacks_keys, stored, whole))
    return False


def unreadable(description: str) -> StoreError:
    """The error for a stored record, such as "Run 1a2b", that cannot be read."""
    return StoreError(
        f"{description} cannot be read: it is damaged, or from a newer release. Upgrade liftwise, or run it again."
    )
