"""Suggests the name that a user probably meant."""

from collections.abc import Iterable
from difflib import get_close_matches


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
