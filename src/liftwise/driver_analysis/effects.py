"""A selected feature's direct effect: what the outcome does as it moves and the others are held fixed."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from liftwise.driver_analysis.learner import Model
from liftwise.driver_analysis.trial import Trial
from liftwise.results.drivers import Driver
from liftwise.stats.contrast import Floats, Ints

ERROR_RATE = 0.05
MOST_ROWS = 5000
"""The change is averaged over no more."""


def with_effect(row: Driver, trial: Trial, model: Model) -> Driver:
    """The lags of a series add up, as for a change that lasts."""
    columns = trial.layout.features[row.feature]
    given = [trial.layout.columns[column].reset_index(drop=True) for column in columns]
    is_label = trial.basis.is_label[columns[0]]
    points = _points(given[0][np.isfinite(trial.basis.table[:, columns[0]])], is_label)
    if len(points) < 2:
        return replace(row, direction="by being empty or not")
    donors = np.array([[_nearest(own, point) for own in given] for point in points])
    rows = np.arange(0, len(trial.y), 1 + len(trial.y) // MOST_ROWS)
    responses = np.array([model.moved(rows, dict(zip(columns, each, strict=True))) for each in donors])
    means = responses.mean(axis=1)
    low, high = np.argsort(means)[[0, -1]] if is_label else (0, 2)
    changes = responses[high] - responses[low]
    # The worst and the best level were picked from all pairs, so the interval holds for all of those at once.
    pairs = len(points) * (len(points) - 1) // 2 if is_label else 1
    found = _corrected(trial, model, columns, rows, donors[[low, high]], changes, ERROR_RATE / pairs)
    effect, ci_low, ci_high = (trial.scale * found).tolist()
    direction = "by level" if is_label else _direction(means, changes)
    return replace(
        row, effect=effect, ci_low=ci_low, ci_high=ci_high, low=points[low], high=points[high], direction=direction
    )


def _points(values: "pd.Series[Any]", is_label: bool) -> list[Any]:
    """The common levels; or the quartiles and the median, or wider where the quartiles are equal."""
    if is_label:
        counts = values.value_counts()
        return list(counts.index[: max(2, min(int((counts >= 20).sum()), 20))])
    spans = (np.quantile(values, [tail, 0.5, 1 - tail], method="nearest") for tail in (0.25, 0.1, 0.01, 0))
    return next((span.tolist() for span in spans if span[0] < span[2]), [])


def _nearest(values: "pd.Series[Any]", point: Any) -> int:
    return int((values == point).argmax() if isinstance(point, str) else (values - point).abs().argmin())


def _direction(means: Floats, changes: Floats) -> str:
    effect, bend = changes.mean(), means[0] + means[2] - 2 * means[1]
    if abs(bend) > max(1.5 * abs(effect), changes.std()):
        return "U-shaped" if bend > 0 else "peaks in the middle"
    if changes.std() > abs(effect):
        return "depends on other features"
    return "raises" if effect > 0 else "lowers"


def _corrected(
    trial: Trial, model: Model, columns: list[int], rows: Ints, donors: Ints, changes: Floats, error_rate: float
) -> Floats:
    """The model's mean change plus that of a regression of its residual, and the ends of an interval.

    The regression holds shapes of the feature that the model may have passed over, and whatever predicts the feature.
    So neither the choice of terms nor a confounder that the outcome's model missed leaves a bias of first order.
    """
    basis = trial.basis
    orders = 99 if len(trial.y) >= 200 * len(columns) else 4
    terms = sorted({(int(atom),) for atom in basis.of_columns(columns, orders)} | model.shapes_of(columns))
    low, high = (basis.moved(terms, rows, dict(zip(columns, each, strict=True))).mean(axis=0) for each in donors)
    residual, sides = trial.cleared(model, trial.explain(columns), columns, basis.values(terms))
    inverse = np.linalg.pinv(sides.T @ sides, 1e-9, hermitian=True)
    weights = sides @ (inverse @ (high - low))
    missed = residual.values - sides @ (inverse @ (residual.values @ sides))
    freedom = max(residual.freedom - len(terms), 1)
    missed *= np.sqrt(len(missed) / freedom)
    variances = [(np.sum((weights * missed) ** 2), freedom), *residual.block_variances(weights[:, None], missed)]
    half = max(
        stdtrit(df, 1 - error_rate / 2) * np.sqrt(variance.item() + changes.var() / len(changes))
        for variance, df in variances
    )
    effect, bias = changes.mean() + weights @ residual.values, weights @ residual.echo
    ends = effect, effect - residual.most_echoes * bias
    return np.array([effect - bias, min(ends) - half, max(ends) + half])
