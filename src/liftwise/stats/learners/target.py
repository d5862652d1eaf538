"""What the default learner predicts, with the likelihood that it is fitted by."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from liftwise.stats.contrast import Floats, Ints


@dataclass(frozen=True)
class Target:
    """Standardised numbers, or zeros and ones that are fitted through a logistic link.

    Throughout the learner, an `index` is a prediction on the scale of the link: log-odds if the target is binary.
    """

    values: Floats
    weights: Floats
    binary: bool
    is_outcome: bool = False
    """Only an outcome's model grows finer with more data. One is enough, as bias is a product of two models' errors."""

    def __getitem__(self, rows: Ints | slice) -> "Target":
        return replace(self, values=self.values[rows], weights=self.weights[rows])

    def mean(self, index: Floats) -> Floats:
        """Turns an index into a predicted value, which is a probability if the target is binary."""
        return np.asarray(expit(index)) if self.binary else index

    def derivatives(self, index: Floats) -> tuple[Floats, Floats, float]:
        """Returns each row's gradient and curvature of the log-likelihood, and the variance of the noise."""
        mean = self.mean(index)
        gradient = self.weights * (self.values - mean)
        if self.binary:
            return gradient, self.weights * np.maximum(mean * (1 - mean), 1e-4), 1.0
        return gradient, self.weights, max(float(np.mean(gradient * (self.values - mean))), 1e-6)

    def constant_index(self) -> Floats:
        """Returns the index of a model with no features. Half a success and half a failure keep log-odds finite."""
        total, weight = self.weights @ self.values, self.weights.sum()
        if not self.binary:
            return np.full(len(self.values), total / weight)
        rate = (total + 0.5) / (weight + 1)
        return np.full(len(self.values), np.log(rate / (1 - rate)))

    def damped_step(self, index: Floats, proposal: Floats) -> Floats:
        """Moves from `index` to `proposal`. A Newton step for a rare outcome is halved for as long as that helps."""
        if self.binary:
            for _ in range(4):
                halfway = (index + proposal) / 2
                if self._binary_deviance(proposal) <= self._binary_deviance(halfway):
                    break
                proposal = halfway
        return proposal

    def _binary_deviance(self, index: Floats) -> float:
        return 2 * float(self.weights @ (np.logaddexp(0, index) - self.values * index))
