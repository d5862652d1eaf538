"""Stored digests, and what became of their delivery."""

from datetime import UTC, datetime

import sqlalchemy as sa

from liftwise.results.digest import DeliveryFailure, Digest, Edition
from liftwise.store.codec import decode, encode
from liftwise.store.database import Database
from liftwise.store.schema import deliveries, digests


class Digests:
    """Reads and writes the store's digests. Hold the report's lock while calling `save` or `record_delivery`."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def save(self, digest: Digest, targets: list[str]) -> None:
        """Stores a digest and, in the same transaction so that no crash can forget them, the deliveries owed."""
        now, slot = datetime.now(UTC), {"report": digest.report, "as_of": digest.as_of}
        key = slot | {"scheduled": digest.scheduled}
        with self.database.writing() as connection:
            connection.execute(digests.delete().filter_by(**key))
            connection.execute(digests.insert(), key | {"created_at": now, "digest": encode(digest)})
            if digest.scheduled:
                connection.execute(deliveries.delete().filter_by(**slot))
            for target in targets:
                connection.execute(deliveries.insert(), slot | {"target": target, "tried_at": now, "error": "not sent"})

    def editions(self, report: str | None = None) -> list[Edition]:
        """Lists the stored digests of one report or of all, the latest first.

        A digest that was built before its own `as_of` is a rehearsal, and is left out once that time has come.
        """
        query = sa.select(digests.c.report, digests.c.as_of, digests.c.scheduled)
        query = query.where((digests.c.created_at >= digests.c.as_of) | (digests.c.as_of > datetime.now(UTC)))
        if report is not None:
            query = query.filter_by(report=report)
        return [Edition(*row) for row in self.database.read(query.order_by(digests.c.as_of.desc(), "scheduled"))]

    def load(self, edition: Edition) -> Digest:
        """Reads the digest that an edition names."""
        ((text,),) = self.database.read(sa.select(digests.c.digest).filter_by(**vars(edition)))
        return _decode_digest(text, edition.report, edition.as_of)

    def load_all(self) -> list[Digest]:
        """Reads every digest of every report, rehearsals included, the latest first."""
        rows = self.database.read(sa.select(digests).order_by(digests.c.as_of.desc()))
        return [_decode_digest(row.digest, row.report, row.as_of) for row in rows]

    def outcomes(self, edition: Edition) -> dict[str, DeliveryFailure | None]:
        """Maps each target to which the edition was owed to why it is undelivered, or to None if it arrived.

        The target that was tried longest ago comes first.
        """
        query = sa.select(deliveries).filter_by(report=edition.report, as_of=edition.as_of)
        rows = self.database.read(query.order_by(deliveries.c.tried_at, deliveries.c.target))
        return {row.target: _read_failure(row.error) for row in rows}

    def record_delivery(self, edition: Edition, target: str, failure: DeliveryFailure | None) -> None:
        """Records the latest attempt to deliver an edition to a target. A `failure` of None means that it arrived."""
        key = {"report": edition.report, "as_of": edition.as_of, "target": target}
        error = encode(failure) if failure else None
        with self.database.writing() as connection:
            connection.execute(deliveries.delete().filter_by(**key))
            connection.execute(deliveries.insert(), key | {"tried_at": datetime.now(UTC), "error": error})


def _decode_digest(text: str, report: str, as_of: datetime) -> Digest:
    return decode(Digest, text, f"The digest of '{report}' for {as_of:%Y-%m-%d}")


def _read_failure(error: str | None) -> DeliveryFailure | None:
    """Reads the column `error`, which holds a failure as JSON or a bare message such as "not sent"."""
    if error is None:
        return None
    return decode(DeliveryFailure, error, "A delivery's record") if error.startswith("{") else DeliveryFailure(error)
