"""What some columns add to the others: its size, and whether it is more than chance."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from liftwise.driver_analysis.basis import Basis, shapes
from liftwise.driver_analysis.covariance import Residual
from liftwise.driver_analysis.layout import Layout
from liftwise.driver_analysis.learner import Learner, Model
from liftwise.stats.causal.scores import mean_of
from liftwise.stats.contrast import Contrast, Floats

DETERMINED = 1e-4
"""With less than this share of its variance left by the others, a column has nothing of its own to test."""
NEIGHBOURS = (-2, -1, 1, 2)


@dataclass(frozen=True)
class Finding:
    p_value: float
    own_share: float
    """Of the columns' variance, what the others leave unexplained."""
    partners: set[int]
    """The columns that each explain more than that."""


class Trial:
    """The fits of one outcome, shared by the questions about each column. `y` is the outcome, centred, over `scale`."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.basis = layout, Basis.of(layout)
        self.scale = float(layout.outcome.std())
        self.y = self.basis.within(layout.outcome - layout.outcome.mean()) / self.scale
        folds, atoms = layout.folds, self.basis.centred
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

    @property
    def explained(self) -> float:
        """The share of the outcome's variance. The series' levels were fitted on every row, and that is paid for."""
        absorbed = self.basis.panel.absorbed if self.basis.panel else 0
        return max(1 - float(self.errors.sum()) / (len(self.y) - absorbed), 0.0)

    def chi(self, columns: Collection[int]) -> Contrast:
        """The orthogonal score y·g + g·(y - g) is y² less the squared error, so two differ as their errors do."""
        gains = ((self.y - self._held_out(columns)) ** 2 - self.errors).round(6)
        return mean_of(gains, self.layout.blocks[0] if self.layout.blocks else np.arange(len(gains)))

    def _leading(self, columns: Collection[int]) -> list[int]:
        return [atom for column in columns for atom in self.basis.of_columns([column], 1)[:3]]

    def explain(self, columns: Collection[int]) -> list[Model]:
        """Models of the columns' lines, or commonest levels, from the other columns."""
        lines = self.basis.centred[:, self._leading(columns)].T
        return [self._wary(line).formula(line, columns) for line in lines]

    def _wary(self, target: Floats) -> Learner:
        """Persistent series match each other by chance far more often, and so must beat a higher hurdle. Else dozens
        of terms would be taken, and clear away all that a candidate has to say."""
        return replace(self.whole, strictness=self.basis.panel.inertia(target)) if self.basis.panel else self.whole

    def test(self, columns: Collection[int]) -> Finding:
        """The generalised covariance measure on the columns' lines and on their curves, and the projected one.

        Both sides of each product are first cleared of whatever predicts either from the other columns.
        """
        basis, leading, own = self.basis, self._leading(columns), self.explain(columns)
        lines = basis.centred[:, leading]
        left = [np.var(line - model.fitted) for line, model in zip(lines.T, own, strict=True)]
        share = float(max(left / (lines.var(axis=0) + 1e-12), default=0))
        partners = set().union(*(model.mainstays(unexplained) for model, unexplained in zip(own, left, strict=True)))
        if share < DETERMINED:
            return Finding(1.0, share, partners)
        rest, curves = self.whole.refit(self.model, self.y, columns), basis.of_columns(columns, 4)
        projection = self._projection(columns, basis.atoms[:, leading[0]] - lines[:, 0] + own[0].fitted)
        wary = self._wary(lines[:, 0])
        models = [*own, *([wary.formula(projection, columns)] if projection.any() else [])]
        bends = [shape for model in own[:3] if len(model.terms) > 2 for shape in shapes(model.fitted, (0.5,))[1:]]

        def p_value(more: list[Floats]) -> float:
            sides = np.column_stack([projection, basis.centred[:, curves]])
            residual, sides = self.cleared(rest, models, columns, sides, more)
            return residual.combined(sides[:, 0], sides[:, 1:], basis.order[curves] == 0)

        found, shared = p_value(bends), sorted(rest.columns & set().union(*(model.columns for model in own)))
        if found < 0.01 and share < 0.95 and any(model.curved & rest.columns for model in own):
            # Two curved fits may miss the same pattern in the other columns, which would look like a finding.
            pairs = list(dict.fromkeys(pair for pair in own[0].pairs + rest.pairs if set(pair) <= set(shared)))
            found = p_value(bends + wary.patches([self.y, lines[:, 0]], shared, pairs[:4]))
        return Finding(found, share, partners)

    def _projection(self, columns: Collection[int], expected: Floats) -> Floats:
        """How far each row's prediction stands from what it would be with the values of rows like it.

        A fold's model has seen only earlier folds. Ordinary cross-fitting would make the folds' products
        dependent, and their sum far from normal when the columns do nothing.
        """
        found, order = np.zeros(len(expected)), np.argsort(expected, kind="stable")
        place = np.argsort(order)
        for model, rows in zip(self.earlier, self.parts[1:], strict=True):
            if model.columns.intersection(columns):
                reach = len(order) // 200 + 3 if self.layout.blocks else 1
                near = (order[np.clip(place[rows] + reach * step, 0, len(order) - 1)] for step in NEIGHBOURS)
                alike = np.mean([model.moved(rows, dict.fromkeys(columns, donors)) for donors in near], axis=0)
                found[rows] = model.moved(rows, dict.fromkeys(columns, rows)) - alike
        return self.basis.within(np.clip(found / (found.std() or 1), -8, 8))

    def cleared(
        self, outcome: Model, models: list[Model], columns: Collection[int], sides: Floats, more: Sequence[Floats] = ()
    ) -> tuple[Residual, Floats]:
        """What `outcome` misses, and `sides`, less their regression on `more`, on the terms of all the models and,
        rows permitting, on every shape of the columns that both sides use. The terms of `columns` stay out."""
        basis, models, rows = self.basis, [outcome, *models], len(sides)
        terms = sorted({term for model in models for term in model.terms if not basis.touches(term, columns)})
        used = set().union(*(model.columns for model in models[1:]))
        shared = basis.of_columns({*outcome.columns, *self.layout.anchors} & used - set(columns))
        used |= outcome.columns
        plain = np.union1d([term[0] for term in terms if len(term) == 1], basis.of_columns(used - set(columns), 1))
        if 10 * len(shared) < rows:
            plain = np.union1d(plain, shared)
        extra = np.column_stack([basis.values([term for term in terms if len(term) > 1]), *more])
        extra = basis.within(extra / np.maximum(np.sqrt((extra**2).mean(axis=0)), 1e-12))
        atoms, sides = basis.centred[:, plain], np.column_stack([self.y - outcome.fitted, sides])
        side = extra.T @ atoms
        gram = np.block([[self.whole.gram[np.ix_(plain, plain)], side.T], [side, extra.T @ extra]])
        gram += 1e-9 * rows * np.eye(len(gram))
        slopes = np.linalg.solve(gram, np.hstack([sides.T @ atoms, sides.T @ extra]).T)
        sides = sides - atoms @ slopes[: len(plain)] - extra @ slopes[len(plain) :]
        freedom, echo, most = rows - len(gram), np.zeros(rows), 1.0
        if basis.panel:
            freedom, most = freedom - basis.panel.absorbed, basis.panel.most_echoes
            echo = basis.panel.echo(basis.centred[:, basis.of_columns({-1, *used, *columns}, 1)], sides[:, 0])
        return Residual(sides[:, 0], max(freedom, 0), self.layout.blocks, self.layout.moments, echo, most), sides[:, 1:]

    def final_model(self, selected: Collection[int]) -> Model:
        """On all rows, and sure to hold the selected columns."""
        return replace(self.whole, kept=[*self.layout.kept, *selected], strictness=0.7).fit(self.y)


def one_sided(chi: Contrast) -> float:
    return float(ndtr(-chi.effect / chi.se)) if chi.se else 1.0
