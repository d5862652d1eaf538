"""Drivers in a file, or in a source of a project."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

import pandas as pd

from liftwise.definitions.catalog import Catalog, define
from liftwise.definitions.dates import Dates
from liftwise.definitions.ids import ids_of
from liftwise.definitions.plan import Plan
from liftwise.definitions.suggestions import suggest
from liftwise.driver_analysis.columns import named
from liftwise.driver_analysis.search import Question, find_drivers
from liftwise.errors import DefinitionError
from liftwise.results.drivers import Drivers
from liftwise.warehouse.engines.connection import Warehouse, connect
from liftwise.warehouse.names import find_column
from liftwise.warehouse.queries.source_rows import read_table
from liftwise.warehouse.units.sources import Sources
from liftwise.warehouse.values import Value


def drivers_in(
    catalog: Catalog, warehouse: Callable[[], AbstractContextManager[Warehouse]], name: str, question: Question
) -> Drivers:
    """A source's ids and its time are no candidates. A file needs no warehouse."""
    known, paths = catalog.shared["sources"], [path for path in (catalog.root / name, Path(name)) if path.is_file()]
    if name not in known and not paths:
        raise DefinitionError(f"There is no file or source '{name}' in {catalog.root}. {suggest(name, known)}")
    source = known[name] if name in known else {"file": str(paths[0].resolve())}
    e = define(name, {"assignment": "data", "sources": {"data": source}, "primary": ["none"]}, {}, name).experiment
    own = e.sources["data"]
    with connect(None, catalog.root) if own.file else warehouse() as opened:
        sources = Sources(Plan(name, e, Dates.of(e, None), (), {}), opened)
        relation = sources["data"]
        values = {column: relation.column(column) for column in relation.kinds}
        for column in (str(find_column(label, values)) for label in own.categorical):
            values[column] = Value(values[column].text(), "text", opened.dialect)
        if own.time:
            values[str(find_column(own.time, values))] = Value(sources.time("data").stored, "timestamp", opened.dialect)
        frame = read_table(relation, values)
    for column in (column for column, value in values.items() if value.is_time):
        frame[column] = pd.to_datetime(frame[column], unit="D").dt.round("ms")
    keys = [*ids_of(e, "data").values(), *filter(None, [own.time])]
    return find_drivers(frame, replace(question, exclude=[*named(frame, question.exclude), *keys]))
