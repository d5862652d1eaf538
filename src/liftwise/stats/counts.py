"""Tests on tables of counts."""

import numpy as np
from scipy.special import chdtrc

from liftwise.stats.contrast import Floats

STRAYS = 0.01


def split_p_value(counts: Floats, shares: Floats) -> float:
    """Pearson's test of (phase, arm) counts against each phase's planned shares.

    An arm planned at zero may hold a few strays, such as testers; more than 1% of its phase is a mismatch.
    """
    planned = shares > 0
    if ((counts * ~planned).sum(axis=1) > STRAYS * counts.sum(axis=1)).any():
        return 0.0
    seen = counts * planned
    expected = seen.sum(axis=1, keepdims=True) * shares / shares.sum(axis=1, keepdims=True)
    return _pearson(seen, expected, int(np.maximum((expected > 0).sum(axis=1) - 1, 0).sum()))


def independence_p_value(counts: Floats) -> float:
    """Whether, within each stratum of a (stratum, group, arm) table, every group has the same mix of arms."""
    statistic, df = 0.0, 0
    for table in counts:
        table = _without_thin_groups(table[:, table.sum(axis=0) > 0])
        if min(table.shape) > 1:
            expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
            statistic += ((table - expected) ** 2 / expected).sum()
            df += (table.shape[0] - 1) * (table.shape[1] - 1)
    return float(chdtrc(df, statistic)) if df else 1.0


def separation(counts: Floats) -> float:
    """For a (group, arm) table: the largest share of one arm that would have to change groups to match
    another arm, which is the total variation distance."""
    table = _without_thin_groups(counts[:, counts.sum(axis=0) > 0])
    shares = table / table.sum(axis=0)
    return float(np.abs(shares[:, :, None] - shares[:, None, :]).sum(axis=0).max(initial=0) / 2)


def _without_thin_groups(table: Floats) -> Floats:
    """Merges neighbours until each group expects five units in the smallest arm."""
    if not table.size:
        return table
    needed = 5 * table.sum() / table.sum(axis=0).min()
    groups = [np.zeros(table.shape[1])]
    for row in table:
        if groups[-1].sum() >= needed:
            groups.append(np.zeros(table.shape[1]))
        groups[-1] += row
    if len(groups) > 1 and groups[-1].sum() < needed:
        groups[-2:] = [groups[-2] + groups[-1]]
    return np.array(groups)


def _pearson(seen: Floats, expected: Floats, df: int) -> float:
    used = expected > 0
    return float(chdtrc(df, ((seen - expected)[used] ** 2 / expected[used]).sum())) if df else 1.0
