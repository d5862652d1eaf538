"""What a driver analysis found."""

from dataclasses import dataclass

from liftwise.results.figures import figure, listing


@dataclass(frozen=True)
class Driver:
    """One candidate. The direct effect and the lags are given for those that are selected."""

    feature: str
    chi: float
    """The outcome's variance that only this feature explains. Being an estimate, it can fall below 0."""
    chi_se: float
    chi_p_value: float
    """The p-value of the one-sided paired test that chi is above 0, which is safe but weak."""
    share: float
    """Chi as a share of the outcome's variance."""
    share_se: float
    p_value: float
    """The p-value of the covariance tests combined, on which selection rests."""
    q_value: float
    """The smallest false discovery rate at which it is selected."""
    selected: bool
    effect: float | None = None
    """The mean change in the outcome as the feature goes from `low` to `high`, the others held fixed."""
    ci_low: float | None = None
    ci_high: float | None = None
    """The effect's 95% interval."""
    low: float | str | None = None
    high: float | str | None = None
    direction: str | None = None
    lags: tuple[int, ...] = ()
    hidden_by: tuple[str, ...] = ()
    """Near-duplicates that drive the outcome together with it, though none can be told from the others."""

    @property
    def standing(self) -> str:
        """Whether the feature was selected, in words, such as "✓ driver, at lag 2"."""
        if not self.selected:
            return f"hidden by {listing(list(self.hidden_by))}" if self.hidden_by else "not selected"
        if self.lags:
            return f"✓ driver, at lag {listing([str(lag) for lag in self.lags])}"
        return "✓ driver"

    @property
    def change(self) -> str:
        """The direct effect in words."""
        if self.effect is None or self.ci_low is None or self.ci_high is None:
            return ""
        effect, least, most = (figure(each, signed=True) for each in (self.effect, self.ci_low, self.ci_high))
        low, high = (figure(end) if isinstance(end, float) else end for end in (self.low, self.high))
        return f"{effect} ({least} to {most}) as it goes from {low} to {high}"


@dataclass(frozen=True)
class Drivers:
    """The result of a driver analysis of one outcome."""

    outcome: str
    rows: int
    alpha: float
    lags: int | None
    """How many earlier steps of each series were tried. It is None for a table with no time."""
    explained: float
    """The share of the outcome's variance that everything together predicts, on rows held out."""
    drivers: tuple[Driver, ...]
    """Every candidate: the selected ones first, by chi, and then the rest by p-value."""
    notes: tuple[str, ...]
