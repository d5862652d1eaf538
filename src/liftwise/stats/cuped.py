"""Differences in means with CUPED, stratified by phase. With no covariates it is Welch's test."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liftwise.errors import Unestimable
from liftwise.stats.contrast import Contrast, Floats
from liftwise.stats.moments import Moments

ROWS_PER_COVARIATE = 10


@dataclass(frozen=True)
class Cells:
    """An estimate for each (phase, arm), independent of the others; NaN where there is none."""

    value: Floats
    variance: Floats
    df: Floats
    rows: Floats
    units: Floats

    def _weights(self, arms: list[int], usable: Floats) -> Floats:
        """Phases count by n·p(1 - p), if both arms have an estimate in them."""
        units = self.units[:, arms]
        weights = units.prod(axis=1) / np.maximum(units.sum(axis=1), 1) * np.isfinite(usable[:, arms]).all(axis=1)
        return np.asarray(weights / weights.sum() if weights.any() else weights)

    def means(self, control: int, variant: int) -> list[float | None]:
        """What can still be shown when there is no contrast."""
        shared = self._weights([control, variant], self.value)
        means: list[float | None] = []
        for arm in (control, variant):
            weights = shared if shared.any() else self.units[:, arm] * np.isfinite(self.value[:, arm])
            value = np.nan_to_num(self.value[:, arm])
            means.append(float(np.average(value, weights=weights)) if weights.any() else None)
        return means

    def phase_weights(self, control: int, variant: int) -> Floats:
        return self._weights([control, variant], self.variance + self.value)

    def contrast(self, control: int, variant: int) -> Contrast:
        arms, weights = [control, variant], self.phase_weights(control, variant)
        if not weights.any():
            raise Unestimable(self._shortfall(arms))
        used = weights > 0
        parts = weights[used, None] ** 2 * self.variance[used][:, arms]
        spread = (parts**2 / self.df[used][:, arms]).sum()
        df = parts.sum() ** 2 / spread if spread > 0 else self.df[used][:, arms].sum()
        return self._joint(weights[used] @ self.value[used][:, arms], np.diag(parts.sum(axis=0)), df, weights, arms)

    def _joint(self, means: Floats, cov: Floats, df: float, weights: Floats, arms: list[int]) -> Contrast:
        return Contrast.between(means, cov, df)

    def _shortfall(self, arms: list[int]) -> str:
        control, variant = self.rows[:, arms].sum(axis=0)
        kind = "units" if (self.rows == self.units).all() else "clusters"
        seen = f"The {kind} that count are {control:,.0f} in the control and {variant:,.0f} in the variant"
        if not (self.rows[:, arms] > 1).all(axis=1).any():
            return f"{seen}; an interval needs two of each, entering in the same phase."
        if np.isnan(self.value[:, arms]).any(axis=1).all():
            return "The denominator is zero in one arm, so the ratio has no value there."
        return f"{seen}: too few for an interval on this quantile. Wait for more, or use one nearer the median."


@dataclass(frozen=True)
class Adjusted(Cells):
    """Cells after CUPED, with what they share: the slopes, and each phase's covariate means."""

    covariates: tuple[int, ...]
    slopes: Floats
    shared_variance: Floats
    """For each phase: from not knowing its covariates' true means. It cancels in a difference."""
    imbalance: Floats
    """Each cell's covariate means less its phase's, scaled so that the slopes' errors are independent N(0, 1)."""
    row_squares: Floats
    """Σ residual² for each cell, with rows scaled to the mean size."""
    row_spread: Floats
    """Σ deviation² and Σ deviation³ of the plain outcome, likewise."""

    def _joint(self, means: Floats, cov: Floats, df: float, weights: Floats, arms: list[int]) -> Contrast:
        imbalance = np.einsum("p,pak->ak", weights, self.imbalance[:, arms])
        plain = Contrast.between(means, cov + imbalance @ imbalance.T, df)
        used = weights > 0
        weights, rows = weights[used], self.rows[used][:, arms]
        pooled = self.row_squares[used][:, arms].sum(axis=1) / (rows.sum(axis=1) - 2)
        second, third = (self.row_spread[used][:, arms].sum(axis=1) / rows.sum(axis=1)[:, None]).T
        scale = (weights**2 * second * (1 / rows).sum(axis=1)).sum() ** 1.5
        cumulant = (weights**3 * third * (rows[:, 1] ** -2 - rows[:, 0] ** -2)).sum()
        return Contrast(
            effect=plain.effect,
            variance=plain.variance,
            df=plain.df,
            baseline=plain.baseline,
            baseline_variance=plain.baseline_variance + float(weights**2 @ self.shared_variance[used]),
            covariance=plain.covariance,
            null_variance=float((weights**2 * pooled * (1 / rows).sum(axis=1)).sum()),
            skew=float(cumulant / scale) if scale > 0 else 0.0,
        )


def adjust(moments: Moments, covariates: Sequence[int] = ()) -> Adjusted:
    """`moments` is a grid of (phase, arm). `covariates` come best first: the later ones go if rows are few.

    One slope vector is fitted on the within-cell moments of all arms; each cell keeps its own residuals.
    """
    return adjust_each(moments[None], covariates)[0]


def adjust_each(moments: Moments, covariates: Sequence[int] = ()) -> list[Adjusted]:
    """`adjust` for each grid along a first axis, such as a segment's levels, all at once."""
    grid, covariates = (1, 2), list(covariates)
    spread = moments.without_infinite_covariates().linearized(covariates)
    freedom = np.maximum(moments.rows - 1, 0).sum(axis=grid)
    pooled, rounding = spread.scatter.sum(axis=grid), spread.rounding.sum(axis=grid)
    kept, whiten = _independent(pooled[:, 1:, 1:], rounding[:, 1:], freedom // ROWS_PER_COVARIATE)
    slopes = np.vecmat(np.matvec(whiten, pooled[:, 1:, 0]), whiten)
    # From here on, what is one for each grid stands for each of its cells.
    freedom, fitted, slope = freedom[:, None, None], kept.sum(axis=1)[:, None, None], slopes[:, None, None]
    residual = np.concatenate([np.ones_like(freedom)[..., None], -slope], axis=-1)
    squares = np.vecdot(np.matvec(spread.scatter, residual), residual)
    squares = np.where(squares > spread.rounding[..., 0], squares, 0.0) * freedom / np.maximum(freedom - fitted, 1)

    units = np.maximum(moments.units, 1)
    overall = (spread.covariate_means * moments.units[..., None]).sum(axis=2, keepdims=True)
    gaps = spread.covariate_means - overall / np.maximum(moments.units.sum(axis=2), 1)[..., None, None]
    unbias, df = moments.small_sample()
    size = units / np.maximum(moments.rows, 1)
    plain = spread.scatter[..., 0, 0]
    explained = np.vecdot(np.matvec(spread.scatter[..., 1:, 1:], slope), slope)
    noise = np.sqrt(squares.sum(axis=grid, keepdims=True) / np.maximum(freedom, 1))
    arrays: dict[str, Any] = {
        "value": spread.value - np.vecdot(gaps, slope),
        "variance": unbias * squares / units**2,
        "df": df * (1 - fitted / np.maximum(freedom, 1)),
        "rows": moments.rows,
        "units": moments.units,
        "shared_variance": explained.sum(axis=2) / units.sum(axis=2) ** 2,
        "imbalance": np.matvec(whiten[:, None, None], gaps) * noise[..., None],
        "row_squares": squares / size**2,
        "row_spread": np.stack([plain / size**2, spread.third / size**3], -1)
        * (plain > spread.rounding[..., 0])[..., None],
    }
    return [
        Adjusted(
            covariates=tuple(compress(covariates, own)),
            slopes=slopes[index, own],
            **{name: array[index] for name, array in arrays.items()},
        )
        for index, own in enumerate(kept)
    ]


def _independent(scatter: Floats, rounding: Floats, most: Floats) -> tuple[NDArray[np.bool_], Floats]:
    """For each matrix: its first `most` columns that are neither constant nor collinear with earlier ones, and the
    matrix whose rows are an orthonormal basis of them, with zeros for the rest."""
    kept, basis = np.zeros(rounding.shape, bool), np.zeros_like(scatter)
    for column in range(scatter.shape[-1]):
        overlap, own = np.matvec(basis, scatter[..., column]), scatter[:, column, column]
        fresh = own - np.vecdot(overlap, overlap)
        keep = (fresh > np.maximum(1e-9 * own, rounding[:, column])) & (kept.sum(axis=1) < most)
        direction = -np.vecmat(overlap, basis)
        direction[:, column] += 1
        kept[:, column], basis[keep, column] = keep, direction[keep] / np.sqrt(fresh[keep, None])
    return kept, basis
