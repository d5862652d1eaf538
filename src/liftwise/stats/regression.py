"""Textbook models and intervals, fitted by statsmodels.

statsmodels is slow to import, so each function imports the one module that it needs when it is called.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from liftwise.stats.contrast import Floats, Ints
from liftwise.stats.linear_algebra import Matrix, whitener

QR_BLOCK_ROWS = 2048
GRADIENT_TOLERANCE = 1e-11
"""A logit has converged when the log-likelihood's gradient, per row, is this small."""


@dataclass(frozen=True, eq=False)
class RobustFit:
    """A regression's slopes and residuals, with errors that allow for unequal variances and for clusters."""

    slopes: Floats
    variances: Floats
    """Each slope's sandwich variance, before any small-sample factor (HC0, or CR0 with clusters)."""
    residuals: Floats


def least_squares(inputs: Matrix, values: Floats) -> tuple[float, Floats]:
    """Returns the intercept and slopes of ordinary least squares. Collinear columns share their slope."""
    input_means, value_mean = inputs.mean(axis=0), values.mean()
    slopes, _ = _fit_through_origin(inputs - input_means, values - value_mean)
    return float(value_mean - input_means @ slopes), slopes


def robust_regression(inputs: Floats, values: Floats, clusters: Ints) -> RobustFit:
    """Fits least squares with no intercept, so centre the data first. `clusters` numbers each row's cluster from 0."""
    from statsmodels.stats.sandwich_covariance import cov_cluster, cov_white_simple

    slopes, inverse_gram = _fit_through_origin(inputs, values)
    residuals = values - inputs @ slopes
    sandwich = inputs * residuals[:, None], inverse_gram
    if clusters.max() + 1 == len(clusters):  # Every row is a cluster of its own.
        covariance = cov_white_simple(sandwich, use_correction=False)
    else:
        covariance = cov_cluster(sandwich, clusters, use_correction=False)
    return RobustFit(slopes, np.maximum(np.diag(covariance), 0), residuals)


def _fit_through_origin(inputs: Matrix, values: Floats) -> tuple[Floats, Floats]:
    """Returns the slopes of least squares with no intercept, and a generalised inverse of X'X."""
    width = inputs.shape[1]
    if width == 0:
        return np.zeros(0), np.zeros((0, 0))
    from statsmodels.regression.linear_model import OLS

    triangle = _triangular_factor(inputs, values)
    reduced_inputs, reduced_values = triangle[:, :-1], triangle[:, -1]
    basis = whitener(reduced_inputs)
    if basis.shape[1] == 0:
        return np.zeros(width), np.zeros((width, width))
    fit = OLS(reduced_values, reduced_inputs @ basis, hasconst=False).fit()
    return basis @ fit.params, basis @ fit.normalized_cov_params @ basis.T


def _triangular_factor(inputs: Matrix, values: Floats) -> Floats:
    """Returns R of the QR decomposition of the inputs with the values as a last column.

    Its few rows have the same least-squares solution as all the data, which statsmodels would be slow to decompose.
    """
    triangle = np.zeros((1, inputs.shape[1] + 1))
    block_rows = max(QR_BLOCK_ROWS, 8 * inputs.shape[1])
    for start in range(0, len(values), block_rows):
        block = np.column_stack([inputs[start : start + block_rows], values[start : start + block_rows]])
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, block]), mode="r"))
    return triangle


def logit_probabilities(inputs: Matrix, arms: Ints) -> Floats:
    """Fits an unpenalised logit, multinomial for three arms or more, and returns its probabilities, rows × arms.

    Collinear columns are allowed. Where the inputs separate the arms, the probabilities approach 0 and 1.
    """
    rows, counts = len(arms), np.bincount(arms)
    centred = inputs - inputs.mean(axis=0)
    regressors = np.column_stack([np.ones(rows), centred @ (whitener(centred) * np.sqrt(rows))])
    start = np.zeros((len(counts) - 1, regressors.shape[1]))
    start[:, 0] = np.log(counts[1:] / counts[0])  # The intercepts start at each variant's log-odds on the control.
    with np.errstate(all="ignore"):
        coefficients = _maximise_likelihood(_logit_model(regressors, arms), start.ravel())
    log_odds = regressors @ coefficients.reshape(start.shape).T
    return np.asarray(softmax(np.column_stack([np.zeros(rows), log_odds]), axis=1))


def _logit_model(regressors: Floats, arms: Ints) -> Any:
    """Builds the statsmodels model that suits the number of arms."""
    from statsmodels.discrete.discrete_model import Logit, MNLogit

    if arms.max() == 1:
        return Logit(arms, regressors, check_rank=False, hasconst=True)

    def probabilities(log_odds: Floats) -> Floats:
        # statsmodels' own version overflows to NaN where the arms separate.
        return np.maximum(softmax(np.column_stack([np.zeros(len(log_odds)), log_odds]), axis=1), 1e-300)

    model = MNLogit(arms, regressors, check_rank=False, hasconst=True)
    model.cdf = probabilities
    return model


def _maximise_likelihood(model: Any, start: Floats) -> Floats:
    """Returns the model's coefficients, arm by arm.

    A trust region cannot overshoot, as plain Newton steps do with rare or separated arms. It may stop a few digits
    short, so one Newton step follows and is kept if it helps.
    """
    # A callback replaces statsmodels' warning about separation, which the overlap check reports in plainer words.
    quiet = {"disp": False, "skip_hessian": True, "warn_convergence": False, "callback": lambda *_: None}
    limits = {"gtol": GRADIENT_TOLERANCE, "maxiter": 100, "max_trust_radius": 1e9}
    fit = model.fit(start, method="minimize", min_method="trust-exact", **limits, **quiet)
    coefficients: Floats = fit.params.ravel(order="F")
    gradient_norm = np.linalg.norm(model.score(coefficients))
    if gradient_norm <= GRADIENT_TOLERANCE * len(model.endog):
        return coefficients
    try:
        polished: Floats = model.fit(coefficients, method="newton", maxiter=1, **quiet).params.ravel(order="F")
    except np.linalg.LinAlgError:
        return coefficients
    return polished if np.linalg.norm(model.score(polished)) < gradient_norm else coefficients


def binomial_interval(successes: int, trials: int) -> tuple[float, float]:
    """Returns the exact (Clopper–Pearson) 95% interval for a proportion: 0 of 10 gives 0 to 0.308."""
    from statsmodels.stats.proportion import proportion_confint

    low, high = proportion_confint(successes, trials, alpha=0.05, method="beta")
    return float(low), float(high)


def q_values_under_dependence(p_values: Sequence[float]) -> list[float]:
    """Returns Benjamini–Yekutieli q-values, which hold the false discovery rate however the tests are related."""
    from statsmodels.stats.multitest import fdrcorrection

    _, q_values = fdrcorrection(p_values, method="negcorr")
    return [float(q_value) for q_value in q_values]
