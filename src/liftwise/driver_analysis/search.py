"""From a frame to its drivers."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from liftwise.driver_analysis.columns import as_candidates, as_frame, as_outcome, as_times, named
from liftwise.driver_analysis.effects import with_effect
from liftwise.driver_analysis.layout import Layout, of_series, of_table
from liftwise.driver_analysis.trial import Finding, Trial, one_sided
from liftwise.errors import DataError, DefinitionError
from liftwise.reports.pages import drivers_page, write_whole
from liftwise.results.drivers import Driver, Drivers
from liftwise.results.wording import listing
from liftwise.stats.inference import adjust_p_values

NEAR_DUPLICATE = 0.15
"""A feature is one if the others leave less than this share of its variance."""
MOST_COLUMNS = 1000


@dataclass(frozen=True)
class Question:
    outcome: str
    time: str | None = None
    series: str | None = None
    lags: int = 1
    features: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    alpha: float = 0.05
    seed: int = 0

    def __post_init__(self) -> None:
        if not (isinstance(self.lags, Integral) and self.lags >= 1):
            raise DefinitionError(f"'lags' is {self.lags!r}. Give a whole number from 1: every lag up to it is tried.")
        if not (isinstance(self.alpha, Real) and 0 < self.alpha <= 0.5):
            raise DefinitionError(f"'alpha' is {self.alpha!r}. Give a false discovery rate above 0 and up to 0.5.")
        if self.time is None and (self.series is not None or self.lags > 1):
            raise DefinitionError("'series' and 'lags' need 'time'. Name the column that says when.")


def drivers(
    data: Any,
    /,
    outcome: str,
    time: str | None = None,
    series: str | None = None,
    lags: int = 1,
    *,
    features: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    alpha: float = 0.05,
    seed: int = 0,
    html: str | Path | None = None,
) -> pd.DataFrame:
    """Which columns of a pandas, Polars or Arrow table drive `outcome`: a row for each, the strongest first.

    With `time`, the candidates are the last `lags` steps of each column, and `series` tells several series apart.
    `alpha` is the false discovery rate. `html` is where to write the page; its notes are in `.attrs["notes"]`.
    """
    return as_table(find_drivers(data, Question(outcome, time, series, lags, features, exclude, alpha, seed)), html)


def as_table(found: Drivers, html: str | Path | None) -> pd.DataFrame:
    if html is not None:
        write_whole(Path(html), drivers_page(found))
    table = pd.DataFrame(map(asdict, found.drivers)).astype(dict.fromkeys(["effect", "ci_low", "ci_high"], float))
    table.attrs["notes"] = list(found.notes)
    return table


def find_drivers(data: Any, question: Question) -> Drivers:
    outcome, time, series, lags = question.outcome, question.time, question.series, question.lags
    frame = as_frame(data)
    roles = [named(frame, [name])[0] for name in (outcome, time, series) if name is not None]
    if len(set(roles)) < len(roles):
        raise DefinitionError("The outcome, the time and the series must be different columns.")
    wanted = set(frame.columns if question.features is None else named(frame, question.features))
    candidates, notes = as_candidates(frame[sorted(wanted - {*roles, *named(frame, question.exclude)})])
    if candidates.shape[1] * lags > MOST_COLUMNS:
        raise DefinitionError(
            f"Features times lags come to {candidates.shape[1] * lags:,}. Keep it to {MOST_COLUMNS:,}."
        )
    values = as_outcome(frame[roles[0]])
    if time is None:
        layout = of_table(values, candidates, question.seed)
    else:
        if (placed := frame[roles[1:]].notna().all(axis=1)).sum() < len(frame):
            notes.append(f"{(~placed).sum():,} rows with no time or no series were left out.")
        codes = (
            pd.factorize(frame[roles[2]][placed].astype(str), sort=True)[0] if series else np.zeros(placed.sum(), int)
        )
        layout = of_series(values[placed], candidates[placed], as_times(frame[roles[1]][placed]), codes, lags)
    if np.ptp(layout.outcome) == 0:
        raise DataError(f"'{outcome}' is {layout.outcome[0]:g} in every row used, so nothing can drive it.")
    if (
        layout.panel
        and layout.panel.within(centred := layout.outcome - layout.outcome.mean()).std() < 1e-9 * centred.std()
    ):
        raise DataError(
            f"'{outcome}' is only a level or a straight trend in each series, so nothing can drive it from step to "
            "step. To compare the series with each other, give one row for each and no 'time'."
        )
    return _search(replace(layout, notes=notes + layout.notes), roles[0], question.alpha, lags if time else None)


def _search(layout: Layout, outcome: str, alpha: float, lags: int | None) -> Drivers:
    trial, variance = Trial(layout), float(layout.outcome.var())
    findings = {name: trial.test(columns) for name, columns in layout.features.items()}
    # Benjamini and Yekutieli's factor, which makes the rate hold however the tests depend on each other.
    factor = sum(1 / rank for rank in range(1, len(findings) + 1))
    q_values = np.minimum(
        factor * np.array(adjust_p_values([each.p_value for each in findings.values()], alpha, "bh")[0]), 1
    )
    selected = [name for name, q_value in zip(findings, q_values, strict=True) if q_value <= alpha]
    model = trial.final_model([column for name in selected for column in layout.features[name]])
    hidden, rows = _hidden(trial, findings, selected, alpha), []
    for (name, finding), q_value in zip(findings.items(), q_values.tolist(), strict=True):
        columns, chi = layout.features[name], trial.chi(layout.features[name])
        sizes = chi.effect * variance, chi.se * variance, one_sided(chi), chi.effect, chi.se
        twins = tuple(other for group in hidden if name in group for other in group if other != name)
        row = Driver(name, *sizes, finding.p_value, q_value, name in selected, hidden_by=twins)
        if row.selected and lags:
            apart = [trial.test([column]).p_value * lags if lags > 1 else 0 for column in columns]
            row = replace(row, lags=tuple(lag for lag, p in enumerate(apart, 1) if p <= alpha))
        rows.append(with_effect(row, trial, model) if row.selected else row)
    notes = [
        f"{listing(list(group))} are near-duplicates that hide each other: together they drive {outcome}, but the data "
        "cannot say which does. Keep one of them, and run again."
        for group in hidden
    ]
    if static := [name for name, columns in layout.features.items() if trial.basis.is_static(columns)]:
        notes.append(
            f"Each series' own level and trend are allowed for, which leaves nothing of {listing(static)} to test."
        )
    rows.sort(key=lambda row: (not row.selected, not row.hidden_by, -row.chi * row.selected, row.p_value))
    return Drivers(outcome, len(trial.y), alpha, lags, trial.explained, tuple(rows), (*notes, *layout.notes))


def _hidden(trial: Trial, findings: dict[str, Finding], selected: list[str], alpha: float) -> list[tuple[str, ...]]:
    """Groups of features that stand in for each other, none selected, which matter when all go out together."""
    features = trial.layout.features
    rest = [name for name in findings if name not in selected]
    groups: list[set[str]] = []
    for name in (name for name in rest if findings[name].own_share < NEAR_DUPLICATE):
        group = {name} | {other for other in rest if findings[name].partners.intersection(features[other])}
        groups = [each for each in groups if not each & group] + [group.union(*(g for g in groups if g & group))]
    columns = {
        tuple(sorted(g)): [column for name in sorted(g) for column in features[name]] for g in groups if len(g) > 1
    }
    return [group for group, own in columns.items() if trial.test(own).p_value <= alpha / len(findings)]
