"""The mean under one distribution, from draws of another."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from liftwise.errors import DataError, DefinitionError
from liftwise.stats.causal.weights import WeightSummary, from_logs
from liftwise.stats.contrast import Floats


@dataclass(frozen=True)
class ImportanceMean:
    estimate: float
    se: float
    log_estimate: float
    """Of its size. It stays exact where the estimate is too small for a double."""
    effective_size: float
    pareto_k: float | None
    """The shape of the weights' tail. None where there are too few distinct weights to have one."""
    warning: str | None


def importance_mean(
    values: Any, log_weights: Any, normalize: bool = False, controls: Any = None, control_means: Any = None
) -> ImportanceMean:
    """E_p[f] from draws of q: `values` are f, and `log_weights` are log p - log q.

    With `normalize`, p or q may be known only up to a constant. `controls` (draws, or draws × controls) are
    functions of the draws whose means under q, `control_means`, are known. A heavy tail also raises a warning.
    """
    logs = _numbers(log_weights, "log_weights", minus_infinity=True)
    given = _numbers(values, "values")
    if logs.ndim != 1 or len(logs) < 2 or given.shape not in ((), logs.shape):
        raise DefinitionError(f"'values' is {given.shape} and 'log_weights' {logs.shape}. Give one of each a draw.")
    if np.isneginf(logs).all():
        raise DataError("Every weight is 0, so no draw says anything of p. Draw from a q that is nearer to it.")
    design, weights = _centred(controls, control_means, len(logs)), from_logs(logs)[0]
    summary = tail = WeightSummary.of(weights)
    if normalize:
        (above, below), residuals = _adjusted(np.column_stack([weights * given, weights]), design)
        if below <= 0:
            raise DataError("The controls take the mean weight to 0 or below. Check 'control_means': they are under q.")
        mean, scale, residual = above / below, 0.0, residuals @ np.array([1, -above / below]) / below
    else:
        # Scaled by the largest term, not the largest weight, which may belong to a draw whose value is 0.
        with np.errstate(divide="ignore"):
            sizes, scale = from_logs(logs + np.log(np.abs(given)))
        mean, residual = _adjusted(np.sign(given) * sizes, design)
        tail = WeightSummary.of(sizes) if np.any(given == 0) and sizes.any() else summary
    error = np.sqrt(residual @ residual / (len(logs) - 1 - design.shape[1]) / len(logs))
    with np.errstate(divide="ignore", over="ignore"):
        size, se = np.exp(logged := np.log([abs(mean), error]) + scale)
    if np.isinf([size, se]).any():
        raise DataError(
            f"The estimate, about e^{logged[0]:.0f}, overflows. If p lacks its constant, use normalize=True."
        )
    warning = (
        tail.warning if mean or error else "Every draw gives 0, so the error is unknown. Move q to where f is not."
    )
    if warning:
        warnings.warn(warning, stacklevel=2)
    estimate = float(np.sign(mean) * size)
    return ImportanceMean(estimate, float(se), float(logged[0]), summary.effective_size, tail.pareto_k, warning)


def _numbers(given: Any, name: str, *, minus_infinity: bool = False) -> Floats:
    try:
        numbers = np.asarray(given, dtype=float)
    except (ValueError, TypeError) as error:
        raise DefinitionError(f"'{name}' must be numbers: {error}.") from None
    wrong = ~(np.isfinite(numbers) | (np.isneginf(numbers) & minus_infinity))
    if wrong.any():
        raise DataError(
            f"{wrong.sum():,} of '{name}' are not finite, such as {numbers[wrong][0]}. Correct those draws."
        )
    return numbers


def _centred(controls: Any, means: Any, draws: int) -> Floats:
    if (controls is None) != (means is None):
        raise DefinitionError("'controls' and 'control_means' go together. Give both or neither.")
    if controls is None:
        return np.empty((draws, 0))
    matrix, known = _numbers(controls, "controls"), _numbers(means, "control_means").ravel()
    matrix = matrix.reshape(-1, 1) if matrix.ndim < 2 else matrix if len(matrix) == draws else matrix.T
    if matrix.shape != (draws, len(known)) or len(known) > draws - 2:
        raise DefinitionError(
            f"'controls' is {matrix.shape}, with {len(known)} means and {draws:,} draws. Give a row a draw, a column "
            "a mean, and at least two more draws than controls."
        )
    spread = matrix.std(axis=0)
    return np.asarray((matrix - known) / np.where(spread > 0, spread, np.inf))


def _adjusted(terms: Floats, controls: Floats) -> tuple[Any, Floats]:
    """The mean of the terms where the controls are at their known means, and the residuals."""
    off, mean = controls.mean(axis=0), terms.mean(axis=0)
    slopes = np.linalg.lstsq(controls - off, terms - mean)[0]
    return mean - off @ slopes, terms - mean - (controls - off) @ slopes
