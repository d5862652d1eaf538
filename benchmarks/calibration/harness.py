"""Runs liftwise's own inference on moments made in memory, so that thousands of experiments take seconds."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache

import numpy as np

from liftwise.conclude.candidates import candidates_of
from liftwise.conclude.effects import judge
from liftwise.conclude.peeking import Looks
from liftwise.definitions.catalog import define
from liftwise.definitions.resolve import make_plan
from liftwise.modelling.comparison import Comparison
from liftwise.results.evidence import Enrolment, Evidence, MetricEvidence, UnitCounts

START, DAYS = date(2026, 3, 2), 28


@cache
def plan_on(day=None, *, agg="sum", window=None, phases=1):
    """A four-week experiment read after `day` days. With no day, one look at the whole of alpha."""
    events = {"table": "events", "unit": "id", "time": "at"}
    metric = {"source": "events", "agg": agg, "expr": "y", "window": window, "q": 0.5 if agg == "quantile" else None}
    split = {"a": 1, "b": 1}
    keys = {"sources": {"events": events}, "metrics": {"y": metric}, "assignment": "events", "variant": "arm"}
    keys |= {"control": "a", "primary": "y", "start": START, "end": START + timedelta(DAYS - 1), "split": split}
    keys |= {"ramps": {START + timedelta(phase): split for phase in range(1, phases)}}
    keys |= {"peeking": "anytime" if day else "none"}
    return make_plan(define("calibration", keys, {}, "calibration"), START + timedelta(day or 100))


def read(plan, moments, entered=None, quantiles=None):
    """The headline effect. `entered` is the units by (day, phase, arm)."""
    entered = moments.units[None] if entered is None else entered
    counts = UnitCounts(entered, entered)
    last_entry = plan.dates.start + timedelta(len(entered), seconds=-1)
    enrolment = Enrolment(("a", "b"), "a", START, counts, counts, {}, {}, 0, 0, 0, last_entry, None, 0, False, {}, {})
    covariates = (("history", False),) * moments.covariates
    evidence = Evidence(enrolment, {"y": MetricEvidence(moments, covariates=covariates, quantiles={"": (quantiles,)})})
    headline = next(candidates_of(plan, evidence, Comparison.of(plan, enrolment)))
    return judge(plan.experiment, [headline], {"y": Looks(plan, evidence).of(plan.outcomes[0])}, {})[0]


def decides(effect):
    """Whether the verdict would be to ship, or not to."""
    return effect.standing in ("win", "loss")


@dataclass(frozen=True)
class Rate:
    """How often something went wrong, among the runs that gave an answer."""

    errors: int
    answered: int
    runs: int

    @classmethod
    def of(cls, outcomes):
        """True for an error, None for no answer."""
        return cls(outcomes.count(True), len(outcomes) - outcomes.count(None), len(outcomes))

    @property
    def share(self):
        return self.errors / max(self.answered, 1)

    def is_within(self, alpha=0.05):
        """No more than alpha, but for three Monte Carlo standard errors."""
        return self.share <= alpha + 3 * np.sqrt(alpha * (1 - alpha) / max(self.answered, 1))

    def text(self, complement=False):
        if not self.answered:
            return "withheld"
        withheld = f" ({1 - self.answered / self.runs:.0%} withheld)" if self.answered < 0.995 * self.runs else ""
        return f"{1 - self.share if complement else self.share:.1%}{withheld}{'' if self.is_within() else ' MISSED'}"


def misses(low, high, truth):
    return None if low is None else not low <= truth <= high
