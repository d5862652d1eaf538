"""How good a model's predictions would be if arms had been randomised."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from liftwise.definitions.plan import Outcome
from liftwise.errors import DefinitionError, Unestimable
from liftwise.measure.whatif.support import require_mean
from liftwise.modelling.fitter import Fitter
from liftwise.results.whatif import Accuracy
from liftwise.stats.causal.propensity import observed
from liftwise.stats.causal.scores import Mean
from liftwise.stats.causal.weights import effective_size
from liftwise.stats.contrast import Floats, Ints


class _Measure(NamedTuple):
    name: str
    value: float
    se: float | None


def accuracy(fitter: Fitter, outcome: Outcome, model: str, predicted: Floats) -> list[Accuracy]:
    """Scores a model's predictions, as observed and reweighted, for all units and then for each arm.

    Each prediction is of the outcome in the arm received. Units with none, such as those that the model was trained
    on, are left out; the rest keep the weights that `Readout.weights` gives them.
    """
    require_mean(outcome)
    values, denominator = fitter.rows.outcome(outcome)
    if denominator is not None:
        raise Unestimable(f"'{outcome.name}' is a ratio, which has no value for a unit. Use one of its parts.")
    is_scored, weights = observed(values, predicted), np.asarray(fitter.weights(), float)
    if is_scored.sum() < 2:
        raise Unestimable(
            f"{is_scored.sum()} units have both a prediction and '{outcome.name}'. Check the predictions."
        )
    is_probability = bool(
        np.isin(values[is_scored], (0, 1)).all() and np.all(np.abs(predicted[is_scored] - 0.5) <= 0.5)
    )
    arms = [(name, is_scored & (fitter.arms == code)) for code, name in enumerate(fitter.comparison.names)]
    accuracies = []
    for variant, rows in [(None, is_scored), *arms]:
        units = int(rows.sum())
        if units < 2:
            continue
        cluster_ids = np.unique(fitter.sample.cluster_ids[rows], return_inverse=True)[1]
        unweighted = _measures(values[rows], predicted[rows], cluster_ids, np.ones(units), is_probability)
        weighted = _measures(values[rows], predicted[rows], cluster_ids, weights[rows], is_probability)
        effective_units = effective_size(weights[rows])
        for raw, measure in zip(unweighted, weighted, strict=True):
            accuracies.append(
                Accuracy(
                    model,
                    outcome.name,
                    variant,
                    measure.name,
                    raw.value,
                    measure.value,
                    measure.se,
                    units,
                    effective_units,
                )
            )
    return accuracies


def _measures(
    values: Floats, predicted: Floats, cluster_ids: Ints, weights: Floats, is_probability: bool
) -> Iterator[_Measure]:
    """Yields each measure's name, value and standard error. Probabilities also get a log loss and an AUC."""
    errors = predicted - values
    losses = {"bias": errors, "mae": np.abs(errors), "mse": errors**2}
    if is_probability:
        losses["log_loss"] = -np.log(np.maximum(1 - np.abs(errors), 1e-15))
    means = {name: Mean.of(loss, weights, cluster_ids) for name, loss in losses.items()}
    yield from (_Measure(name, mean.value, mean.alone.se) for name, mean in means.items())
    if np.ptp(values) == 0:
        return
    variance = Mean.of((values - np.average(values, weights=weights)) ** 2, weights, cluster_ids)
    unexplained = means["mse"].over(variance)
    yield _Measure("r2", 1 - unexplained.value, unexplained.alone.se)
    if is_probability:
        yield _Measure("auc", _weighted_auc(values, predicted, weights), se=None)


def _weighted_auc(values: Floats, predicted: Floats, weights: Floats) -> float:
    """Returns the chance that a unit whose outcome is 1 has a higher prediction than one whose outcome is 0."""
    _, ranks = np.unique(predicted, return_inverse=True)
    negatives = np.bincount(ranks, np.where(values == 0, weights, 0))
    positives = np.bincount(ranks, np.where(values == 1, weights, 0))
    negatives_below = np.cumsum(negatives) - negatives / 2  # Ties count as half.
    return float(positives @ negatives_below / (positives.sum() * negatives.sum()))


def aligned(given: Any, labels: "pd.Index[Any]") -> Floats:
    """Returns the user's numbers in the order of the units' labels. A Series is matched by its index."""
    try:
        if isinstance(given, pd.Series) and not given.index.equals(labels):
            if not given.index.isin(labels).any():
                raise ValueError(f"none of these labels is one of theirs, such as {labels[0]}")
            given = given.reindex(labels)
        return np.asarray(pd.Series(pd.Series(given).to_numpy(float, na_value=np.nan), labels), float)
    except (ValueError, TypeError) as error:
        raise DefinitionError(f"Give one number a unit, indexed or ordered like the weights: {error}.") from None
