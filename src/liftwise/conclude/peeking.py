"""How far an experiment has come, and so which test each metric may use."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

import numpy as np

from liftwise.definitions.dates import instant
from liftwise.definitions.plan import Outcome, Plan
from liftwise.results.evidence import Evidence
from liftwise.stats.inference import Look

OPEN_ENDED = timedelta(days=28)
"""With no `end`, the sequence is tightest for the units that enter in this time."""


@dataclass(frozen=True)
class Looks:
    plan: Plan
    evidence: Evidence

    @cached_property
    def start(self) -> datetime:
        dates = self.plan.dates
        return dates.start or instant(self.evidence.enrolment.first_day, dates.zone)

    @cached_property
    def projected_units(self) -> float:
        """At the planned end. As more visitors are returning ones, the count grows as a power of time, at most 1."""
        dates, day = self.plan.dates, timedelta(days=1)
        daily = self.evidence.enrolment.entered.units.sum(axis=(1, 2))
        first = instant(self.evidence.enrolment.first_day, dates.zone)
        elapsed = (dates.cutoff(dates.horizon(self.plan.entry_lag)) - first) / day
        planned = ((dates.end or first + OPEN_ENDED) - first) / day
        if elapsed >= planned:
            return float(daily[: max(int(np.ceil(planned)), 1)].sum()) or float(daily.sum())
        so_far = float(daily.sum())
        at_half = (
            np.interp(elapsed / 2, np.arange(len(daily) + 1), np.append(0, daily.cumsum()))
            if elapsed > 1
            else so_far / 2
        )
        growth = min(float(np.log2(so_far / max(at_half, 1))), 1.0) if self.plan.assignment.time else 0.0
        return so_far * float((planned / max(elapsed, 1e-3)) ** growth)

    def complete_at(self, outcome: Outcome) -> datetime | None:
        """When the metric's data stops changing, as far as the units seen so far go; None with no `end`."""
        dates, last = self.plan.dates, self.evidence.enrolment.last_entry
        if dates.end is None:
            return None
        entries_done = dates.horizon(self.plan.entry_lag) >= dates.end
        measured = self.evidence.metrics.get(outcome.name)
        if not entries_done:
            last = dates.end
        elif measured and measured.daily:
            last = instant(dates.day(last), dates.zone)
        return max([dates.end, *(last + total.window[1] for total in outcome.parts if total.window)])

    def is_complete(self, outcome: Outcome) -> bool:
        if not self.plan.timed:
            return True
        dates, complete = self.plan.dates, self.complete_at(outcome)
        if complete is None or dates.horizon(self.plan.entry_lag) < (dates.end or complete):
            return False
        return all(total.horizon >= complete for total in outcome.parts if total.horizon)

    def of(self, outcome: Outcome) -> Look:
        if not self.plan.timed or self.plan.experiment.peeking == "none":
            return Look()
        if self.is_complete(outcome) and not self.plan.end_moved:
            return Look.last()
        measured = self.evidence.metrics.get(outcome.name)
        return self.interim(float((measured.presence or measured.overall).units.sum()) if measured else 0.0)

    def interim(self, units: float) -> Look:
        if self.plan.experiment.peeking == "none":
            return Look()
        has_end = self.plan.dates.end is not None or self.plan.end_moved
        return Look.interim(self.plan.experiment.alpha, units / self.projected_units, has_end=has_end)

    @property
    def deciding(self) -> list[Outcome]:
        return [outcome for outcome in self.plan.outcomes if outcome.role != "secondary"]

    @property
    def finished(self) -> bool:
        return self.plan.dates.decided is not None or all(map(self.is_complete, self.deciding))

    @property
    def finish(self) -> datetime | None:
        """When the last deciding metric can have its fixed test."""
        e = self.plan.experiment
        finishes = []
        for outcome in self.deciding:
            lags = [e.sources[step.source].lag for total in outcome.parts for step in total.chain if step.source]
            if complete := self.complete_at(outcome):
                finishes.append(complete + max([self.plan.entry_lag, *lags]))
        return max(finishes, default=None)
