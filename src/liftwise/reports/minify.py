"""Makes a page smaller without changing what a browser shows."""

import re
from collections import Counter

_VERBATIM = re.compile(r"(<(pre|textarea|script|style)\b.*?</\2>)", re.DOTALL)
_QUOTED_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|url\([^)]*\))|/\*.*?\*/""", re.DOTALL)
_GRID_LINES = re.compile(r'(?:<line class="(?:rule|zero)" x1="[^"]*" x2="[^"]*" y2="100%"/>)+')
_BETWEEN_SHAPES_OR_CELLS = re.compile(
    r"(/>|</(?:td|th|tr|text|rect)>|<tr(?: [^>]*)?>)\n(?=<(?:/?t[dhr]|line|rect|text|circle))"
)


def minified(page: str) -> str:
    """Drops indentation and the style's comments, and draws each set of grid lines that rows repeat only once."""
    pieces = _VERBATIM.split(page)
    smaller = [_without_indentation(pieces[0])]
    for verbatim, tag, markup in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        smaller += [_minified_style(verbatim) if tag == "style" else verbatim, _without_indentation(markup)]
    return _with_shared_grids("".join(smaller))


def _without_indentation(markup: str) -> str:
    return _BETWEEN_SHAPES_OR_CELLS.sub(r"\1", re.sub(r"\n[ \t\n]+", "\n", markup))


def _minified_style(style: str) -> str:
    """Drops a style sheet's comments and needless spaces. Quoted text and URLs stay as they are."""
    pieces = _QUOTED_OR_COMMENT.split(style)
    pieces[::2] = [re.sub(r"\s*([{};,])\s*|(:)\s+", r"\1\2", rules).replace(";}", "}") for rules in pieces[::2]]
    return "".join(filter(None, pieces))


def _with_shared_grids(page: str) -> str:
    """Every row of a forest plot has the same grid lines. They are defined once, and each row refers to them."""
    repeated = [grid for grid, count in Counter(_GRID_LINES.findall(page)).items() if count > 1]
    if not repeated or "</main>" not in page:
        return page
    ids = {grid: f"grid{number}" for number, grid in enumerate(repeated)}
    page = _GRID_LINES.sub(lambda grid: f'<use href="#{ids[grid[0]]}"/>' if grid[0] in ids else grid[0], page)
    groups = "".join(f'<g id="{name}">{grid}</g>' for grid, name in ids.items())
    shared = f'<svg width="0" height="0" style="position:absolute" aria-hidden="true"><defs>{groups}</defs></svg>'
    return page.replace("</main>", f"{shared}</main>", 1)
