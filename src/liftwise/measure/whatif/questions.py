"""Asks an experiment's what-if questions of the models that its analysis fitted."""

from dataclasses import replace

from liftwise.errors import DataError, Unestimable
from liftwise.measure.whatif.accuracy import accuracy
from liftwise.measure.whatif.policies import value_policies
from liftwise.measure.whatif.population import carry_over
from liftwise.modelling.fitter import Fitter
from liftwise.results.evidence import Evidence
from liftwise.results.whatif import Accuracy, WhatIfEvidence


def answer_what_if(evidence: Evidence, fitter: Fitter) -> Evidence:
    """Returns the evidence with answers for `population`, `policies` and `predictions`.

    A question that cannot be answered gets a reason, and the others are answered all the same.
    """
    experiment, errors = fitter.plan.experiment, []
    outcomes = [each for each in fitter.plan.outcomes if each.role == "primary" and each.name in evidence.metrics]
    population, coverage = carry_over(fitter, outcomes) if experiment.population else ([], None)
    policies, supports = value_policies(fitter, outcomes) if experiment.policies else ([], [])
    errors += [f"population: {each.reason}" for each in population if each.reason]
    errors += [f"policies.{each.name}: {each.reason}" for each in policies if each.value is None]
    scored: list[Accuracy] = []
    predictions = experiment.predictions if fitter.plan.outcomes[0] in outcomes else ()
    for name in predictions:
        try:
            scored += accuracy(fitter, outcomes[0], name, fitter.numbers(name))
        except (Unestimable, DataError) as reason:
            errors.append(f"predictions.{name}: {reason}")
    found = WhatIfEvidence(
        tuple(population), coverage, tuple(policies), tuple(supports), tuple(scored), tuple(dict.fromkeys(errors))
    )
    return replace(evidence, supposed=found)
