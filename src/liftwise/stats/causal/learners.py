"""Cross-fitted regression and classification, with the default learner, a linear one or the user's own."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from liftwise.errors import Unestimable
from liftwise.stats.causal import auto, linear
from liftwise.stats.causal.encoding import Encoding, Mask, Matrix, snap
from liftwise.stats.causal.formula import Target
from liftwise.stats.causal.terms import Term
from liftwise.stats.causal.threads import chunks, each
from liftwise.stats.contrast import Floats, Ints

Predictor = Callable[[Matrix], Floats]
"""From encoded rows to a prediction for each row in each arm."""

TINY = 1e-12
SMALL = 10_000


def fingerprint(values: Floats | Mask) -> bytes:
    return hashlib.sha256(values.tobytes()).digest()


@dataclass(frozen=True, eq=False)
class Sample:
    """The units that models learn from: their features and clusters, and the learner."""

    features: pd.DataFrame
    clusters: Ints | None = None
    learner: Any = "auto"
    """`auto`, `linear`, a scikit-learn estimator, or a regressor and a classifier. `auto` fills any gap."""
    seed: int = 0
    _parts: dict[bytes, "Sample"] = field(default_factory=dict, init=False, repr=False)
    _residuals: dict[bytes, Floats] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        self.estimator("predict")

    def __len__(self) -> int:
        return len(self.features)

    @property
    def is_linear(self) -> bool:
        return isinstance(self.learner, str) and self.learner == "linear"

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding.of(self.features)

    @cached_property
    def table(self) -> Matrix:
        return self.encoding.table(self.features, exact=self.is_linear)

    @cached_property
    def groups(self) -> Ints:
        """The independent blocks, numbered from 0: clusters, or else units."""
        if self.clusters is None:
            return np.arange(len(self))
        return np.unique(self.clusters, return_inverse=True)[1]

    @cached_property
    def width(self) -> int:
        """The coefficients that the linear learner spends, with the intercept. Other learners hold rows out."""
        if not self.is_linear:
            return 1
        inputs = self.encoding.expand(self.table, None)
        return 1 + int(linear.whitener(inputs - inputs.mean(axis=0)).shape[1])

    def estimator(self, method: str) -> Any:
        """The user's classifier for `predict_proba`, their regressor for `predict`, or None."""
        if isinstance(self.learner, str) and self.learner in ("auto", "linear"):
            return None
        given = self.learner if isinstance(self.learner, tuple | list) else [self.learner]
        if not all(hasattr(model, "fit") and hasattr(model, "predict") for model in given):
            raise Unestimable(f"{self.learner!r} is no learner. Use auto, linear or scikit-learn estimators.")
        wanted = method == "predict_proba"
        return next((model for model in given if hasattr(model, "predict_proba") == wanted), None)

    def only(self, keep: Mask) -> "Sample":
        """The units kept. The same units give the same object, and so share its fitted models."""
        if keep.all():
            return self
        key = fingerprint(keep)
        if key not in self._parts:
            clusters = None if self.clusters is None else self.clusters[keep]
            self._parts[key] = replace(self, features=self.features[keep], clusters=clusters)
        return self._parts[key]

    def without(self, columns: Sequence[str]) -> "Sample":
        return replace(self, features=self.features.drop(columns=list(columns), errors="ignore"))

    def draw(self, size: float) -> Mask:
        """About `size` units at random, in whole clusters, of which at least 200 are kept."""
        count = int(self.groups.max()) + 1
        share = max(size / len(self), 200 / count)
        return np.asarray(np.random.default_rng(self.seed).random(count) < share)[self.groups]

    def splits(self, arms: Ints | None = None) -> Ints:
        """Splits × units: each unit's fold. Clusters stay whole, and every fold gets its share of each arm."""
        n = len(self)
        folds = 5 if n < SMALL else 3 if n < 200_000 else 2
        return self._deal(arms, folds, repeats=5 if n < 1_000 else 2 if n < 4_000 else 1)

    def halve(self, arms: Ints) -> Mask:
        """Half of the clusters of each arm."""
        return np.asarray(self._deal(arms, 2, repeats=1)[0] == 0)

    def _deal(self, arms: Ints | None, folds: int, repeats: int) -> Ints:
        count = int(self.groups.max()) + 1
        stratum = np.zeros(count, np.int64)
        if arms is not None:
            rarity = np.argsort(np.argsort(-np.bincount(arms), kind="stable"))
            np.maximum.at(stratum, self.groups, rarity[arms])
        generator = np.random.default_rng(self.seed)
        splits = np.empty((repeats, count), np.int64)
        for split in splits:
            order = generator.permutation(count)
            split[order[np.argsort(stratum[order], kind="stable")]] = np.arange(count) % folds
        return splits[:, self.groups]

    def residual(self, values: Floats) -> Floats:
        """What the features leave unexplained. Remembered, so that metrics share a treatment's model."""
        key = fingerprint(values)
        if key not in self._residuals:
            self._residuals[key] = values - regress(self, values).held_out[:, 0]
        return self._residuals[key]


@dataclass(frozen=True, eq=False)
class Regression:
    """A cross-fitted regression. It holds unit-level arrays and models, and is not for storing."""

    by_split: Floats
    """Splits × units × arms, each from a model that did not see the unit's cluster."""
    splits: Ints
    predict: Callable[[pd.DataFrame], Floats]
    """New units × arms, as the average of the folds' models."""

    @cached_property
    def held_out(self) -> Floats:
        """Units × arms."""
        return np.asarray(self.by_split.mean(axis=0) if len(self.by_split) > 1 else self.by_split[0])

    @classmethod
    def pooled(cls, fits: Sequence["Regression"]) -> "Regression":
        """Of fits on different splits."""
        by_split, splits = np.concatenate([fit.by_split for fit in fits]), np.concatenate([fit.splits for fit in fits])
        return cls(by_split, splits, lambda features: np.mean([fit.predict(features) for fit in fits], axis=0))


def regress(
    sample: Sample,
    values: Floats,
    arms: Ints | None = None,
    *,
    weights: Floats | None = None,
    hints: Sequence[list[Term]] = (),
    of_scores: bool = False,
    strata: Ints | None = None,
) -> Regression:
    """E[values | features, arm] for every arm; one column if there are no arms.

    With `of_scores`, the linear learner too holds rows out, and the default one stays coarse. Only the default
    learner uses `weights`, which express precision, and `hints`, the terms that the propensity model chose. Folds
    are balanced on `strata`, by default the arms.
    """
    strata = arms if strata is None else strata
    arms = np.zeros(len(sample), np.int64) if arms is None else arms
    user = sample.estimator("predict")
    plain = sample.is_linear or not sample.encoding.columns or np.ptp(values) == 0
    if plain and not of_scores:
        splits = np.zeros((1, len(sample)), np.int64)
        models = [[_fit_each_arm(sample, None, values, arms, np.ones(len(sample), bool))]]
        by_split = _held_out(models, sample.table, splits)
    elif plain or user is not None:
        splits = sample.splits(strata)
        fit = partial(_fit_each_arm, sample, None if plain else user, values, arms)
        models = [[fit(folds != fold) for fold in range(folds.max() + 1)] for folds in splits]
        by_split = _held_out(models, sample.table, splits)
    else:
        splits = sample.splits(strata)
        weights = np.ones(len(sample)) if weights is None else weights / weights.mean()
        models, by_split = _fit_auto(sample, values, weights, arms, splits, list(hints), is_outcome=not of_scores)
    return Regression(by_split, splits, partial(_average, sample.encoding, sample.is_linear, models))


def classify(sample: Sample, arms: Ints) -> tuple[Floats, list[list[Term]]]:
    """Each unit's probability of each arm, and for each fold the terms found to predict the arm."""
    n, count = len(arms), int(arms.max()) + 1
    hints: list[list[Term]] = []
    if not sample.encoding.columns:
        probabilities = np.tile(np.bincount(arms) / n, (n, 1))
    elif sample.is_linear:
        probabilities = linear.logit(sample.encoding.expand(sample.table, None), arms)
    elif (user := sample.estimator("predict_proba")) is not None:
        inputs, splits = sample.encoding.expand(sample.table), sample.splits(arms)
        probabilities = np.zeros((n, count))
        for held in (folds == fold for folds in splits for fold in range(folds.max() + 1)):
            model = _clone(user, sample.seed).fit(inputs[~held], arms[~held])
            probabilities[np.ix_(held, model.classes_)] += model.predict_proba(inputs[held])
    else:
        probabilities, hints = _classify_auto(sample, arms)
    probabilities = np.maximum(probabilities / probabilities.sum(axis=1, keepdims=True), TINY)
    return probabilities, hints


def _classify_auto(sample: Sample, arms: Ints) -> tuple[Floats, list[list[Term]]]:
    n, count, splits = len(arms), int(arms.max()) + 1, sample.splits(arms)
    columns, chosen = [], []
    for arm in range(count) if count > 2 else [1]:
        target = Target((arms == arm).astype(float), np.ones(n), binary=True)
        models = auto.fit_folds(sample.encoding, sample.table, target, np.zeros_like(arms), splits, [])
        logits = _held_out([[model.stages for model in row] for row in models], sample.table, splits)
        columns.append(auto.calibrate(logits.mean(axis=0)[:, 0], target.values))
        chosen.append([model.formula.hints for row in models for model in row])
    hints = [[term for terms in fold for term in terms] for fold in zip(*chosen, strict=True)]
    return np.column_stack(columns if count > 2 else [1 - columns[0], columns[0]]), hints


def _fit_auto(
    sample: Sample, values: Floats, weights: Floats, arms: Ints, splits: Ints, hints: list[list[Term]], is_outcome: bool
) -> tuple[list[list[Predictor]], Floats]:
    low, high = values.min(), values.max()
    binary = bool(np.all((values == low) | (values == high)))
    centre, scale = (low, high - low) if binary else (values.mean(), values.std())
    target = Target(snap((values - centre) / scale, 12), snap(weights, 12) + 2.0**-12, binary, is_outcome)
    bottom, top = target.values.min(), target.values.max()
    fitted = auto.fit_folds(sample.encoding, sample.table, target, arms, splits, hints)

    def stages(model: auto.FoldModel, table: Matrix) -> Floats:
        return np.clip(target.mean(model.stages(table)), 2 * bottom - top, 2 * top - bottom)

    staged = _held_out([[partial(stages, model) for model in row] for row in fitted], sample.table, splits)
    observed = staged[:, np.arange(len(arms)), arms].mean(axis=0)
    intercepts, shares = auto.blend(observed, target.values, target.weights, arms)

    def finish(staged: Floats) -> Floats:
        return np.asarray(centre + scale * (intercepts + staged @ shares))

    def predict(model: auto.FoldModel, table: Matrix) -> Floats:
        return finish(stages(model, table))

    return [[partial(predict, model) for model in row] for row in fitted], finish(staged)


def _fit_each_arm(sample: Sample, user: Any, values: Floats, arms: Ints, train: Mask) -> Predictor:
    """The user's regressor in each arm, or else least squares."""
    expand = partial(sample.encoding.expand, most_levels=None) if sample.is_linear else sample.encoding.expand
    centre = values.mean()
    fits: list[Any] = []
    for arm in range(arms.max() + 1):
        rows = train & (arms == arm)
        x, y = expand(sample.table[rows]), values[rows] - centre
        fits.append(linear.least_squares(x, y) if user is None else _clone(user, sample.seed).fit(x, y))

    def predict(table: Matrix) -> Floats:
        x = expand(table)
        columns = [fit[0] + x @ fit[1] if user is None else fit.predict(x) for fit in fits]
        return np.asarray(np.column_stack(columns).astype(float) + centre)

    return predict


def _clone(estimator: Any, seed: int) -> Any:
    from sklearn.base import clone

    copy = clone(estimator)
    unseeded = [key for key, value in copy.get_params().items() if key.endswith("random_state") and value is None]
    return copy.set_params(**dict.fromkeys(unseeded, seed))


def _held_out(models: Sequence[Sequence[Predictor]], table: Matrix, splits: Ints) -> Floats:
    by_split = np.empty(splits.shape + models[0][0](table[:1]).shape[1:])

    def fill(task: tuple[int, Predictor, Ints]) -> None:
        split, model, rows = task
        by_split[split, rows] = model(table[rows])

    held = (
        (split, model, np.flatnonzero(splits[split] == fold))
        for split, row in enumerate(models)
        for fold, model in enumerate(row)
    )
    each(fill, [(split, model, rows[part]) for split, model, rows in held for part in chunks(len(rows))])
    return by_split


def _average(encoding: Encoding, exact: bool, models: list[list[Predictor]], features: pd.DataFrame) -> Floats:
    table, every = encoding.table(features, exact=exact), [model for row in models for model in row]

    def average(part: slice) -> Floats:
        return np.asarray(np.mean(each(lambda model: model(table[part]), every), axis=0))

    return np.concatenate(each(average, chunks(len(table))))
