"""The default learner: a selected formula, boosted trees on its residual, and sometimes trees on their own."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from liftwise.stats.contrast import Floats, Ints
from liftwise.stats.learners.encoding import FeatureEncoding
from liftwise.stats.learners.formula import Formula, fit_formula
from liftwise.stats.learners.sample import subsample
from liftwise.stats.learners.target import Target
from liftwise.stats.learners.terms import Term, is_corner
from liftwise.stats.learners.threads import chunks, cores, parallel_map
from liftwise.stats.linear_algebra import Matrix

FORMULA_ROWS = 120_000
TREE_ROWS = 400_000
"""Trees for an outcome learn from this many rows, and others from half as many; or from a quarter of all, if more."""
MOST_STANDALONE_ROWS = 200_000
"""With more rows than this, trees on the residual find deep structure too, so no standalone trees are grown."""
ROUNDS_PER_CHECK = 8
"""How many boosting rounds pass between two checks of the held-out loss."""
QUIET = {"verbose": -1}
"""LightGBM keeps this for each thread apart, and would otherwise write to standard output."""


class BoostedTrees(NamedTuple):
    """A LightGBM model cut off at its best round. `start` is the constant that it was boosted from."""

    booster: Any
    rounds: int
    start: float = 0.0

    def predict(self, inputs: Matrix) -> Floats:
        return np.asarray(
            self.start + self.booster.predict(inputs, num_iteration=self.rounds, raw_score=True, num_threads=1, **QUIET)
        )


@dataclass(frozen=True)
class FoldModel:
    """The model of one fold. Its three stages are the formula, the formula plus trees, and standalone trees."""

    encoding: FeatureEncoding
    variants: int
    formula: Formula
    on_residual: BoostedTrees | None = None
    standalone: BoostedTrees | None = None

    @property
    def has_trees(self) -> bool:
        return self.on_residual is not None or self.standalone is not None

    def index(self, table: Matrix) -> Floats:
        """Evaluates the formula on the scale of the link, rows × arms."""
        return np.concatenate([self.formula.predict(self.encoding.expand(table[part])) for part in chunks(len(table))])

    def stages(self, table: Matrix) -> Floats:
        """Predicts rows × arms × stages, on the scale of the link. A stage with no trees repeats the one before."""
        stages = np.repeat(self.index(table)[..., None], 3, axis=2)
        if not self.has_trees:
            return stages
        for arm in range(self.variants + 1):
            inputs = _with_arm_indicators(table, np.full(len(table), arm), self.variants)
            if self.on_residual:
                stages[:, arm, 1:] += self.on_residual.predict(inputs)[:, None]
            if self.standalone:
                stages[:, arm, 2] = self.standalone.predict(inputs)
        return stages


def fit_folds(
    encoding: FeatureEncoding, table: Matrix, target: Target, arms: Ints, splits: Ints, hints: list[list[Term]]
) -> list[list[FoldModel]]:
    """Fits a model for each fold of each split, on the other folds. `hints` holds extra terms to try in each."""
    variants, fold_count = int(arms.max()), int(splits.max()) + 1

    def fit(position: int) -> FoldModel:
        split, fold = divmod(position, fold_count)
        rows = subsample(np.flatnonzero(splits[split] != fold), FORMULA_ROWS)
        inputs = _with_arm_indicators(encoding.expand(table[rows]), arms[rows], variants)
        return FoldModel(
            encoding, variants, fit_formula(inputs, target[rows], variants, hints[position] if hints else [])
        )

    formulas = parallel_map(fit, range(len(splits) * fold_count))
    models = [formulas[start : start + fold_count] for start in range(0, len(formulas), fold_count)]
    for split, folds in enumerate(splits):
        # If trees did not help on the first split, they are not tried on the others.
        if split == 0 or models[0][0].has_trees:
            models[split] = _add_trees(models[split], table, target, arms, folds)
    return models


def _with_arm_indicators(matrix: Matrix, arms: Ints, variants: int) -> Matrix:
    """Appends a column of zeros and ones for each variant. The control has none."""
    if not variants:
        return matrix
    wider = np.empty_like(matrix, shape=(len(matrix), matrix.shape[1] + variants))
    wider[:, :-variants] = matrix
    wider[:, -variants:] = arms[:, None] == np.arange(1, variants + 1)
    return wider


def _tree_settings(rows: int, folds: int, binary: bool) -> dict[str, Any]:
    """Returns LightGBM's settings. More rows get larger trees and a faster learning rate."""
    if rows < 10_000:
        learning_rate, leaves, leaf_rows = 0.1, 8, 15
    elif rows < 100_000:
        learning_rate, leaves, leaf_rows = 0.2, 16, 15
    else:
        learning_rate, leaves, leaf_rows = 0.2, 31, 100
    return {
        "objective": "binary" if binary else "l2",
        "metric": "binary_logloss" if binary else "l2",
        "learning_rate": learning_rate,
        "num_leaves": leaves,
        "min_data_in_leaf": leaf_rows,
        "lambda_l2": 5.0,
        "max_bin": 127,
        "min_data_per_group": 20,
        "bin_construct_sample_cnt": 20_000,
        "feature_pre_filter": False,
        "force_col_wise": True,
        "deterministic": True,
        "num_threads": 1 if rows < 50_000 else max(cores() // folds, 1),
    } | QUIET


def _add_trees(models: list[FoldModel], table: Matrix, target: Target, arms: Ints, folds: Ints) -> list[FoldModel]:
    """Boosts trees on each fold's residual, and standalone trees too if the target looks like a tree."""
    import lightgbm

    total = len(table)
    used = subsample(np.arange(total), max(TREE_ROWS if target.is_outcome else TREE_ROWS // 2, total // 4))
    table, target, arms, folds = table[used], target[used], arms[used], folds[used]
    settings = _tree_settings(len(table), len(models), target.binary)
    categories = [index for index, column in enumerate(models[0].encoding.columns) if column.levels]
    inputs = _with_arm_indicators(table, arms, models[0].variants)
    weights = None if np.ptp(target.weights) == 0 else target.weights
    binning = settings | {"num_threads": 1 if len(table) < 50_000 else cores()}
    binned = lightgbm.Dataset(inputs, target.values, weight=weights, categorical_feature=categories, params=binning)
    binned.construct()

    fold_rows = [
        (np.flatnonzero(folds != fold), subsample(np.flatnonzero(folds == fold), TREE_ROWS // 5))
        for fold in range(len(models))
    ]

    def formula(fold: int) -> list[Floats]:
        """Evaluates a fold's formula on its training rows and on its held-out rows."""
        return [models[fold].index(table[rows])[np.arange(len(rows)), arms[rows]] for rows in fold_rows[fold]]

    def booster(part: tuple[Ints, Ints], starts: list[Floats], settings: dict[str, Any]) -> Any:
        """Sets up LightGBM on a fold's training and held-out rows, starting from the predictions given."""
        train, held = (
            binned.subset(rows.tolist()).construct().set_init_score(start)
            for rows, start in zip(part, starts, strict=True)
        )
        return lightgbm.Booster(settings, train).add_valid(held, "held out")

    starts = parallel_map(formula, range(len(models)))
    boosters = [booster(part, start, settings) for part, start in zip(fold_rows, starts, strict=True)]
    trees, gain = _boost_with_early_stopping(boosters, len(table), 0.0)
    models = [replace(model, on_residual=grown) for model, grown in zip(models, trees, strict=True)]
    corners = np.mean([sum(map(is_corner, model.formula.hints)) for model in models])
    looks_like_a_tree = gain >= 0.015 or corners >= (2 if target.binary else 4)
    if not looks_like_a_tree or total > MOST_STANDALONE_ROWS:
        return models
    level = float(target.constant_index()[0])
    settings = settings | {"num_leaves": 2 * settings["num_leaves"], "learning_rate": 0.12}
    boosters = [booster(part, [np.full(len(rows), level) for rows in part], settings) for part in fold_rows]
    trees, _ = _boost_with_early_stopping(boosters, len(table), level)
    return [replace(model, standalone=grown) for model, grown in zip(models, trees, strict=True)]


def _boost_with_early_stopping(boosters: list[Any], rows: int, start: float) -> tuple[list[BoostedTrees | None], float]:
    """Boosts until the held-out loss stops falling. Returns the trees and the share of the loss that they remove.

    All folds stop together, so that none is tuned to its own held-out rows.
    """

    def held_out_loss() -> float:
        return float(sum(booster.eval_valid()[0][2] for booster in boosters))

    losses, best = [held_out_loss()], 0
    most_checks = 20 if rows < 100_000 else 12
    for check in range(1, most_checks + 1):
        parallel_map(_boost_until_next_check, boosters)
        losses.append(held_out_loss())
        if losses[check] < losses[best] * (1 - max(1e-4, 2 / rows)):
            best = check
        elif best == 0 or check - best >= 2:
            break
    trees = [
        BoostedTrees(booster.free_dataset(), best * ROUNDS_PER_CHECK, start) if best else None for booster in boosters
    ]
    return trees, 1 - losses[best] / (losses[0] or 1.0)


def _boost_until_next_check(booster: Any) -> None:
    booster.reset_parameter(QUIET)
    for _ in range(ROUNDS_PER_CHECK):
        booster.update()
