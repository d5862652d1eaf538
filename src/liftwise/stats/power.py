"""What a test with a given standard error can show."""

from scipy.special import ndtr, ndtri


def power(effect: float, se: float, critical_value: float) -> float:
    """Returns the chance that an interval of ± `critical_value` standard errors excludes 0 on the effect's side."""
    return float(ndtr(abs(effect) / se - critical_value))


def detectable(se: float, critical_value: float, target_power: float = 0.8) -> float:
    """Returns the minimum detectable effect: the one that has the target power."""
    return float((critical_value + ndtri(target_power)) * se)


def variance_growth(lift: float, rate: float | None) -> float:
    """Returns the factor by which a relative lift multiplies an outcome's variance.

    It is exact for a yes-or-no outcome with this `rate`. With no rate the variance grows in step with the mean, as
    when the same kind of purchase is made more often.
    """
    if rate is None:
        return 1 + lift
    # The new rate is p' = rate · (1 + lift), and the factor is p'(1 - p') / (rate · (1 - rate)).
    return (1 + lift) * (max(1 - rate * (1 + lift), 0) / (1 - rate))
