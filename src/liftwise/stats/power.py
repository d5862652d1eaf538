"""What a test with a given standard error can show."""

from scipy.special import ndtr, ndtri


def power(effect: float, se: float, critical: float) -> float:
    """Returns the chance that an interval of `critical` standard errors lies wholly on the effect's side of zero."""
    return float(ndtr(abs(effect) / se - critical))


def detectable(se: float, critical: float, wanted: float = 0.8) -> float:
    """Returns the minimum detectable effect: the one that has the wanted power."""
    return float((critical + ndtri(wanted)) * se)


def variance_growth(lift: float, rate: float | None) -> float:
    """Returns the factor by which a relative lift multiplies an outcome's variance.

    It is exact for a yes-or-no outcome with this `rate`. With no rate the variance grows in step with the mean, as
    when the same kind of purchase is made more often.
    """
    if rate is None:
        return 1 + lift
    return (1 + lift) * (max(1 - rate * (1 + lift), 0) / (1 - rate))
