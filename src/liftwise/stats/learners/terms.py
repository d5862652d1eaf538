"""The terms of the default learner's formula: products of lines, steps, hinges and bumps.

A new shape needs a case in `Factor.evaluate`, and something to propose it. `screen.Screen` proposes lines, steps and
hinges, and `formula._bumps` places the bumps.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from liftwise.stats.linear_algebra import Matrix, hinge

MOST_BUMP_EXPONENT = 12
"""A bump levels off at exp(-12), which is 0 in effect. Far smaller values underflow in products, which is slow."""


class FactorShape(IntEnum):
    """How a factor turns a column's value x into its own."""

    LINE = 0
    """x itself."""
    ABOVE = 1
    """A step: 1 where x > knot, and otherwise 0."""
    BELOW = 2
    """A step: 1 where x ≤ knot, and otherwise 0."""
    RISE = 3
    """A hinge: max(x - knot, 0)."""
    FALL = 4
    """A hinge: max(knot - x, 0)."""
    BUMP = 5
    """A bell curve (a Gaussian radial basis function): exp(-((x - knot) / width)²). Several add up to a curve."""


class Factor(NamedTuple):
    """One shape of one input column. Only a bump has a `width`."""

    column: int
    shape: FactorShape = FactorShape.LINE
    knot: float = 0.0
    width: float = 1.0

    def evaluate(self, inputs: Matrix) -> Matrix:
        """Evaluates the factor on every row."""
        values = inputs[:, self.column]
        match self.shape:
            case FactorShape.LINE:
                return values
            case FactorShape.ABOVE:
                return (values > self.knot).astype(values.dtype)
            case FactorShape.BELOW:
                return (values <= self.knot).astype(values.dtype)
            case FactorShape.RISE:
                return hinge(values, self.knot)
            case FactorShape.FALL:
                return hinge(-values, -self.knot)
            case FactorShape.BUMP:
                return np.asarray(np.exp(-np.minimum(((values - self.knot) / self.width) ** 2, MOST_BUMP_EXPONENT)))

    @property
    def is_step(self) -> bool:
        return self.shape in (FactorShape.ABOVE, FactorShape.BELOW)


Term = tuple[Factor, ...]
"""A product of factors, sorted by column. The empty term is the constant 1."""


def multiply(term: Term, *factors: Factor) -> Term:
    """Multiplies a term by more factors."""
    return tuple(sorted((*term, *factors)))


def is_step_interaction(term: Term) -> bool:
    """Tells whether the term has steps in two columns or more, as a tree's leaf does."""
    return len({factor.column for factor in term if factor.is_step}) > 1


def evaluate(terms: list[Term], inputs: Matrix) -> Matrix:
    """Evaluates the terms on the inputs, giving terms × rows."""
    values = np.empty((len(terms), len(inputs)), np.float32)
    factor_values = {factor: factor.evaluate(inputs) for factor in {factor for term in terms for factor in term}}
    for term_values, term in zip(values, terms, strict=True):
        term_values[:] = factor_values[term[0]] if term else 1
        for factor in term[1:]:
            term_values *= factor_values[factor]
    return values
