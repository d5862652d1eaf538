"""Analyses each simulated company once as it is, and once with each kind of fault."""

from dataclasses import dataclass
from zlib import crc32

import numpy as np
from scipy.stats import binom

from benchmarks.faults import definition_faults, enrolment_faults, event_faults
from benchmarks.faults.companies import Shape, simulate
from benchmarks.faults.fault import Fault
from benchmarks.faults.outcomes import Outcome, analyse
from benchmarks.faults.truths import SCENARIOS

FAULTS = {
    value.name: value
    for module in (event_faults, enrolment_faults, definition_faults)
    for value in vars(module).values()
    if isinstance(value, Fault)
}
SIZES = ("small", "medium", "large")


@dataclass(frozen=True)
class Trial:
    """One analysis of one company."""

    run: int
    scenario: str
    size: str
    outcome: Outcome
    wrong: bool


def run_company(kinds, seed, run) -> dict[str, Trial]:
    """Returns one company's trials by kind of fault, and under "clean" the one that they are all compared with.

    Every 15 runs in a row hold each pair of a scenario and a size once. A trial does not depend on the other kinds.
    """
    scenario, size = SCENARIOS[run % len(SCENARIOS)], run % len(SIZES)
    clean = simulate(scenario, Shape(), np.random.default_rng([seed, run]))

    def trial(company):
        outcome = analyse(company.tables, company.keys)
        return Trial(run, scenario.name, SIZES[size], outcome, company.truth.contradicts(outcome.status))

    trials = {"clean": trial(clean)}
    for kind in kinds:
        random = np.random.default_rng([seed, run, crc32(kind.encode())])
        trials[kind] = trial(FAULTS[kind].inject(clean, FAULTS[kind].sizes[size], random))
    return trials


def worse_than_clean(faulty: list[Trial], clean: list[Trial]) -> float:
    """Returns the one-sided p-value of McNemar's exact test that the fault makes wrong verdicts more frequent."""
    pairs = list(zip(faulty, clean, strict=True))
    spoiled = sum(with_fault.wrong and not without.wrong for with_fault, without in pairs)
    discordant = sum(with_fault.wrong != without.wrong for with_fault, without in pairs)
    return float(binom.sf(spoiled - 1, discordant, 0.5))
