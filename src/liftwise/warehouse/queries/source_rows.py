"""Reads a source's own rows, outside any unit table."""

from collections.abc import Mapping

import pandas as pd
import sqlalchemy as sa

from liftwise.errors import DataError
from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.units.sources import Relation
from liftwise.warehouse.values import Value


def read_table(relation: Relation, values: Mapping[str, Value], where: Column | None = None) -> pd.DataFrame:
    """Reads the `values` of matching rows. Text stays text; all else is a double: a time in days since 1970."""
    columns = [value.text() if value.kind == "text" else value.number() for value in values.values()]
    query = sa.select(*(column.label(f"c{index}") for index, column in enumerate(columns))).select_from(relation.table)
    table = relation.warehouse.arrow(query if where is None else query.where(where), f"Read {relation.name}")
    frame: pd.DataFrame = table.rename_columns(list(values)).to_pandas()
    return frame.astype({name: float for name, value in values.items() if value.kind != "text"})


def read_sample(relation: Relation, values: Mapping[str, Value], unit: Value, most: int) -> pd.DataFrame:
    """Like `read_table` for a source with one row for each `unit`, but samples about `most` rows by their ids."""
    counts = sa.select(sa.func.count(unit.column), sa.func.count(sa.distinct(unit.column))).select_from(relation.table)
    ((rows, ids),) = relation.warehouse.rows(counts, f"Count {relation.name}")
    if rows > ids:
        raise DataError(f"'{relation.name}' has {rows:,} rows for {ids:,} ids. Give it one row a unit.")
    if rows <= most:
        return read_table(relation, values)
    lot = relation.warehouse.dialect.hash("population", unit.text())
    return read_table(relation, values, lot < int(2**32 * most / rows))
