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
    outcomes = [
        outcome for outcome in fitter.plan.outcomes if outcome.role == "primary" and outcome.name in evidence.metrics
    ]
    population, coverage = carry_over(fitter, outcomes) if experiment.population else ([], None)
    policies, supports = value_policies(fitter, outcomes) if experiment.policies else ([], [])
    errors += [f"population: {scenario.reason}" for scenario in population if scenario.reason]
    errors += [f"policies.{scenario.name}: {scenario.reason}" for scenario in policies if scenario.value is None]
    accuracies: list[Accuracy] = []
    predictions = experiment.predictions if fitter.plan.outcomes[0] in outcomes else ()
    for name in predictions:
        try:
            accuracies += accuracy(fitter, outcomes[0], name, fitter.numbers(name))
        except (Unestimable, DataError) as reason:
            errors.append(f"predictions.{name}: {reason}")
    answers = WhatIfEvidence(
        tuple(population), coverage, tuple(policies), tuple(supports), tuple(accuracies), tuple(dict.fromkeys(errors))
    )
    return replace(evidence, supposed=answers)
