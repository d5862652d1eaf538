"""What a test with a given standard error can show."""

from scipy.special import ndtr, ndtri


def power(effect: float, se: float, critical: float) -> float:
    """The chance that the interval lies wholly on the effect's side of zero."""
    return float(ndtr(abs(effect) / se - critical))


def detectable(se: float, critical: float, wanted: float = 0.8) -> float:
    """The effect that has the wanted power."""
    return float((critical + ndtri(wanted)) * se)
