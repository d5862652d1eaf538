"""Suggests the name that a user probably meant."""

from collections.abc import Iterable
from difflib import get_close_matches


def nearest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Returns the known name most like `name`, ignoring case, or None if none is at least `cutoff` similar (0 to 1)."""
    by_lower_case = {candidate.casefold(): candidate for candidate in known}
    close = get_close_matches(name.casefold(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[close[0]] if close else None


def suggest(name: str, known: Iterable[str], shown: int = 15) -> str:
    """Writes the advice for an unknown name: "Did you mean 'x'?", or a list of up to `shown` choices."""
    choices = list(known)
    if close := nearest(name, choices):
        return f"Did you mean '{close}'?"
    if not choices:
        return "None is defined."
    ending = ", …" if len(choices) > shown else "."
    return f"Choose from: {', '.join(choices[:shown])}{ending}"
