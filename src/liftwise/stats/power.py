"""What a test with a given standard error can show."""

from scipy.special import ndtr, ndtri


def power(effect: float, se: float, critical: float) -> float:
    """The chance that the interval lies wholly on the effect's side of zero."""
    return float(ndtr(abs(effect) / se - critical))


def detectable(se: float, critical: float, wanted: float = 0.8) -> float:
    """The effect that has the wanted power."""
    return float((critical + ndtri(wanted)) * se)


def variance_growth(lift: float, rate: float | None) -> float:
    """By how much a lift multiplies an outcome's variance: exactly for a yes-or-no outcome with this `rate`,
    and otherwise in step with the mean, as when the same kind of purchase is made more often."""
    return (1 + lift) * (1 if rate is None else max(1 - rate * (1 + lift), 0) / (1 - rate))
