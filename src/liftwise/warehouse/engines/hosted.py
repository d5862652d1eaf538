"""The dialects of hosted engines. CI cannot run them, so they follow the engines' references and drivers' source.

`Dialect` says what each method does, and what a new engine needs.
"""

from datetime import date, datetime
from secrets import token_hex
from typing import Any

import sqlalchemy as sa

from liftwise.warehouse.engines.dialects import JAVA_TIME_CODES, ORACLE_TIME_CODES, Column, Dialect

_SNOWFLAKE_TYPES = {
    0: "decimal",
    1: "double",
    3: "date",
    4: "timestamp",
    6: "timestamp_ltz",
    7: "timestamp_tz",
    8: "timestamp_ntz",
    13: "boolean",
}
"""The names of types by the connector's type code. Any other code counts as text."""
_DATABRICKS_LONGEST_TIMEOUT = 2 * 24 * 3600


class Snowflake(Dialect):
    """Snowflake, through snowflake-sqlalchemy."""

    pip_extra = "snowflake"
    time_parser = "to_timestamp_tz"
    time_codes = ORACLE_TIME_CODES | {"%f": "FF", "%b": "MON", "%B": "MMMM"}

    def prepare(self, connection: sa.Connection, timeout_seconds: int) -> None:
        connection.exec_driver_sql(
            f"ALTER SESSION SET TIMEZONE = 'UTC', STATEMENT_TIMEOUT_IN_SECONDS = {timeout_seconds}"
        )

    def cancel(self, dbapi_connection: Any, cursor: Any) -> None:
        dbapi_connection.cursor().execute(f"SELECT SYSTEM$CANCEL_ALL_QUERIES({dbapi_connection.session_id})")

    def type_name(self, column_description: Any) -> str:
        _, type_code, _, _, _, scale, *_ = column_description  # The order is that of the Python database API.
        name = _SNOWFLAKE_TYPES.get(type_code, "text")
        return "integer" if name == "decimal" and not scale else name

    def micros(self, timestamp: Column) -> Column:
        return sa.func.date_part(sa.literal_column("epoch_microsecond"), sa.func.to_timestamp_tz(timestamp))

    def parse_iso(self, text: Column) -> Column:
        return sa.func.to_timestamp_tz(text)

    def from_hex(self, digits: Column) -> Column:
        return sa.func.to_number(digits, "XXXXXXXX")


class BigQuery(Dialect):
    """Google BigQuery, through sqlalchemy-bigquery."""

    pip_extra = "bigquery"

    def prepare(self, connection: sa.Connection, timeout_seconds: int) -> None:
        """Sets the time limit, and labels this connection's jobs so that `cancel` can find them.

        BigQuery is always in UTC.
        """
        from google.cloud.bigquery import QueryJobConfig

        client = connection.connection._client
        config = client.default_query_job_config or QueryJobConfig()
        config.job_timeout_ms = 1000 * timeout_seconds
        config.labels = config.labels | {"liftwise": token_hex(8)}
        client.default_query_job_config = config

    def cancel(self, dbapi_connection: Any, cursor: Any) -> None:
        our_label = dbapi_connection._client.default_query_job_config.labels["liftwise"]
        for state in ("pending", "running"):
            for job in dbapi_connection._client.list_jobs(state_filter=state):
                if job.labels.get("liftwise") == our_label:
                    job.cancel()

    def parse_time(self, text: Column, time_format: str) -> Column:
        return sa.func.parse_timestamp(time_format.replace("%S.%f", "%E*S"), text)

    def moment(self, when: date | datetime) -> Column:
        """Writes a time stamp as a string, which BigQuery compares with both TIMESTAMP and DATETIME columns."""
        return sa.literal(f"{when:%Y-%m-%d %H:%M:%S.%f}") if isinstance(when, datetime) else super().moment(when)

    def without_nan(self, number: Column) -> Column:
        return sa.case((sa.not_(sa.func.is_nan(number, type_=sa.Boolean)), number))

    def md5(self, text: Column) -> Column:
        return sa.func.to_hex(sa.func.md5(text))


class Databricks(Dialect):
    """Databricks SQL, through databricks-sqlalchemy."""

    pip_extra = "databricks"
    time_quote = "'"
    time_codes = JAVA_TIME_CODES | {"%z": "XX"}

    def prepare(self, connection: sa.Connection, timeout_seconds: int) -> None:
        """Sets UTC and the time limit, which Databricks caps at two days."""
        connection.exec_driver_sql("SET TIME ZONE 'UTC'")
        connection.exec_driver_sql(f"SET STATEMENT_TIMEOUT = {min(timeout_seconds, _DATABRICKS_LONGEST_TIMEOUT)}")

    def from_hex(self, digits: Column) -> Column:
        return sa.cast(sa.func.conv(digits, 16, 10), sa.BigInteger)
