"""Least squares on the few of many terms that beat chance."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from liftwise.stats.contrast import Floats

MOST_TERMS = 250


@dataclass(frozen=True, eq=False)
class Candidates:
    """The cross-products of terms. Those of the first lot are shared by many fits, and so are never copied."""

    first: Floats
    added: Floats
    """Later terms × all terms."""
    cross: Floats
    """Of each term with the target."""
    hurdles: Floats
    """The squared t that a term must beat; with 0 it always enters."""

    def extended(self, side: Floats, cross: Floats, hurdle: float) -> Self:
        """`side` is the new terms × all terms, themselves last."""
        added = np.vstack([np.hstack([self.added, side[:, len(self.first) : len(self.cross)].T]), side])
        hurdles = np.append(self.hurdles, [hurdle] * len(cross))
        return replace(self, added=added, cross=np.append(self.cross, cross), hurdles=hurdles)

    def _row(self, term: int) -> Floats:
        if term >= len(self.first):
            return np.asarray(self.added[term - len(self.first)])
        return np.concatenate([self.first[term], self.added[:, term]])

    def select(self, total: float, rows: int) -> tuple[list[int], Floats]:
        """The terms and their slopes: forwards, and then backwards. `total` is the target's sum of squares."""
        chosen, noise = self._forwards(total, rows)
        gram = np.array([self._row(term)[chosen] for term in chosen])
        while True:
            inverse = np.linalg.inv(gram)
            slopes = inverse @ self.cross[chosen]
            margin = slopes**2 / np.diag(inverse) / noise - self.hurdles[chosen]
            if margin[worst := int(margin.argmin())] >= 0 or len(chosen) == 1:
                return chosen, slopes
            del chosen[worst]
            gram = np.delete(np.delete(gram, worst, axis=0), worst, axis=1)

    def _forwards(self, total: float, rows: int) -> tuple[list[int], float]:
        """By a Cholesky factor that grows a row with each term. Also gives the residual's variance."""
        is_kept, floor = self.hurdles == 0, 1e-10 * total + 1e-300
        most = min(MOST_TERMS, rows // 4) + int(is_kept.sum())
        left = np.append(np.diag(self.first), np.diag(self.added, len(self.first)))
        least, match, factor = 1e-7 * left + 1e-9, self.cross, np.empty((most, len(left)))
        chosen: list[int] = []
        for step in range(most):
            noise = max(total, floor) / max(rows - step, 1)
            margin = np.where(is_kept, np.inf, match**2 / np.maximum(left, 1e-12) / noise - self.hurdles)
            margin[left <= least] = -1
            if margin[best := int(margin.argmax())] <= 0:
                break
            root = np.sqrt(left[best])
            factor[step] = (self._row(best) - factor[:step, best] @ factor[:step]) / root
            gain = match[best] / root
            match, left, total = match - gain * factor[step], left - factor[step] ** 2, total - gain**2
            chosen.append(best)
        return chosen, noise
