"""Combines several held-out predictions into one: a blend for numbers, and calibrated probabilities for arms."""

import numpy as np
from scipy.special import expit

from liftwise.stats.contrast import Floats, Ints
from liftwise.stats.learners.sample import subsample


def blend(candidates: Floats, values: Floats, weights: Floats, arms: Ints) -> tuple[Floats, Floats]:
    """Finds the non-negative mix of candidate predictions (rows × candidates) that best fits the values.

    Returns each arm's intercept and each candidate's share.
    """
    from scipy.optimize import nnls

    stacked = np.vstack([candidates.T, values])
    arm_totals = np.column_stack([np.bincount(arms, weights * row) for row in stacked])
    means = arm_totals / np.bincount(arms, weights)[:, None]
    for row, mean in zip(stacked, means.T, strict=True):
        row -= mean[arms]
    stacked *= np.sqrt(weights)
    # A few rows with the same sums of products have the same solution.
    eigenvalues, eigenvectors = np.linalg.eigh(stacked @ stacked.T)
    stacked = np.sqrt(np.maximum(eigenvalues, 0))[:, None] * eigenvectors.T
    # A weak prior of equal shares settles ties, and keeps a candidate that hardly varies from being blown up.
    count = candidates.shape[1]
    prior = np.linalg.norm(stacked[:, -1]) / np.sqrt(len(values)) + 1e-12
    stacked = np.vstack([stacked, prior * np.column_stack([np.eye(count), np.full(count, 1 / count)])])
    shares = nnls(stacked[:, :-1], stacked[:, -1])[0]
    return means[:, -1] - means[:, :-1] @ shares, shares


def calibrate(logits: Floats, labels: Floats) -> Floats:
    """Turns held-out log-odds (rows × candidates) into probabilities, by a logistic blend with a floor and a ceiling.

    A logit extrapolates to odds that the data never shows. Units that defy it raise the fitted floor, which keeps their
    weights in proportion to the number of units like them. The parameters are the floor's root, the ceiling's root, the
    intercept, and then a slope for each candidate.
    """
    from scipy.optimize import minimize

    base_rate = float(labels.mean())
    centred = logits - np.log(base_rate / (1 - base_rate))
    rows = subsample(np.arange(len(labels)), 200_000)
    inputs, observed, count = centred[rows], labels[rows], logits.shape[1]

    def curve(parameters: Floats, inputs: Floats) -> tuple[Floats, Floats, float, float]:
        """Returns the probabilities, the plain logistic curve, and the floor and ceiling that bound it."""
        floor, ceiling = base_rate * parameters[0] ** 2, 1 - (1 - base_rate) * parameters[1] ** 2
        logistic = expit(parameters[2] + inputs @ parameters[3:])
        return np.clip(floor + (ceiling - floor) * logistic, 1e-12, 1 - 1e-12), logistic, floor, ceiling

    def loss(parameters: Floats) -> tuple[float, Floats]:
        """Returns the mean log loss, with a weak pull towards equal slopes, and its gradient."""
        probability, logistic, floor, ceiling = curve(parameters, inputs)
        # Each `by_` name is the loss's derivative with respect to that quantity.
        by_probability = (probability - observed) / (probability * (1 - probability))
        by_index = by_probability * (ceiling - floor) * logistic * (1 - logistic)
        by_bounds = [
            2 * base_rate * parameters[0] * (by_probability @ (1 - logistic)),
            -2 * (1 - base_rate) * parameters[1] * (by_probability @ logistic),
        ]
        from_equal = parameters[3:] - 1 / count
        value = -np.log(np.where(observed > 0, probability, 1 - probability)).sum() + from_equal @ from_equal / 2
        gradient = np.array([*by_bounds, by_index.sum(), *(by_index @ inputs + from_equal)])
        return value / len(observed), gradient / len(observed)

    start = np.array([0.1, 0.1, np.log(base_rate / (1 - base_rate)), *np.full(count, 1 / count)])
    bounds = [(1e-3, 0.9), (1e-3, 0.9), (-50, 50), *[(0, 20)] * count]
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-11})
    return curve(best.x, centred)[0]
