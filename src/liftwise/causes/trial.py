"""What some columns add to the others: its size, whether it is more than chance, and its direction."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import betainc, chdtrc, ndtr

from liftwise.causes.basis import Basis, shapes
from liftwise.causes.layout import Layout
from liftwise.causes.learner import Learner, Model, values_of
from liftwise.stats.causal.encoding import Mask
from liftwise.stats.causal.scores import mean_of
from liftwise.stats.contrast import Contrast, Floats, Ints

DETERMINED = 1e-4
"""With less than this share of its variance left by the others, a column has nothing of its own to test."""
NEIGHBOURS = (-2, -1, 1, 2)


@dataclass(frozen=True)
class Finding:
    p_value: float
    own_share: float
    """Of the columns' variance, what the others leave unexplained."""
    partners: set[int]
    """The columns that explain the rest."""


class Trial:
    """The fits of one outcome, shared by the questions about each column. The outcome is standardised."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.basis = layout, Basis.of(layout.columns)
        self.y = (layout.outcome - layout.outcome.mean()) / layout.outcome.std()
        folds, atoms = layout.folds, self.basis.atoms
        self.parts = [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
        grams = [(block := atoms[rows[0] : rows[-1] + 1]).T @ block for rows in self.parts]
        self.whole = Learner(self.basis, folds >= 0, np.sum(grams, axis=0), layout.kept)
        self.model = self.whole.fit(self.y)
        self.crossed, self.earlier = [], []
        for fold, gram in enumerate(grams):
            learner = replace(self.whole, train=folds != fold, gram=self.whole.gram - gram)
            self.crossed.append((learner, learner.fit(self.y)))
            if fold:
                learner = replace(self.whole, train=folds < fold, gram=np.sum(grams[:fold], axis=0), strictness=0.7)
                self.earlier.append(learner.fit(self.y))

    def _held_out(self, without: Collection[int]) -> Floats:
        fits = (learner.refit(model, self.y, without).fitted for learner, model in self.crossed)
        joined = np.concatenate([fitted[rows] for fitted, rows in zip(fits, self.parts, strict=True)])
        return np.asarray(np.clip(joined, self.y.min(), self.y.max()))

    @cached_property
    def errors(self) -> Floats:
        return np.asarray((self.y - self._held_out(())) ** 2)

    def chi(self, columns: Collection[int]) -> Contrast:
        """The orthogonal score y·g + g·(y - g) is y² less the squared error, so two differ as their errors do."""
        return mean_of(((self.y - self._held_out(columns)) ** 2 - self.errors).round(6), self.layout.blocks)

    def test(self, columns: Collection[int]) -> Finding:
        """The generalised covariance measure on the columns' lines and on their curves, and the projected one.

        Both sides of each product are first cleared of whatever predicts either from the other columns.
        """
        basis, lines, curves = self.basis, self.basis.of_columns(columns, 1), self.basis.of_columns(columns, 4)
        leading = [atom for column in columns for atom in basis.of_columns([column], 1)[:3]]
        own = [self.whole.formula(basis.atoms[:, atom], columns) for atom in leading]
        unexplained = [np.var(basis.atoms[:, atom] - model.fitted) for atom, model in zip(leading, own, strict=True)]
        finding = Finding(1.0, float(max(unexplained, default=0)), set().union(*(model.columns for model in own)))
        if finding.own_share < DETERMINED:
            return finding
        rest, projection = self.whole.refit(self.model, self.y, columns), self._projection(columns, own[0].fitted)
        models = [rest, *own, *([self.whole.formula(projection, columns)] if projection.any() else [])]
        bends = [shape for model in own[:3] if len(model.terms) > 2 for shape in shapes(model.fitted, (0.5,))[1:]]
        sides = np.column_stack([self.y - rest.fitted, projection, basis.atoms[:, curves]])
        is_line, shared = np.isin(curves, lines), sorted(rest.columns & finding.partners)
        p_value = self._combined(*self._cleared(sides, models, bends), is_line)
        if p_value < 0.01 and shared and finding.own_share < 0.95 and not all(model.is_straight for model in own):
            # Two curved fits may miss the same pattern in the other columns, which would look like a finding.
            pairs = [pair for pair in own[0].pairs + rest.pairs if set(pair) <= set(shared)]
            patches = self.whole.patches([self.y, basis.atoms[:, leading[0]]], shared, list(dict.fromkeys(pairs))[:4])
            p_value = self._combined(*self._cleared(sides, models, bends + patches), is_line)
        return replace(finding, p_value=p_value)

    def _combined(self, cleared: Floats, freedom: int, is_line: Mask) -> float:
        """Šidák's correction of the smallest p-value, 1 - (1 - p)^k, in a form that keeps a tiny p."""
        residual, projection, curves = cleared[:, 0], cleared[:, 1:2], cleared[:, 2:]
        p_values = [self._p_value(residual, curves[:, is_line], freedom)]
        p_values += [] if is_line.all() else [self._p_value(residual, curves, freedom)]
        p_values += [self._p_value(residual, projection, freedom) / 2 if residual @ projection[:, 0] > 0 else 1.0]
        return float(betainc(1, len(p_values), min(p_values)))

    def _projection(self, columns: Collection[int], expected: Floats) -> Floats:
        """How far each row's prediction stands from what it would be with the values of rows like it.

        A fold's model has seen only earlier folds. Ordinary cross-fitting would make the folds' products
        dependent, and their sum far from normal when the columns do nothing.
        """
        found, order = np.zeros(len(expected)), np.argsort(expected, kind="stable")
        place = np.argsort(order)
        for model, rows in zip(self.earlier, self.parts[1:], strict=True):
            if model.columns.intersection(columns):
                reach = len(order) // 200 + 3 if self.layout.clock is not None else 1
                near = (order[np.clip(place[rows] + reach * step, 0, len(order) - 1)] for step in NEIGHBOURS)
                alike = np.mean([model.moved(rows, columns, donors) for donors in near], axis=0)
                found[rows] = model.moved(rows, columns, rows) - alike
        return np.asarray(np.clip(found / (found.std() or 1), -8, 8))

    def _cleared(self, sides: Floats, models: list[Model], more: list[Floats]) -> tuple[Floats, int]:
        """Residuals on the models' terms and, rows permitting, on every shape of the columns that they use."""
        basis, terms = self.basis, sorted({term for model in models for term in model.terms})
        plain = basis.of_columns(set().union([-1], *(model.columns for model in models)))
        if 10 * len(plain) > len(sides):
            plain = np.array([term[0] for term in terms if len(term) == 1])
        extra = np.column_stack([values_of(basis, [term for term in terms if len(term) > 1]), *more])
        extra /= np.maximum(np.sqrt((extra**2).mean(axis=0)), 1e-12)
        atoms, extra, sides = (self.layout.within(each) for each in (basis.atoms[:, plain], extra, sides))
        square = self.whole.gram[np.ix_(plain, plain)] if self.layout.series is None else atoms.T @ atoms
        side = extra.T @ atoms
        gram = np.block([[square, side.T], [side, extra.T @ extra]])
        gram += 1e-9 * len(sides) * np.eye(len(gram))
        slopes = np.linalg.solve(gram, np.hstack([sides.T @ atoms, sides.T @ extra]).T)
        cleared = sides - atoms @ slopes[: len(plain)] - extra @ slopes[len(plain) :]
        return cleared, max(len(sides) - len(gram) - self.layout.absorbed, 0)

    def _p_value(self, residual: Floats, directions: Floats, freedom: int) -> float:
        """Of a score test, under the most cautious of three variances: pooled, by row, and by block of time."""
        count = len(residual)
        sizes, axes = np.linalg.eigh(directions.T @ directions / count)
        directions = directions @ (axes[:, sizes > 1e-6] / np.sqrt(sizes[sizes > 1e-6]))
        if not directions.size or residual @ residual < 1e-10 * count:
            return 1.0
        products = directions * residual[:, None]
        total, width = products.sum(axis=0), products.shape[1]
        variances: list[Any] = [residual @ residual * np.eye(width), products.T @ products]
        if self.layout.clock is not None:
            sums = np.array([np.bincount(self.layout.blocks, each) for each in (products - total / count).T])
            variances.append(sums @ sums.T + 1e-9 * variances[0])
        statistic = min(total @ np.linalg.lstsq(variance, total)[0] for variance in variances) * freedom / count
        return float(chdtrc(width, statistic))

    def final_model(self, selected: Collection[int]) -> Model:
        """On all rows, and sure to hold the selected columns."""
        return replace(self.whole, kept=[*self.layout.kept, *selected], strictness=0.7).fit(self.y)

    def responses(self, model: Model, columns: Collection[int], donors: Ints) -> Floats:
        """Donors × rows: predictions with the columns at each donor's value of the first of them."""
        rows = np.arange(0, len(self.y), 1 + len(self.y) // 5000)
        return np.array([model.moved(rows, columns, np.full(len(rows), donor)) for donor in donors])


def one_sided(chi: Contrast) -> float:
    return float(ndtr(-chi.effect / chi.se)) if chi.se else 1.0
