"""Finds a few extreme units that are all in one arm, from the arms' second and third moments.

If one arm alone holds k units that lie M from the mean, its sum of squares exceeds the other arm's by about k·M², and
its sum of cubes by k·M³. Those two give k and M, and so the share of the effect that the units make.
"""

from dataclasses import dataclass

from liftwise.stats.cuped import Adjusted

FEWEST, MOST = 2.5, 50
"""The range of the estimated number of units that counts as a handful."""
LARGEST_SHARE = 0.03
"""More of an arm than this is no handful either."""
STANDARD_DEVIATIONS = 6
"""How far out the units must lie, in the other arm's standard deviations."""
TAIL_MULTIPLE, TAIL_ALLOWANCE = 4, 24
"""k units must lie 4 + 24 / k times further out than the other arm's own extreme units. The fewer they are, the more
often an honest heavy tail puts them all in one arm by chance."""


@dataclass(frozen=True)
class Extremes:
    """A handful of units, or clusters, that are far from the rest and have no match in the other arm."""

    arm: int
    count: float
    """About how many they are. Units of unequal size count as fewer."""
    distance: float
    """How far they lie from their arm's mean; negative if below it."""
    shift: float
    """What they add to the variant's difference from the control."""
    variance: float
    """What they add to the variance of that difference."""
    usual_variance: float
    """The variance of a unit in the other arm."""


def one_sided_extremes(cells: Adjusted, variant: int) -> Extremes | None:
    """The extreme units that the control or the variant has to itself, if there are any."""
    used = cells.phase_weights(0, variant) > 0
    rows = cells.rows[used].sum(axis=0)
    squares, cubes = cells.row_spread[used].sum(axis=0).T
    for arm, other in ((variant, 0), (0, variant)):
        if not squares[other] > 0:
            continue
        scale = rows[arm] / rows[other]
        extra_squares, extra_cubes = squares[arm] - scale * squares[other], cubes[arm] - scale * cubes[other]
        if not (extra_squares > 0 and extra_cubes):
            continue
        distance, usual_variance = extra_cubes / extra_squares, squares[other] / rows[other]
        count = extra_squares / distance**2
        tail_reach = (TAIL_MULTIPLE + TAIL_ALLOWANCE / count) * abs(cubes[other]) / squares[other]
        usual_reach = max(STANDARD_DEVIATIONS * usual_variance**0.5, tail_reach)
        if FEWEST <= count <= min(MOST, LARGEST_SHARE * rows[arm]) and abs(distance) > usual_reach:
            shift = count * distance / rows[arm]
            return Extremes(
                arm, count, distance, shift if arm else -shift, extra_squares / rows[arm] ** 2, usual_variance
            )
    return None
