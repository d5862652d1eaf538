"""Runs, effects, digests and deliveries."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

INSTANT = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("run", sa.Text, nullable=False, unique=True),
        sa.Column("experiment", sa.Text, nullable=False, index=True),
        sa.Column("official", sa.Boolean, nullable=False),
        sa.Column("parent", sa.Text, sa.ForeignKey("runs.run")),
        *(sa.Column(name, INSTANT, nullable=False) for name in ("created_at", "as_of")),
        sa.Column("planned_end", INSTANT),
        sa.Column("end_moved", sa.Boolean, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("version", "title")),
        sa.Column("owner", sa.Text),
        sa.Column("units", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("verdict", "verdict_text", "headline")),
        sa.Column("changes", sa.Text),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("result", "evidence")),
    )
    op.create_table(
        "effects",
        sa.Column("run", sa.Text, sa.ForeignKey("runs.run", ondelete="CASCADE"), primary_key=True),
        sa.Column("position", sa.Integer, primary_key=True),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("metric", "role", "variant", "method")),
        sa.Column("headline", sa.Boolean, nullable=False),
        *(sa.Column(name, sa.Text) for name in ("segment", "level")),
        *(sa.Column(name, sa.BigInteger) for name in ("control_units", "variant_units")),
        *(sa.Column(name, sa.Double) for name in ("control_mean", "variant_mean", "estimate", "se")),
        *(sa.Column(name, sa.Double) for name in ("ci_low", "ci_high", "p_value", "lift", "lift_low", "lift_high")),
        *(sa.Column(name, sa.Text) for name in ("standing", "reason")),
    )
    op.create_table(
        "digests",
        sa.Column("report", sa.Text, primary_key=True),
        sa.Column("as_of", INSTANT, primary_key=True),
        sa.Column("scheduled", sa.Boolean, primary_key=True),
        sa.Column("created_at", INSTANT, nullable=False),
        sa.Column("digest", sa.Text, nullable=False),
    )
    op.create_table(
        "deliveries",
        sa.Column("report", sa.Text, primary_key=True),
        sa.Column("as_of", INSTANT, primary_key=True),
        sa.Column("target", sa.Text, primary_key=True),
        sa.Column("tried_at", INSTANT, nullable=False),
        sa.Column("error", sa.Text),
    )
