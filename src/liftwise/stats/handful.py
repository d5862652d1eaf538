"""How many units must share a label of the data before it may be shown or stored."""

HANDFUL = 10
"""A label that fewer units share might identify a person."""


def rare_level_name(code: int) -> str:
    """What is shown in place of a rare label, given its level's index: "(level 1)" for the first."""
    return f"(level {code + 1})"
