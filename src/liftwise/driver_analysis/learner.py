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

from liftwise.driver_analysis.basis import AtomProduct, Basis, Donors, shapes
from liftwise.driver_analysis.stepwise import CandidateTerms
from liftwise.stats.contrast import Floats, Ints
from liftwise.stats.linear_algebra import Mask

PRODUCTS = 10
"""How many interactions each of the rounds of screening puts forward."""
INTERACTION_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class StepwiseModel:
    """A fitted regression: selected terms with their slopes, and LightGBM trees on the residual if they helped."""

    basis: Basis
    terms: list[AtomProduct]
    slopes: Floats
    fitted: Floats
    """The prediction for every row, whether or not it was trained on."""
    trees: Any = None

    @cached_property
    def tree_columns(self) -> set[int]:
        """The columns that the trees split on."""
        return set(np.flatnonzero(self.trees.feature_importance()).tolist()) if self.trees else set()

    @cached_property
    def columns(self) -> set[int]:
        """The columns that the model uses at all."""
        return self._columns_of(self.terms) | self.tree_columns

    @property
    def curved_columns(self) -> set[int]:
        """The columns that enter by more than a line or a level."""
        return self._columns_of(term for term in self.terms if len(term) > 1 or self.basis.order[term[0]] > 0)

    @property
    def pairs(self) -> list[tuple[int, ...]]:
        """The columns that interact two by two, the strongest first."""
        owners = (sorted(set(self.basis.owner[list(term)].tolist())) for term in self.terms)
        return [tuple(pair) for pair in owners if len(pair) == 2]

    def strong_columns(self, variance: float) -> set[int]:
        """Returns the columns of the terms that each explain more than this much variance."""
        return self._columns_of(
            term for term, slope in zip(self.terms, self.slopes, strict=True) if slope**2 > variance
        )

    def _columns_of(self, terms: Iterable[AtomProduct]) -> set[int]:
        """Returns the columns that the terms are made from. Atom 0, the constant, has none."""
        return {int(self.basis.owner[atom]) for term in terms for atom in term if atom != 0}

    def terms_using(self, columns: Collection[int]) -> set[AtomProduct]:
        """Returns the model's terms that use any of the columns."""
        return {term for term in self.terms if self.basis.touches(term, columns)}

    def with_donor_values(self, rows: Ints, donors: Donors) -> Floats:
        """Predicts for `rows` as if some columns had the `donors` rows' values. Terms without those columns are left
        out.
        """
        affected = [at for at, term in enumerate(self.terms) if self.basis.touches(term, donors)]
        total = self.basis.with_donor_values([self.terms[at] for at in affected], rows, donors) @ self.slopes[affected]
        if self.tree_columns.intersection(donors):
            table = self.basis.table[rows]
            for column, donor in donors.items():
                table[:, column] = self.basis.table[donor, column]
            total += self.trees.predict(table, num_threads=1)
        return total


@dataclass(frozen=True, eq=False)
class StepwiseLearner:
    """Fits models on the rows that `train` marks. `gram` holds the centred atoms' cross-products over those rows."""

    basis: Basis
    train: Mask
    gram: Floats
    kept: Collection[int] = ()
    """Columns whose straight line is in every model."""
    strictness: float = 1.0
    """A factor on every hurdle. Above 1, it is how many correlated rows count as one independent row."""

    def formula(self, target: Floats, without: Collection[int] = ()) -> StepwiseModel:
        """Fits the stepwise regression alone, leaving out some columns.

        It selects among single atoms first. Each later round adds promising interactions and selects again.
        """
        basis, training_target, rows = self.basis, np.where(self.train, target, 0), int(self.train.sum())
        barred = basis.is_atom_of(without)
        terms: list[AtomProduct] = [(atom,) for atom in range(len(barred))]
        hurdles = np.where(barred, np.inf, 2 * log(len(barred) + 10) * self.strictness)
        hurdles[[0, *basis.atoms_of(set(self.kept) - set(without), 1)]] = 0
        candidates = CandidateTerms(self.gram, np.empty((0, len(terms))), training_target @ basis.centred, hurdles)
        products, product_hurdle = np.empty((len(target), 0)), 4 * log(len(basis.factors) + 5) * self.strictness
        first_new_term = 0
        for round_number in range(INTERACTION_ROUNDS + 1):
            chosen, slopes = candidates.select(float(training_target @ training_target), rows)
            picked = [terms[index] for index in chosen]
            model = StepwiseModel(basis, picked, slopes, basis.values(picked) @ slopes)
            if round_number == INTERACTION_ROUNDS or max(chosen) < first_new_term:
                break
            new = [
                term
                for term in self._promising_interactions(model, target, barred, 0.7 * product_hurdle)
                if term not in terms
            ]
            if not new:
                break
            values = basis.values(new)
            values[~self.train] = 0
            first_new_term, terms, products = len(terms), terms + new, np.hstack([products, values])
            with_all_terms = np.hstack([values.T @ basis.centred, values.T @ products])
            candidates = candidates.extended(with_all_terms, training_target @ values, product_hurdle)
        return model

    def _promising_interactions(
        self, model: StepwiseModel, target: Floats, barred: Mask, hurdle: float
    ) -> list[AtomProduct]:
        """Returns the products of two factors, or of a chosen pair and a factor, that best match the residual."""
        basis, errors = self.basis, np.where(self.train, target - model.fitted, 0)
        residual = (errors / (np.linalg.norm(errors) or 1)).astype(np.float32)[:, None]
        factors, pairs = basis.factor_values, [term for term in model.terms if len(term) == 2][:PRODUCTS]
        pair_values = basis.with_donor_values(pairs, np.arange(len(target)), {}).astype(np.float32)
        pair_sizes = ((pair_values**2).mean(axis=0) + 1e-6).astype(float)
        two_way = np.triu(((factors * residual).T @ factors) ** 2 / basis.factor_sizes)
        three_way = ((pair_values * residual).T @ factors) ** 2 / pair_sizes[:, None]
        # There is a row of scores for each stem, which is a factor or a pair, and a column for each factor.
        scores, stems = np.vstack([two_way, three_way]), [*((atom,) for atom in basis.factors), *pairs]
        barred_factors = np.flatnonzero(barred[basis.factors])
        scores[barred_factors] = scores[:, barred_factors] = 0
        above = np.flatnonzero(scores > hurdle)
        best = above[np.argsort(-scores.ravel()[above])[:PRODUCTS]]
        terms = []
        for stem, factor in zip(*np.unravel_index(best, scores.shape), strict=True):
            terms.append(tuple(sorted(int(atom) for atom in (*stems[stem], basis.factors[factor]))))
        return list(dict.fromkeys(terms))

    def fit(self, target: Floats, without: Collection[int] = ()) -> StepwiseModel:
        """Fits the stepwise regression, and then trees on its residual for as long as a split beats chance."""
        import lightgbm

        model, table = self.formula(target, without), self.basis.table
        allowed = [column for column in range(table.shape[1]) if column not in without]
        residual = (target - model.fitted)[self.train]
        residual = np.clip(residual, -5 * residual.std(), 5 * residual.std())
        if not allowed or residual.std() < 1e-6 or len(residual) < 100:
            return model
        hurdle = (2 * log(63 * table.shape[1]) + 4) * residual.var()
        settings = _TREE_SETTINGS | {"min_gain_to_split": hurdle, "interaction_constraints": [allowed]}
        booster = lightgbm.Booster(settings, self._binned.set_label(residual))
        for _ in range(40):
            if booster.update():  # No split beats the hurdle.
                break
        if not booster.feature_importance().any():
            return model
        added = self.basis.within(np.asarray(booster.predict(table, num_threads=1)))
        return replace(model, fitted=model.fitted + added, trees=booster)

    def refit(self, model: StepwiseModel, target: Floats, without: Collection[int]) -> StepwiseModel:
        """Returns the model without some columns, fitting it again only if it used one of them."""
        return self.fit(target, without) if model.columns.intersection(without) else model

    def flexible_controls(
        self, targets: list[Floats], columns: list[int], pairs: list[tuple[int, ...]]
    ) -> list[Floats]:
        """Builds many flexible shapes of a few columns: smooth bumps, and the leaves of trees grown on the targets.

        They are far more than a prediction could afford. As controls they cost only degrees of freedom, and leave
        little bias.
        """
        import lightgbm

        table, controls = self.basis.table[:, columns], []
        labels = [at for at, column in enumerate(columns) if self.basis.is_category[column]]
        independent = int(len(table) / self.strictness)
        settings = _TREE_SETTINGS | {"max_bin": 1023, "learning_rate": 0.7, "num_leaves": 8}
        for target in targets:
            rows = lightgbm.Dataset(table, target, categorical_feature=labels)
            booster = lightgbm.train(settings, rows, min(independent // 200 + 1, 8))
            for leaves in np.asarray(booster.predict(table, pred_leaf=True, num_threads=1)).reshape(len(table), -1).T:
                controls += [(leaves == leaf).astype(float) for leaf in range(1, leaves.max() + 1)]
        for span in [*pairs, columns]:
            points = self.basis.atoms[:, self.basis.atoms_of(span, 1)]
            stride = max(len(points) // 250, round(10 * self.strictness)) * (len(pairs) + 1)
            distances = cdist(points[::stride], points, "sqeuclidean")
            controls += list(np.exp(-distances / (distances.mean() / 3)))
        for pair in pairs:
            controls += shapes(self.basis.atoms[:, np.searchsorted(self.basis.owner, pair)].prod(axis=1))
        return controls

    @cached_property
    def _binned(self) -> Any:
        """The training rows as a LightGBM data set, binned once for all fits."""
        import lightgbm

        table, labels = self.basis.table[self.train], np.flatnonzero(self.basis.is_category).tolist()
        return lightgbm.Dataset(
            table, np.zeros(len(table)), categorical_feature=labels, params=_TREE_SETTINGS
        ).construct()


_TREE_SETTINGS: dict[str, Any] = {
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
