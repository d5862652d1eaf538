"""Stepwise least squares: it selects, from many candidate terms, the few that beat chance."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from liftwise.stats.contrast import Floats

MOST_TERMS = 250


@dataclass(frozen=True, eq=False)
class CandidateTerms:
    """The sums of products that stepwise selection needs, for the initial terms and any that were added."""

    initial: Floats
    """The initial terms' products with each other. Many fits share this matrix, so it is never copied."""
    added: Floats
    """The added terms' products with all terms."""
    cross: Floats
    """Each term's product with the target."""
    hurdles: Floats
    """The squared t that a term must beat; with 0 it always enters."""

    def extended(self, with_all_terms: Floats, cross: Floats, hurdle: float) -> Self:
        """Adds terms, given their products with all terms (themselves last) and with the target."""
        added = np.vstack(
            [np.hstack([self.added, with_all_terms[:, len(self.initial) : len(self.cross)].T]), with_all_terms]
        )
        hurdles = np.append(self.hurdles, [hurdle] * len(cross))
        return replace(self, added=added, cross=np.append(self.cross, cross), hurdles=hurdles)

    def _gram_row(self, term: int) -> Floats:
        """Returns one term's products with all terms."""
        if term >= len(self.initial):
            return np.asarray(self.added[term - len(self.initial)])
        return np.concatenate([self.initial[term], self.added[:, term]])

    def select(self, total: float, rows: int) -> tuple[list[int], Floats]:
        """Adds terms that beat their hurdles, then drops any that cease to. Returns the terms and their slopes.

        `total` is the target's sum of squares.
        """
        chosen, noise = self._select_forwards(total, rows)
        gram = np.array([self._gram_row(term)[chosen] for term in chosen])
        while True:
            inverse = np.linalg.inv(gram)
            slopes = inverse @ self.cross[chosen]
            margin = slopes**2 / np.diag(inverse) / noise - self.hurdles[chosen]
            worst = int(margin.argmin())
            if margin[worst] >= 0 or len(chosen) == 1:
                return chosen, slopes
            del chosen[worst]
            gram = np.delete(np.delete(gram, worst, axis=0), worst, axis=1)

    def _select_forwards(self, total: float, rows: int) -> tuple[list[int], float]:
        """Adds the best term for as long as one beats its hurdle. Returns the terms and the residual's variance."""
        is_forced, least_total = self.hurdles == 0, 1e-10 * total + 1e-300
        most = min(MOST_TERMS, rows // 4) + int(is_forced.sum())
        # Each term's sum of squares, and its product with the target, are kept net of the terms chosen so far.
        squares, cross = np.append(np.diag(self.initial), np.diag(self.added, len(self.initial))), self.cross
        collinear_below = 1e-7 * squares + 1e-9
        cholesky = np.empty((most, len(squares)))
        chosen: list[int] = []
        for step in range(most):
            noise = max(total, least_total) / max(rows - step, 1)
            margin = np.where(is_forced, np.inf, cross**2 / np.maximum(squares, 1e-12) / noise - self.hurdles)
            margin[squares <= collinear_below] = -1
            best = int(margin.argmax())
            if margin[best] <= 0:
                break
            norm = np.sqrt(squares[best])
            cholesky[step] = (self._gram_row(best) - cholesky[:step, best] @ cholesky[:step]) / norm
            gain = cross[best] / norm
            cross = cross - gain * cholesky[step]
            squares = squares - cholesky[step] ** 2
            total -= gain**2
            chosen.append(best)
        return chosen, noise
