"""What the default learner predicts, with the likelihood that it is fitted by."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from liftwise.stats.contrast import Floats, Ints

LEAST_BINARY_VARIANCE = 1e-4
"""The floor on p(1 - p). A Newton step divides by it, and would run away where a prediction is almost certain."""
LEAST_NOISE_VARIANCE = 1e-6
MOST_HALVINGS = 4


class Derivatives(NamedTuple):
    """The log-likelihood near the current prediction, as a weighted least-squares problem."""

    gradient: Floats
    """Each row's weight times its residual."""
    curvature: Floats
    """Each row's weight in the next Newton step."""
    noise_variance: float


@dataclass(frozen=True)
class Target:
    """Standardised numbers, or zeros and ones that are fitted through a logistic link.

    A `linear_predictor` is a prediction on the scale of the link: log-odds if the target is binary.
    """

    values: Floats
    weights: Floats
    binary: bool
    is_outcome: bool = False
    """Only an outcome's model grows finer with more data. One is enough, as bias is a product of two models' errors."""

    def __getitem__(self, rows: Ints | slice) -> "Target":
        return replace(self, values=self.values[rows], weights=self.weights[rows])

    def mean(self, linear_predictor: Floats) -> Floats:
        """Turns a linear predictor into a predicted value, which is a probability if the target is binary."""
        return np.asarray(expit(linear_predictor)) if self.binary else linear_predictor

    def derivatives(self, linear_predictor: Floats) -> Derivatives:
        """Returns each row's gradient and curvature of the log-likelihood, and the variance of the noise."""
        mean = self.mean(linear_predictor)
        gradient = self.weights * (self.values - mean)
        if self.binary:
            curvature = self.weights * np.maximum(mean * (1 - mean), LEAST_BINARY_VARIANCE)
            return Derivatives(gradient, curvature, noise_variance=1.0)
        noise_variance = max(float(np.mean(gradient * (self.values - mean))), LEAST_NOISE_VARIANCE)
        return Derivatives(gradient, self.weights, noise_variance)

    def constant_prediction(self) -> Floats:
        """Returns the linear predictor with no features. Half a success and half a failure keep log-odds finite."""
        total, weight = self.weights @ self.values, self.weights.sum()
        if not self.binary:
            return np.full(len(self.values), total / weight)
        rate = (total + 0.5) / (weight + 1)
        return np.full(len(self.values), np.log(rate / (1 - rate)))

    def damped_step(self, linear_predictor: Floats, proposal: Floats) -> Floats:
        """Moves towards `proposal`. A Newton step for a rare outcome is halved for as long as that helps."""
        if self.binary:
            for _ in range(MOST_HALVINGS):
                halfway = (linear_predictor + proposal) / 2
                if self._binary_deviance(proposal) <= self._binary_deviance(halfway):
                    break
                proposal = halfway
        return proposal

    def _binary_deviance(self, linear_predictor: Floats) -> float:
        return 2 * float(self.weights @ (np.logaddexp(0, linear_predictor) - self.values * linear_predictor))
