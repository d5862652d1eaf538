"""A regression that is cheap to fit again without some columns: stepwise terms, then trees on what they leave.

Only what beats chance enters. So a model uses few columns, and without any other it would be the same model.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from math import log
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from liftwise.driver_analysis.basis import Basis, Donors, Term, shapes
from liftwise.driver_analysis.stepwise import Candidates
from liftwise.stats.contrast import Floats, Ints
from liftwise.stats.linear_algebra import Mask

PRODUCTS = 10
"""How many interactions each of the rounds of screening puts forward."""


@dataclass(frozen=True, eq=False)
class Model:
    basis: Basis
    terms: list[Term]
    slopes: Floats
    fitted: Floats
    """For every row, trained on or not."""
    trees: Any = None

    @cached_property
    def tree_columns(self) -> set[int]:
        return set(np.flatnonzero(self.trees.feature_importance()).tolist()) if self.trees else set()

    @cached_property
    def columns(self) -> set[int]:
        return self._owners(self.terms) | self.tree_columns

    @property
    def curved(self) -> set[int]:
        """The columns that enter by more than a line or a level."""
        return self._owners(term for term in self.terms if len(term) > 1 or self.basis.order[term[0]])

    @property
    def pairs(self) -> list[tuple[int, ...]]:
        """The columns that interact two by two, the strongest first."""
        owners = (sorted(set(self.basis.owner[list(term)].tolist())) for term in self.terms)
        return [tuple(pair) for pair in owners if len(pair) == 2]

    def mainstays(self, variance: float) -> set[int]:
        """The columns of the terms that each carry more than that."""
        return self._owners(term for term, slope in zip(self.terms, self.slopes, strict=True) if slope**2 > variance)

    def _owners(self, terms: Iterable[Term]) -> set[int]:
        return {int(self.basis.owner[atom]) for term in terms for atom in term if atom}

    def shapes_of(self, columns: Collection[int]) -> set[Term]:
        return {term for term in self.terms if self.basis.touches(term, columns)}

    def moved(self, rows: Ints, donors: Donors) -> Floats:
        """The prediction for `rows` with some columns taken from other rows, up to a part that ignores them."""
        held = [at for at, term in enumerate(self.terms) if self.basis.touches(term, donors)]
        total = self.basis.moved([self.terms[at] for at in held], rows, donors) @ self.slopes[held]
        if self.tree_columns.intersection(donors):
            table = self.basis.table[rows]
            for column, donor in donors.items():
                table[:, column] = self.basis.table[donor, column]
            total += self.trees.predict(table, num_threads=1)
        return total


@dataclass(frozen=True, eq=False)
class Learner:
    """Fits on the rows that `train` marks. `gram` holds the centred atoms' cross-products over them."""

    basis: Basis
    train: Mask
    gram: Floats
    kept: Collection[int] = ()
    """Columns whose straight line is in every model."""
    strictness: float = 1.0
    """How many rows count as one."""

    def formula(self, target: Floats, without: Collection[int] = ()) -> Model:
        basis, masked, count = self.basis, target * self.train, int(self.train.sum())
        barred = basis.is_of(without)
        terms: list[Term] = [(atom,) for atom in range(len(barred))]
        hurdles = np.where(barred, np.inf, 2 * log(len(barred) + 10) * self.strictness)
        hurdles[[0, *basis.of_columns(set(self.kept) - set(without), 1)]] = 0
        candidates = Candidates(self.gram, np.empty((0, len(terms))), masked @ basis.centred, hurdles)
        products, hurdle = np.empty((len(target), 0)), 4 * log(len(basis.factors) + 5) * self.strictness
        fresh = 0  # Where the newest products begin: a round that picks none of them is the last.
        for last in (False, False, False, True):
            chosen, slopes = candidates.select(float(masked @ masked), count)
            picked = [terms[index] for index in chosen]
            model = Model(basis, picked, slopes, basis.values(picked) @ slopes)
            if last or max(chosen) < fresh:
                break
            if not (new := [t for t in self._promising(model, target, barred, 0.7 * hurdle) if t not in terms]):
                break
            values = basis.values(new) * self.train[:, None]
            fresh, terms, products = len(terms), terms + new, np.hstack([products, values])
            side = np.hstack([values.T @ basis.centred, values.T @ products])
            candidates = candidates.extended(side, masked @ values, hurdle)
        return model

    def _promising(self, model: Model, target: Floats, barred: Mask, hurdle: float) -> list[Term]:
        """The products of two factors, or of a chosen pair and a factor, that best match the residual."""
        basis, missed = self.basis, (target - model.fitted) * self.train
        residual = (missed / (np.linalg.norm(missed) or 1)).astype(np.float32)[:, None]
        factors, pairs = basis.factor_values, [term for term in model.terms if len(term) == 2][:PRODUCTS]
        left = basis.moved(pairs, np.arange(len(target)), {}).astype(np.float32)
        scores = np.vstack(
            [
                np.triu(((factors * residual).T @ factors) ** 2 / basis.factor_sizes),
                ((left * residual).T @ factors) ** 2
                / np.outer((left**2).mean(axis=0) + 1e-6, np.ones(factors.shape[1])),
            ]
        )
        out = np.flatnonzero(barred[basis.factors])
        scores[out] = scores[:, out] = 0
        stems, flat = [*((atom,) for atom in basis.factors), *pairs], scores.ravel()
        above = np.flatnonzero(flat > hurdle)
        best = zip(*np.unravel_index(above[np.argsort(-flat[above])[:PRODUCTS]], scores.shape), strict=True)
        return list(dict.fromkeys(tuple(sorted(map(int, (*stems[i], basis.factors[j])))) for i, j in best))

    def fit(self, target: Floats, without: Collection[int] = ()) -> Model:
        import lightgbm

        model, table = self.formula(target, without), self.basis.table
        allowed = [column for column in range(table.shape[1]) if column not in without]
        residual = (target - model.fitted)[self.train]
        residual = np.clip(residual, -5 * residual.std(), 5 * residual.std())
        if not allowed or residual.std() < 1e-6 or len(residual) < 100:
            return model
        hurdle = (2 * log(63 * table.shape[1]) + 4) * residual.var()
        settings = _TREES | {"min_gain_to_split": hurdle, "interaction_constraints": [allowed]}
        booster = lightgbm.Booster(settings, self._binned.set_label(residual))
        for _ in range(40):
            if booster.update():  # No split beats the hurdle.
                break
        if not booster.feature_importance().any():
            return model
        added = self.basis.within(np.asarray(booster.predict(table, num_threads=1)))
        return replace(model, fitted=model.fitted + added, trees=booster)

    def refit(self, model: Model, target: Floats, without: Collection[int]) -> Model:
        return self.fit(target, without) if model.columns.intersection(without) else model

    def patches(self, targets: list[Floats], columns: list[int], pairs: list[tuple[int, ...]]) -> list[Floats]:
        """Far more shapes of a few columns than a prediction could afford: smooth bumps, and the leaves of trees
        grown on the targets. As controls they cost only degrees of freedom, and leave little bias."""
        import lightgbm

        table, found = self.basis.table[:, columns], []
        labels = [at for at, column in enumerate(columns) if self.basis.is_label[column]]
        independent = int(len(table) / self.strictness)
        settings = _TREES | {"max_bin": 1023, "learning_rate": 0.7, "num_leaves": 8}
        for target in targets:
            rows = lightgbm.Dataset(table, target, categorical_feature=labels)
            booster = lightgbm.train(settings, rows, min(independent // 200 + 1, 8))
            for leaves in np.asarray(booster.predict(table, pred_leaf=True, num_threads=1)).reshape(len(table), -1).T:
                found += [1.0 * (leaves == leaf) for leaf in range(1, leaves.max() + 1)]
        for span in [*pairs, columns]:
            points = self.basis.atoms[:, self.basis.of_columns(span, 1)]
            distances = cdist(
                points[:: max(len(points) // 250, round(10 * self.strictness)) * (len(pairs) + 1)],
                points,
                "sqeuclidean",
            )
            found += list(np.exp(-distances / (distances.mean() / 3)))
        for pair in pairs:
            found += shapes(self.basis.atoms[:, np.searchsorted(self.basis.owner, pair)].prod(axis=1))
        return found

    @cached_property
    def _binned(self) -> Any:
        import lightgbm

        table, labels = self.basis.table[self.train], np.flatnonzero(self.basis.is_label).tolist()
        return lightgbm.Dataset(table, np.zeros(len(table)), categorical_feature=labels, params=_TREES).construct()


_TREES: dict[str, Any] = {
    "objective": "l2",
    "learning_rate": 0.4,
    "num_leaves": 12,
    "max_bin": 127,
    "bin_construct_sample_cnt": 20_000,
    "feature_pre_filter": False,
    "force_col_wise": True,
    "deterministic": True,
    "num_threads": 1,
    "verbose": -1,
}
