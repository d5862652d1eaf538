"""What was measured. It holds no unit's data, and is enough to conclude again with other settings."""

from dataclasses import dataclass, field
from datetime import date, datetime

from liftwise.results.checks import BALANCED as BALANCED
from liftwise.results.whatif import WhatIfEvidence
from liftwise.stats.causal import Balance, Heterogeneity, Instrumented, Overlap, RevealingCovariate, Sensitivity
from liftwise.stats.contrast import Contrast, Floats
from liftwise.stats.cuped import Cells
from liftwise.stats.moments import Moments


@dataclass(frozen=True)
class UnitCounts:
    units: Floats
    draws: Floats
    """Independent assignments: units, or clusters where arms were assigned by cluster."""


@dataclass(frozen=True)
class Segment:
    levels: tuple[str, ...]
    counts: UnitCounts
    """By (level, phase, arm)."""


@dataclass(frozen=True)
class Enrolment:
    arms: tuple[str, ...]
    control: str
    first_day: date
    assigned: UnitCounts
    """By (day of assignment, phase, arm); with a trigger, whether or not they reached it."""
    entered: UnitCounts
    """By (day of entry, phase, arm): the units that are analysed."""
    left_out: dict[str, UnitCounts]
    """By reason, then (phase, arm)."""
    unknown_arms: dict[str, int]
    without_id_or_time: int
    in_several_arms: int
    treated_earlier: int
    last_entry: datetime
    clusters: int | None
    mixed_clusters: int
    assigned_by_cluster: bool
    stops: dict[int, datetime]
    segments: dict[str, Segment]

    @property
    def clusters_span_arms(self) -> bool:
        """Whether clusters hold units of several arms, which makes the arms' errors correlated."""
        return self.clusters is not None and not self.assigned_by_cluster


@dataclass(frozen=True)
class SourceActivity:
    """A source of events, over the dates read."""

    rows: int
    unjoined: int
    newest: datetime | None
    daily: bool


@dataclass(frozen=True)
class Timeline:
    first_day: date
    cumulative: Moments
    """By (day, phase, arm). The one covariate is the metric's own history."""
    by_age: Moments
    """By (days since entry, phase, arm)."""


@dataclass(frozen=True)
class MetricEvidence:
    """One metric. Grids are (phase, arm) overall, and (level, phase, arm) for a segment."""

    overall: Moments
    segments: dict[str, Moments] = field(default_factory=dict)
    covariates: tuple[tuple[str, bool], ...] = ()
    """For each covariate: the metric or attribute it comes from, and whether only `covariates` put it here."""
    peak: float = 0.0
    presence: Moments | None = None
    """Whether a unit has a value, among those whose window has closed; None where all have."""
    cap: float | None = None
    daily: bool = False
    quantiles: dict[str, tuple[Cells, ...]] = field(default_factory=dict)
    """By segment, with "" for the whole; its arms are already pooled."""
    timeline: Timeline | None = None


@dataclass(frozen=True)
class Fit:
    """One estimate from a model, or why there is none."""

    metric: str
    method: str
    variant: str
    segment: str | None
    level: str | None
    control_units: int | None
    variant_units: int
    contrast: Contrast | None
    reason: str | None = None
    instrumented: Instrumented | None = None


@dataclass(frozen=True)
class Comparability:
    """Of one variant with the control, in a cohort."""

    variant: str
    overlap: Overlap
    balance: tuple[Balance, ...]
    placebo: Contrast | None


@dataclass(frozen=True)
class CateEvidence:
    metric: str
    variant: str
    found: Heterogeneity | None
    reason: str | None = None


@dataclass(frozen=True)
class ModelEvidence:
    """What came from the rows."""

    units: int
    sampled: bool
    features: tuple[str, ...]
    fits: tuple[Fit, ...] = ()
    comparability: tuple[Comparability, ...] = ()
    giveaway: RevealingCovariate | None = None
    placebo: str | None = None
    sensitivity: dict[str, Sensitivity] = field(default_factory=dict)
    """By variant, for the first primary metric."""
    responders: tuple[CateEvidence, ...] = ()

    @property
    def on_compliers(self) -> bool:
        return any(fit.instrumented and fit.instrumented.on_compliers for fit in self.fits)


@dataclass(frozen=True)
class Evidence:
    enrolment: Enrolment
    metrics: dict[str, MetricEvidence]
    errors: dict[str, str] = field(default_factory=dict)
    """By metric: why it could not be measured."""
    feeds: dict[str, SourceActivity] = field(default_factory=dict)
    models: ModelEvidence | None = None
    supposed: WhatIfEvidence = field(default_factory=WhatIfEvidence)
    sql: tuple[tuple[str, str], ...] = ()
    """(purpose, statement), in the order run."""
