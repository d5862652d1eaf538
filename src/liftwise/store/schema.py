"""The store's tables. A change here needs a migration; a test holds the two together."""

from datetime import UTC, datetime

import sqlalchemy as sa


class Instant(sa.TypeDecorator[datetime]):
    """In UTC both ways, though SQLite keeps no zone and PostgreSQL answers in the session's."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class Words(sa.TypeDecorator[str]):
    """Users' text, less the NUL that PostgreSQL refuses."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace("\0", "\ufffd")


metadata = sa.MetaData()

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("run", Words, nullable=False, unique=True),
    sa.Column("experiment", Words, nullable=False, index=True),
    sa.Column("official", sa.Boolean, nullable=False),
    sa.Column("parent", Words, sa.ForeignKey("runs.run")),
    sa.Column("created_at", Instant, nullable=False),
    sa.Column("as_of", Instant, nullable=False),
    sa.Column("planned_end", Instant),
    sa.Column("end_moved", sa.Boolean, nullable=False),
    sa.Column("version", Words, nullable=False),
    sa.Column("title", Words, nullable=False),
    sa.Column("owner", Words),
    sa.Column("units", sa.BigInteger, nullable=False),
    sa.Column("verdict", Words, nullable=False),
    sa.Column("verdict_text", Words, nullable=False),
    sa.Column("headline", Words, nullable=False),
    sa.Column("changes", Words),
    sa.Column("result", sa.Text, nullable=False),
    sa.Column("evidence", sa.Text, nullable=False),
)

_FIGURES = "control_mean variant_mean estimate se ci_low ci_high p_value lift lift_low lift_high"

effects = sa.Table(
    "effects",
    metadata,
    sa.Column("run", Words, sa.ForeignKey("runs.run", ondelete="CASCADE"), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    *(sa.Column(name, Words, nullable=False) for name in ("metric", "role", "variant", "method")),
    sa.Column("headline", sa.Boolean, nullable=False),
    *(sa.Column(name, Words) for name in ("segment", "level")),
    *(sa.Column(name, sa.BigInteger) for name in ("control_units", "variant_units")),
    *(sa.Column(name, sa.Double) for name in _FIGURES.split()),
    *(sa.Column(name, Words) for name in ("standing", "reason")),
)

digests = sa.Table(
    "digests",
    metadata,
    sa.Column("report", Words, primary_key=True),
    sa.Column("as_of", Instant, primary_key=True),
    sa.Column("scheduled", sa.Boolean, primary_key=True),
    sa.Column("created_at", Instant, nullable=False),
    sa.Column("digest", sa.Text, nullable=False),
)

deliveries = sa.Table(
    "deliveries",
    metadata,
    sa.Column("report", Words, primary_key=True),
    sa.Column("as_of", Instant, primary_key=True),
    sa.Column("target", Words, primary_key=True),
    sa.Column("tried_at", Instant, nullable=False),
    sa.Column("error", Words),
)
