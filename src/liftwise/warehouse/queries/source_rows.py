"""A source's own rows, outside any unit table."""

from collections.abc import Mapping

import pandas as pd
import sqlalchemy as sa

from liftwise.warehouse.engines.dialects import Column
from liftwise.warehouse.units.sources import Relation
from liftwise.warehouse.values import Value


def read_table(relation: Relation, values: Mapping[str, Value], where: Column | None = None) -> pd.DataFrame:
    """Text stays text, and all else becomes a double: times in days since 1970."""
    columns = [value.text() if value.kind == "text" else value.number() for value in values.values()]
    query = sa.select(*(column.label(f"c{index}") for index, column in enumerate(columns))).select_from(relation.table)
    table = relation.warehouse.arrow(query if where is None else query.where(where), f"Read {relation.name}")
    frame: pd.DataFrame = table.rename_columns(list(values)).to_pandas()
    return frame.astype({name: float for name, value in values.items() if value.kind != "text"})
