"""Run by Alembic, for liftwise itself on first use and for `alembic upgrade head`."""

from pathlib import Path

from alembic import context
from alembic.util import CommandError
from sqlalchemy import Connection

from liftwise.definitions.catalog import Catalog
from liftwise.definitions.documents import expand_environment
from liftwise.errors import DefinitionError, StoreError
from liftwise.store.database import Database
from liftwise.store.schema import metadata


def migrate(connection: Connection) -> None:
    """Runs the pending migrations within the connection's open transaction."""
    context.configure(connection, target_metadata=metadata, render_as_batch=True, transactional_ddl=True)
    context.run_migrations()


def database_from_arguments() -> Database:
    """The store named by `-x store=URL`, by alembic.ini, or by the project in `-x project=DIR` (default: here)."""
    given = context.get_x_argument(as_dictionary=True)
    catalog = Catalog(Path(given.get("project", ".")))
    address = given.get("store") or context.config.get_main_option("sqlalchemy.url") or catalog.settings.store
    return Database(expand_environment(address), catalog.root)


if "connection" in context.config.attributes:
    migrate(context.config.attributes["connection"])
elif context.is_offline_mode():
    context.configure(dialect_name="postgresql", literal_binds=True)
    with context.begin_transaction():
        context.run_migrations()
else:
    try:
        with database_from_arguments().migrating() as connection:
            migrate(connection)
    except (DefinitionError, StoreError) as error:
        raise CommandError(str(error)) from None
