"""Exploratory runs, headings, compressed contents, failed attempts, and the looks of deleted runs.

It only adds. A stored run keeps its JSON as it is, and the new columns are filled in from that JSON.
"""

import json
from pathlib import PurePath
from typing import Any

import sqlalchemy as sa
from alembic import context, op

revision = "0002"
down_revision = "0001"

INSTANT = sa.DateTime(timezone=True)
FLAGS = ("end_added", "interim", "from_data_file")

runs = sa.table(
    "runs",
    *(sa.column(name, sa.Text) for name in ("run", "experiment", "parent", "result", "heading", "exploratory")),
    *(sa.column(name, INSTANT) for name in ("created_at", "as_of", "planned_end")),
    *(sa.column(name, sa.Boolean) for name in ("official", "end_moved", *FLAGS)),
    sa.column("number", sa.Integer),
)


def upgrade() -> None:
    op.add_column("runs", sa.Column("heading", sa.Text, nullable=False, server_default=sa.text("''")))
    op.add_column("runs", sa.Column("exploratory", sa.Text))
    for name in FLAGS:
        op.add_column("runs", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("runs", sa.Column("contents", sa.LargeBinary))
    op.create_table(
        "failed_attempts",
        sa.Column("experiment", sa.Text, primary_key=True),
        sa.Column("as_of", INSTANT, primary_key=True),
        sa.Column("tried_at", INSTANT, nullable=False),
        sa.Column("error", sa.Text, nullable=False),
    )
    op.create_table(
        "deleted_looks",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("experiment", sa.Text, nullable=False),
        *(sa.Column(name, INSTANT, nullable=False) for name in ("created_at", "as_of")),
        sa.Column("planned_end", INSTANT),
    )
    # A run that was made before its own `as_of` would otherwise stay the current readout until that time came.
    too_early = runs.update().where(runs.c.official, runs.c.as_of > runs.c.created_at)
    op.execute(too_early.values(official=False, exploratory="its as_of was in the future"))
    if not context.is_offline_mode():
        _fill_in_from_json(op.get_bind())


def _fill_in_from_json(connection: sa.Connection) -> None:
    """Sets each run's new columns. Results are read one at a time, since a large store would not fit in memory."""
    brief = [column for column in runs.c if column.name != "result"]
    looks: dict[str, list[Any]] = {}
    for row in connection.execute(sa.select(*brief).order_by(runs.c.number)).all():
        earlier = looks.setdefault(row.experiment, [])
        text = connection.scalar(sa.select(runs.c.result).where(runs.c.run == row.run))
        try:
            values = _new_columns(row, json.loads(text or ""), earlier)
        except (ValueError, LookupError, TypeError):
            pass  # A damaged run keeps the defaults, and is reported when someone opens it.
        else:
            connection.execute(runs.update().where(runs.c.run == row.run).values(values))
        if row.official:
            earlier.append(row)


def _new_columns(row: Any, result: dict[str, Any], earlier: list[Any]) -> dict[str, Any]:
    """The new columns of one run. `earlier` holds its experiment's official runs that were stored before it."""
    definition, progress = result["definition"], result.get("progress")
    start = str(definition.get("start", ""))[:10]
    first = next((look for look in earlier if f"{look.as_of:%Y-%m-%d}" >= start), None)
    file = definition.get("sources", {}).get("assignment", {}).get("file")
    heading = result["verdict"].get("heading") or "".join(result["verdict"]["text"].partition(".")[:2])
    return {
        "heading": heading.replace("\0", "\ufffd"),
        "end_added": bool(row.end_moved and row.planned_end and first and first.planned_end is None),
        "interim": bool(progress and not progress["finished"]),
        "from_data_file": isinstance(file, str) and PurePath(file).name.replace(".", "_") == row.experiment,
    }
