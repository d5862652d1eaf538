"""The dialects of hosted engines. CI cannot run them, so they follow the engines' references and drivers' source."""

from datetime import date, datetime
from secrets import token_hex
from typing import Any

import sqlalchemy as sa

from liftwise.warehouse.engines.dialects import Column, Dialect, time_codes

# By the connector's type code. Code 0 is a fixed-point number, whole or not by its scale.
_SNOWFLAKE_TYPES = {1: "double", 3: "date", 13: "boolean"} | dict.fromkeys([4, 6, 7, 8], "timestamp")


class Snowflake(Dialect):
    """Snowflake, through snowflake-sqlalchemy."""

    extra = "snowflake"
    time_parser = "to_timestamp_tz"
    time_codes = time_codes("YYYY YY MM DD HH24 HH12 MI SS FF AM MON MMMM TZHTZM")

    def prepare(self, connection: sa.Connection, seconds: int) -> None:
        connection.exec_driver_sql(f"ALTER SESSION SET TIMEZONE = 'UTC', STATEMENT_TIMEOUT_IN_SECONDS = {seconds}")

    def cancel(self, driver: Any, cursor: Any) -> None:
        driver.cursor().execute(f"SELECT SYSTEM$CANCEL_ALL_QUERIES({driver.session_id})")

    def type_name(self, described: Any) -> str:
        if described[1] == 0:
            return "decimal" if described[5] else "integer"
        return _SNOWFLAKE_TYPES.get(described[1], "text")

    def micros(self, timestamp: Column) -> Column:
        return sa.func.date_part(sa.literal_column("epoch_microsecond"), sa.func.to_timestamp_tz(timestamp))

    def parse_iso(self, text: Column) -> Column:
        return sa.func.to_timestamp_tz(text)

    def from_hex(self, digits: Column) -> Column:
        return sa.func.to_number(digits, "XXXXXXXX")


class BigQuery(Dialect):
    """Google BigQuery, through sqlalchemy-bigquery."""

    extra = "bigquery"

    def prepare(self, connection: sa.Connection, seconds: int) -> None:
        """Sets the time limit, and labels this connection's jobs so that `cancel` can find them. BigQuery is always
        in UTC.
        """
        from google.cloud.bigquery import QueryJobConfig

        client = connection.connection._client
        config = client.default_query_job_config or QueryJobConfig()
        config.job_timeout_ms = 1000 * seconds
        config.labels = config.labels | {"liftwise": token_hex(8)}
        client.default_query_job_config = config

    def cancel(self, driver: Any, cursor: Any) -> None:
        our_label = driver._client.default_query_job_config.labels["liftwise"]
        for state in ("pending", "running"):
            for job in driver._client.list_jobs(state_filter=state):
                if job.labels.get("liftwise") == our_label:
                    job.cancel()

    def parse_time(self, text: Column, time_format: str) -> Column:
        return sa.func.parse_timestamp(time_format.replace("%S.%f", "%E*S"), text)

    def moment(self, moment: date | datetime) -> Column:
        """Writes a time stamp as a string, which BigQuery compares with both TIMESTAMP and DATETIME columns."""
        return sa.literal(f"{moment:%Y-%m-%d %H:%M:%S.%f}") if isinstance(moment, datetime) else super().moment(moment)

    def without_nan(self, number: Column) -> Column:
        return sa.case((sa.not_(sa.func.is_nan(number, type_=sa.Boolean)), number))

    def md5(self, text: Column) -> Column:
        return sa.func.to_hex(sa.func.md5(text))


class Databricks(Dialect):
    """Databricks SQL, through databricks-sqlalchemy."""

    extra = "databricks"
    time_quote = "'"
    time_codes = time_codes("yyyy yy MM dd HH hh mm ss SSSSSS a MMM MMMM XX")

    def prepare(self, connection: sa.Connection, seconds: int) -> None:
        """Sets UTC and the time limit, which Databricks caps at two days."""
        connection.exec_driver_sql("SET TIME ZONE 'UTC'")
        connection.exec_driver_sql(f"SET STATEMENT_TIMEOUT = {min(seconds, 172_800)}")

    def from_hex(self, digits: Column) -> Column:
        return sa.cast(sa.func.conv(digits, 16, 10), sa.BigInteger)
