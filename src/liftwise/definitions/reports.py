"""The keys of a file in `reports/`, and when such a report is due."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from liftwise.definitions.catalog import Catalog, named_files
from liftwise.definitions.documents import overlay, read_document
from liftwise.definitions.models import Keys
from liftwise.definitions.suggestions import suggest
from liftwise.definitions.validation import validate
from liftwise.definitions.values import Label, Names, Zone
from liftwise.errors import DefinitionError, WrongKey

_ADDRESS = re.compile(r"[\w!#$%&'*+/=?^`{|}~.-]+@[A-Za-z0-9.-]+", re.ASCII)
_CLOCK_CHANGE = timedelta(hours=3)
"""No zone's clocks move by more."""


def _as_cron(text: str) -> str:
    try:
        if len(text.split()) != 5:
            raise CronSimError("It needs five fields")
        next(CronSim(text, datetime(2030, 1, 1)))
    except (CronSimError, StopIteration) as error:
        raise ValueError(
            f"'{text}' is not a cron expression. {str(error) or 'It never fires'}. Mondays at nine is '0 9 * * MON'."
        ) from None
    return text


def _as_address(text: str) -> str:
    if not _ADDRESS.fullmatch(text):
        raise ValueError(f"{text!r} is not an e-mail address. Write name@example.com.")
    return text


def _as_site(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s@?#]+", text):
        raise ValueError("expected an address that starts with https:// and holds no password or query.")
    return text.rstrip("/") + "/"


Listed = BeforeValidator(lambda given: given if isinstance(given, list) else [given], json_schema_input_type=list | str)
Address = Annotated[str, AfterValidator(_as_address)]


class Email(Keys):
    """The digest as mail."""

    to: Annotated[tuple[Address, ...], Listed, Field(min_length=1)]
    """The recipients' addresses."""
    sender: Address
    """The address that it comes from."""
    smtp: str
    """The server: `smtp://user:password@host:587` (STARTTLS), `smtps://` (TLS) or `smtp+plain://` (neither)."""


class Deliver(Keys):
    """Where a digest goes. Write each URL as `${NAME}`, which is read from the environment when it is sent."""

    email: Email | None = None
    """By mail."""
    slack: Annotated[tuple[str, ...], Listed] = ()
    """The URLs of Slack's incoming webhooks."""
    webhook: Annotated[tuple[str, ...], Listed] = ()
    """URLs to which the digest is posted as JSON."""


class Report(Keys):
    """A file in `reports/`. It covers the experiments that pass each of its four filters; with none, all."""

    title: Label | None = None
    """The digest's heading."""
    experiments: Names = ()
    """Only these, by name."""
    tags: Names = ()
    """Only those with one of these tags."""
    owners: Names = ()
    """Only those with one of these owners."""
    status: Annotated[tuple[Literal["planned", "running", "ended", "decided"], ...], Listed] = ()
    """Only those in one of these states."""
    cron: Annotated[str, AfterValidator(_as_cron)] | None = None
    """When `schedule` builds it: minute, hour, day, month and weekday. Without it, only `report` does."""
    timezone: Zone = "UTC"
    """Of `cron`. The default is the project's."""
    site_url: Annotated[str, AfterValidator(_as_site)] | None = None
    """Where `reports/site` is served, so that mail and messages can link to it."""
    deliver: Deliver = Field(default_factory=Deliver)
    """Where the digest goes."""

    @model_validator(mode="after")
    def _distinct_recipients(self) -> Self:
        to = self.deliver.email.to if self.deliver.email else ()
        for address in (address for address in to if to.count(address) > 1):
            raise WrongKey(f"'{address}' is listed twice. Keep one.", "deliver", "email", "to")
        return self

    def slot(self, now: datetime) -> datetime | None:
        """The latest scheduled time that is not after `now`, in UTC.

        A time that the clocks skip falls as long after the change; one that they repeat, on its first showing.
        What runs every hour goes by the time that passes, whatever the clocks say.
        """
        if self.cron is None:
            return None
        zone = ZoneInfo(self.timezone)
        if self.cron.split()[1] in ("*", "*/1"):
            just_after = now.astimezone(UTC).replace(microsecond=0) + timedelta(seconds=1)
            return next(CronSim(self.cron, just_after.astimezone(zone), reverse=True)).astimezone(UTC)
        wall, past = now.astimezone(zone).replace(tzinfo=None), []
        for reading in CronSim(self.cron, wall + _CLOCK_CHANGE, reverse=True):
            if (moment := reading.replace(tzinfo=zone, fold=0).astimezone(UTC)) <= now:
                past.append(moment)
            if reading < wall - _CLOCK_CHANGE:
                break
        return max(past, default=None)


def report_files(catalog: Catalog) -> dict[str, Path]:
    return named_files(catalog.root, "reports")


def read_report(catalog: Catalog, name: str) -> Report:
    files = report_files(catalog)
    if name not in files:
        raise DefinitionError(f"There is no report '{name}' in {catalog.root / 'reports'}. {suggest(name, files)}")
    document = overlay({"timezone": catalog.settings.timezone}, read_document(files[name], catalog.root))
    return validate(Report, document, f"{files[name].relative_to(catalog.root)}:1")


def report_problems(catalog: Catalog) -> list[str]:
    problems = []
    for name, path in report_files(catalog).items():
        try:
            for missing in (each for each in read_report(catalog, name).experiments if each not in catalog.experiments):
                advice = suggest(missing, catalog.experiments)
                problems.append(f"{path.relative_to(catalog.root)}: there is no experiment '{missing}'. {advice}")
        except DefinitionError as error:
            problems += str(error).splitlines()
    return problems
