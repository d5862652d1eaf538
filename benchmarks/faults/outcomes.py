"""Runs liftwise through its public interface, and holds what both benchmarks need to run and to report."""

import traceback
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import liftwise
from benchmarks.faults.truths import FINAL


@dataclass(frozen=True)
class Outcome:
    """What liftwise said about one experiment."""

    status: str
    """The verdict's status, or `refused` for an error meant for the user, or `crashed` for any other."""
    heading: str
    blocking: tuple[str, ...] = ()
    """The checks that withheld or invalidated the verdict."""
    warning: tuple[str, ...] = ()
    """The other checks that did not pass."""

    @property
    def final(self):
        return self.status in FINAL

    @property
    def withheld(self):
        return bool(self.blocking) or self.status == "refused"

    def describe(self):
        blocking, warning = (", ".join(names) or "none" for names in (self.blocking, self.warning))
        return f"“{self.heading}” Withheld by: {blocking}. Warnings: {warning}."


def analyse(tables, keys) -> Outcome:
    """Analyses `tables["exposures"]`. Each source in `keys` names one of the tables."""
    sources = {name: source | {"table": tables[source["table"]]} for name, source in keys["sources"].items()}
    try:
        readout = liftwise.analyze(tables["exposures"], **keys | {"sources": sources})
    except (liftwise.DataError, liftwise.DefinitionError) as error:
        return Outcome("refused", str(error))
    except Exception as error:
        # One crash must not lose a long run. The tables count it, and the command fails at the end.
        traceback.print_exc()
        return Outcome("crashed", repr(error))
    blocking = {check.name for check in readout.checks if _blocks(check)}
    warning = {check.name for check in readout.checks if check.status != "pass"} - blocking
    return Outcome(readout.verdict.status, readout.verdict.heading, tuple(sorted(blocking)), tuple(sorted(warning)))


def _blocks(check):
    return check.waived is None and (check.status == "fail" or check.consequence != "none")


def run_all(function, runs, jobs):
    """Returns `function(0)`, `function(1)` and so on, computed in `jobs` processes."""
    if jobs == 1:
        return [function(run) for run in range(runs)]
    with ProcessPoolExecutor(jobs) as pool:
        return list(pool.map(function, range(runs)))


def share(flags):
    """Formats the share of true values, as in "2.5%"."""
    flags = list(flags)
    return f"{sum(flags) / len(flags):.1%}" if flags else "–"


def print_table(header, rows):
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def exit_if_crashed(outcomes):
    if crashes := sum(outcome.status == "crashed" for outcome in outcomes):
        raise SystemExit(f"liftwise crashed in {crashes} runs. They count as neither withheld nor wrong.")
