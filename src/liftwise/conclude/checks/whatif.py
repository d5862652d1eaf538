"""Checks on what-if questions. They only warn: a question that cannot be answered takes nothing from the test."""

from collections.abc import Iterator

from liftwise.designs.check import CheckedRun, Finding, check


@check("population_coverage")
def population_coverage(run: CheckedRun) -> Iterator[Finding]:
    """Whether the experiment holds units like those of the population that its effect is carried over to."""
    if coverage := run.evidence.supposed.coverage:
        yield Finding(coverage.status, coverage.message)


@check("policy_support")
def policy_support(run: CheckedRun) -> Iterator[Finding]:
    """Whether the logs hold enough units that got the arm which each policy would give them."""
    for support in run.evidence.supposed.supports:
        yield Finding(support.status, f"{support.name}: {support.message}")
