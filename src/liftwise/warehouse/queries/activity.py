"""The counts of each unit's events that ride along with the moments, for the checks on the sources."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from itertools import pairwise

import sqlalchemy as sa

from liftwise.warehouse.clock import micros
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.queries.sums import Block, TableTotals, Variable
from liftwise.warehouse.units.placeholders import is_default_number
from liftwise.warehouse.units.table import UnitTable
from liftwise.warehouse.units.unit_query import ActivityColumns, activity_columns
from liftwise.warehouse.values import Value


class ActivityCounters:
    """The `blocks` and `totals` to add to a scan of the unit table. A total is named like "busiest of orders"."""

    def __init__(self, units: UnitTable, bands: Sequence[timedelta]) -> None:
        """`bands` are the far ends of the stretches of time before entry in which events are looked for."""
        self._units, self._band_ends = units, bands
        columns = activity_columns(units.enrolled)
        self.openings = {source: self._openings(names) for source, names in columns.items()}
        """By source: the times at which its metrics start to count. Each has a block for each band, in this order."""
        self.blocks: list[Block] = []
        self.totals: TableTotals = {}
        for source, names in columns.items():
            self.totals |= {f"{name} of {source}": total for name, total in self._totals_of(names).items()}
            for opens in self.openings[source]:
                self.blocks += self._bands(units.table.c[names.last_before[opens]], opens)

    def _openings(self, names: ActivityColumns) -> list[timedelta]:
        """The times before which the arms must be alike. Only randomised arms with logged entries must."""
        plan = self._units.plan
        has_logged_entry = plan.assignment.time or plan.experiment.trigger
        return list(names.last_before) if plan.randomized and has_logged_entry else []

    def _bands(self, last: Column, opens: timedelta) -> Iterator[Block]:
        """Whether a unit's last event lies in each band. One that was exposed before the start lies in none."""
        is_new = self._units.table.c.treated_earlier == 0
        for near, far in pairwise((timedelta(0), *self._band_ends)):
            is_inside = is_new & (last < micros(opens - near)) & (last >= micros(opens - far))
            yield Block([Variable(self._units.warehouse.dialect.double(sa.case((is_inside, 1), else_=0)))])

    def _totals_of(self, names: ActivityColumns) -> TableTotals:
        table, double = self._units.table, self._units.warehouse.dialect.double
        rows = table.c[names.rows_since_entry]
        id_kind = self._units.enrolled.assignment.id_kind or "integer"
        is_default = is_default_number(Value(table.c.unit, id_kind, self._units.warehouse.dialect))
        return {
            "joined": ("sum", table.c[names.rows]),
            "rows": ("sum", rows),
            "active units": ("sum", double(sa.case((rows > 0, 1), else_=0))),
            "busiest": ("max", rows),
            "delay": ("max", double(table.c[names.last])),
            "placeholder": ("max", sa.case((is_default, rows))),
        }
