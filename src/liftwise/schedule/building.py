"""Building a report: its runs, its digest and its pages. Every step can be repeated after a crash."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from zoneinfo import ZoneInfo

from liftwise.api.project import Project
from liftwise.api.publishing import publish_experiments, publish_index
from liftwise.conclude.result import VERSION
from liftwise.definitions.dates import When, resolve_as_of
from liftwise.definitions.documents import Document, read_document
from liftwise.definitions.plan import Plan
from liftwise.definitions.reports import Report, read_report
from liftwise.errors import DefinitionError, NoUnits, StoreError, explained
from liftwise.results.digest import Digest, Entry
from liftwise.results.history import Run
from liftwise.results.result import Result
from liftwise.schedule.entries import broken_entry, entry_of, planned_entry
from liftwise.store.digests import Digests

WEEK, DAY = timedelta(days=7), timedelta(days=1)


def build_report(project: Project, name: str, as_of: When = None, *, reuse: bool = False) -> tuple[Digest, Path]:
    """By hand: it uses up no slot and sends nothing. With `reuse`, runs already stored for `as_of` are kept."""
    report = read_report(project.catalog, name)
    build = Build(project, name, report, resolve_as_of(as_of, ZoneInfo(report.timezone)), scheduled=False, reuse=reuse)
    return build.finish(owed=[])


@dataclass(frozen=True)
class Build:
    project: Project
    name: str
    report: Report
    as_of: datetime
    scheduled: bool
    reuse: bool

    def finish(self, owed: list[str]) -> tuple[Digest, Path]:
        """The digest is stored only once its pages are written: that marks the slot as built."""
        database, site = self.project.database, self.project.pages
        _ = self._previous  # A store that cannot be used stops the report before any query.
        names = self.report.experiments or self.project.catalog.experiments
        entries = tuple(entry for name in names if (entry := self._entry(name)))
        title, zone = self.report.title or self.name, self.report.timezone
        digest = Digest(self.name, title, self.as_of, zone, self.scheduled, entries)
        publish_experiments(site, database, {entry.experiment for entry in entries})
        page = site.write_digest(digest)
        Digests(database).save(digest, owed)
        if not self.scheduled:
            publish_index(site, database)
        return digest, page

    @cached_property
    def _previous(self) -> Digest | None:
        """For a slot, the slot built before it. By hand, the digest of about a week ago."""
        digests = Digests(self.project.database)
        for each in digests.editions(self.name):
            if (
                (each.scheduled and each.as_of < self.as_of)
                if self.scheduled
                else each.as_of <= self.as_of - WEEK + DAY
            ):
                return digests.load(each)
        return None

    def _entry(self, name: str) -> Entry | None:
        """None for an experiment that the report does not cover. Whatever one experiment does, the rest go on."""
        plan = None
        try:
            plan = self.project.plan(name, self.as_of)
            return self._analysed(plan) if self._covers(plan.definition(), plan.status) else None
        except StoreError:
            raise
        except Exception as error:
            keys = plan.definition() if plan else self._written(name)
            if not (plan or keys is None or self._covers(keys, None)):
                return None
            title, owner = (str(value) if (value := (keys or {}).get(key)) else None for key in ("title", "owner"))
            return broken_entry(name, explained(error), title, owner)

    def _written(self, name: str) -> Document | None:
        """The keys of an experiment that is not valid; None if its file cannot even be read."""
        with suppress(DefinitionError):
            catalog = self.project.catalog
            return catalog.settings.defaults | read_document(catalog.path_of(name), catalog.root)
        return None

    def _covers(self, keys: Document, status: str | None) -> bool:
        report, tags = self.report, keys.get("tags")
        filters = (
            (report.tags, tags if isinstance(tags, list) else [tags]),
            (report.owners, [keys.get("owner")]),
            (report.status if status else (), [status]),
        )
        return all(not wanted or any(value in wanted for value in values) for wanted, values in filters)

    def _analysed(self, plan: Plan) -> Entry:
        if plan.status == "planned":
            return planned_entry(plan)
        runs = self.project.runs
        history = [run for run in runs.history(plan.name) if run.official]
        try:
            result = self._stored(plan, history) or self._run(plan)
        except NoUnits:
            # On the morning of a launch, nobody has entered yet.
            if plan.dates.start and plan.dates.horizon(plan.assignment.lag) < plan.dates.start + DAY:
                return planned_entry(plan)
            raise
        previous = self._previous
        since = previous.as_of if previous else self.as_of - WEEK
        was = next((each for each in previous.entries if each.experiment == plan.name), None) if previous else None
        older = max((run for run in history if run.as_of <= since), key=lambda run: run.as_of, default=None)
        earlier = (was and was.run) or (older and older.run)
        seen, zone = runs.result(earlier) if earlier else None, ZoneInfo(self.report.timezone)
        return entry_of(plan, result, seen, since, was.group if was else None, zone)

    def _run(self, plan: Plan) -> Result:
        readout = self.project.execute(plan)
        if readout.store_error:
            with suppress(OSError):  # A full disk must stop the slot, not pass for a broken experiment.
                self.project.publish(readout)
            raise StoreError(readout.store_error)
        return readout.result

    def _stored(self, plan: Plan, history: list[Run]) -> Result | None:
        """A run that already answers: one of this very moment, or one that had read all that a decision allows."""
        decided, lag = plan.dates.decided, max(source.lag for source in plan.experiment.sources.values())
        for run in history:
            is_rehearsal = run.created_at < run.as_of <= datetime.now(UTC)
            is_same = self.reuse and run.as_of == self.as_of and run.version == VERSION
            if not is_rehearsal and (is_same or (decided and decided + lag <= run.as_of <= self.as_of)):
                result = self.project.runs.result(run.run)
                if result.definition == plan.definition() and not result.errors:
                    return result
        return None
