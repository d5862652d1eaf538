"""The terms of the default learner's formula: products of lines, steps, hinges and bumps."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from liftwise.stats.linear_algebra import Matrix, hinge


class FactorShape(IntEnum):
    """A straight line; a step that is 1 above or below a knot; a hinge that rises after it or falls to it; or a
    bump.
    """

    LINE = 0
    ABOVE = 1
    BELOW = 2
    RISE = 3
    FALL = 4
    BUMP = 5


class Factor(NamedTuple):
    """One shape of one input column. Only a bump has a `width`."""

    column: int
    shape: FactorShape = FactorShape.LINE
    knot: float = 0.0
    width: float = 1.0

    def of(self, inputs: Matrix) -> Matrix:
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
                return np.asarray(np.exp(-np.minimum(((values - self.knot) / self.width) ** 2, 12)))

    @property
    def is_step(self) -> bool:
        return self.shape in (FactorShape.ABOVE, FactorShape.BELOW)


Term = tuple[Factor, ...]
"""A product of factors, sorted by column. The empty term is the constant 1."""


def times(term: Term, *factors: Factor) -> Term:
    """Multiplies a term by more factors."""
    return tuple(sorted((*term, *factors)))


def is_corner(term: Term) -> bool:
    """Tells whether the term has steps in two columns or more, as a tree's leaf does."""
    return len({factor.column for factor in term if factor.is_step}) > 1


def evaluate(terms: list[Term], inputs: Matrix) -> Matrix:
    """Evaluates the terms on the inputs, giving terms × rows."""
    values = np.empty((len(terms), len(inputs)), np.float32)
    factors = {factor: factor.of(inputs) for factor in {factor for term in terms for factor in term}}
    for row, term in zip(values, terms, strict=True):
        row[:] = factors[term[0]] if term else 1
        for factor in term[1:]:
            row *= factors[factor]
    return values
