"""The store's scenarios on the PostgreSQL that LIFTWISE_TEST_POSTGRES names, each in a schema of its own."""

import os
from secrets import token_hex

import pytest
import sqlalchemy as sa

from tests.store.record_scenarios import RecordScenarios
from tests.store.scenarios import StoreScenarios
from tests.store.upgrade_scenarios import UpgradeScenarios

pytestmark = pytest.mark.servers


class TestPostgres(StoreScenarios, RecordScenarios, UpgradeScenarios):
    @pytest.fixture
    def store(self):
        url, schema = sa.make_url(os.environ["LIFTWISE_TEST_POSTGRES"]), f"store_{token_hex(4)}"
        with sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT").connect() as connection:
            connection.exec_driver_sql(f"create schema {schema}")
            options = f"-csearch_path={schema} -ctimezone=America/Los_Angeles"
            yield url.update_query_dict({"options": options}).render_as_string(hide_password=False)
            connection.exec_driver_sql(f"drop schema {schema} cascade")
