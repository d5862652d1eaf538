"""Stepwise least squares: it selects, from many candidate terms, the few that beat chance."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from liftwise.stats.contrast import Floats

MOST_TERMS = 250
ROWS_PER_TERM = 4
COLLINEAR_SHARE = 1e-7
"""A term is collinear with the chosen ones if they leave less than this share of its sum of squares."""


@dataclass(frozen=True, eq=False)
class CandidateTerms:
    """The sums of products that stepwise selection needs, for the initial terms and any that were added."""

    initial: Floats
    """The initial terms' products with each other. Many fits share this matrix, so it is never copied."""
    added: Floats
    """The added terms' products with all terms."""
    with_target: Floats
    """Each term's product with the target."""
    hurdles: Floats
    """The squared t that a term must beat; with 0 it always enters."""

    def extended(self, with_all_terms: Floats, with_target: Floats, hurdle: float) -> Self:
        """Adds terms, given their products with all terms (themselves last) and with the target."""
        added = np.vstack(
            [np.hstack([self.added, with_all_terms[:, len(self.initial) : len(self.with_target)].T]), with_all_terms]
        )
        hurdles = np.append(self.hurdles, [hurdle] * len(with_target))
        return replace(self, added=added, with_target=np.append(self.with_target, with_target), hurdles=hurdles)

    def _gram_row(self, term: int) -> Floats:
        """Returns one term's products with all terms."""
        if term >= len(self.initial):
            return np.asarray(self.added[term - len(self.initial)])
        return np.concatenate([self.initial[term], self.added[:, term]])

    def select(self, target_squares: float, row_count: int) -> tuple[list[int], Floats]:
        """Adds terms that beat their hurdles, then drops any that cease to. Returns the terms and their slopes.

        `target_squares` is the target's sum of squares.
        """
        chosen, residual_variance = self._select_forwards(target_squares, row_count)
        gram = np.array([self._gram_row(term)[chosen] for term in chosen])
        while True:
            inverse = np.linalg.inv(gram)
            slopes = inverse @ self.with_target[chosen]
            margin = slopes**2 / np.diag(inverse) / residual_variance - self.hurdles[chosen]
            worst = int(margin.argmin())
            if margin[worst] >= 0 or len(chosen) == 1:
                return chosen, slopes
            del chosen[worst]
            gram = np.delete(np.delete(gram, worst, axis=0), worst, axis=1)

    def _select_forwards(self, residual_squares: float, row_count: int) -> tuple[list[int], float]:
        """Adds the best term for as long as one beats its hurdle. Returns the terms and the residual's variance.

        `residual_squares` starts as the target's sum of squares. Each step adds a row to a Cholesky factor, which
        takes the chosen term out of all the others. A term's margin is its squared t less its hurdle.
        """
        is_forced, least_squares_left = self.hurdles == 0, 1e-10 * residual_squares + 1e-300
        most_terms = min(MOST_TERMS, row_count // ROWS_PER_TERM) + int(is_forced.sum())
        # Each term's sum of squares, and its product with the target, are kept net of the terms chosen so far.
        squares, with_target = (
            np.append(np.diag(self.initial), np.diag(self.added, len(self.initial))),
            self.with_target,
        )
        collinear_below = COLLINEAR_SHARE * squares + 1e-9
        cholesky = np.empty((most_terms, len(squares)))
        chosen: list[int] = []
        for step in range(most_terms):
            residual_variance = max(residual_squares, least_squares_left) / max(row_count - step, 1)
            margin = np.where(
                is_forced, np.inf, with_target**2 / np.maximum(squares, 1e-12) / residual_variance - self.hurdles
            )
            margin[squares <= collinear_below] = -1
            best = int(margin.argmax())
            if margin[best] <= 0:
                break
            norm = np.sqrt(squares[best])
            cholesky[step] = (self._gram_row(best) - cholesky[:step, best] @ cholesky[:step]) / norm
            explained_root = with_target[best] / norm
            with_target = with_target - explained_root * cholesky[step]
            squares = squares - cholesky[step] ** 2
            residual_squares -= explained_root**2
            chosen.append(best)
        return chosen, residual_variance
