"""What was measured for what-if questions."""

from dataclasses import dataclass
from typing import Literal

from liftwise.stats.causal import WeightSummary
from liftwise.stats.contrast import Contrast


@dataclass(frozen=True)
class Scenario:
    """A rule, or an arm given to another population, beside one arm for all of the same units."""

    name: str
    """The rule's, or the arm's."""
    metric: str
    method: str
    against: str
    value: Contrast | None = None
    contrast: Contrast | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Support:
    """How well the data can speak for one rule, or for the population."""

    name: str
    status: Literal["pass", "warn"]
    message: str
    weights: WeightSummary | None = None


@dataclass(frozen=True)
class Accuracy:
    """One measure of a model's predictions, in one arm or, where `variant` is None, in all."""

    model: str
    metric: str
    variant: str | None
    measure: str
    unweighted: float
    weighted: float
    se: float | None
    units: int
    effective_size: float


@dataclass(frozen=True)
class WhatIfEvidence:
    """All of a run's what-if scenarios and their diagnostics, before intervals are put on them."""

    population: tuple[Scenario, ...] = ()
    coverage: Support | None = None
    policies: tuple[Scenario, ...] = ()
    supports: tuple[Support, ...] = ()
    accuracy: tuple[Accuracy, ...] = ()
    errors: tuple[str, ...] = ()
