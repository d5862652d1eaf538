"""What is wrong with a definition, and where."""

from collections.abc import Iterable
from difflib import get_close_matches


class DefinitionError(ValueError):
    """A wrong definition or call. The message holds one problem a line."""


class WrongKey(ValueError):
    """A fault in the value at `path`; whoever holds the document adds its file and line."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = get_close_matches(name.casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[close[0]] if close else None


def suggest(name: str, known: Iterable[str], shown: int = 15) -> str:
    """The sentence that follows "there is no such name"."""
    choices = list(known)
    if close := nearest(name, choices):
        return f"Did you mean '{close}'?"
    if not choices:
        return "None is defined."
    return f"Choose from: {', '.join(choices[:shown])}{', …' if len(choices) > shown else '.'}"
