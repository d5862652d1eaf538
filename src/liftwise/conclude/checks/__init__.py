"""The checks that every design gets. To add one, write a function under `@check` in one of these modules."""

from liftwise.conclude.checks import enrolment, losses, metrics, rows, sources, whatif
from liftwise.designs import DESIGNS, design_of
from liftwise.designs.check import Check, CheckedRun
from liftwise.results.checks import CheckResult

_ON_ROWS, _ON_LOSSES, _ON_ENROLMENT, *_ON_DATA = (
    [each for each in vars(module).values() if isinstance(each, Check)]
    for module in (rows, losses, enrolment, metrics, sources, whatif)
)


def run_checks(run: CheckedRun) -> list[CheckResult]:
    """Every finding: on what the rows are, on who entered, then on the design's own assumptions, then on the data."""
    checks = [
        *_ON_ROWS,
        *_ON_LOSSES,
        *_ON_ENROLMENT,
        *design_of(run.plan).checks,
        *(check for group in _ON_DATA for check in group),
    ]
    return [result for check in checks for result in check.results(run)]


def check_names() -> list[str]:
    """The names that `waive` accepts."""
    groups = [_ON_ROWS, _ON_LOSSES, _ON_ENROLMENT, *(design.checks for design in DESIGNS), *_ON_DATA]
    return list(dict.fromkeys(check.name for group in groups for check in group))
