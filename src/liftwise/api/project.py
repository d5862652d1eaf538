"""A folder of definitions, and everything that can be done with it."""

from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from warnings import warn

from liftwise.definitions.catalog import Catalog, name_of
from liftwise.definitions.dates import When
from liftwise.definitions.documents import expand_environment
from liftwise.definitions.models import Shared
from liftwise.definitions.plan import Plan
from liftwise.definitions.reports import report_problems
from liftwise.definitions.resolve import make_plan
from liftwise.definitions.validation import validate
from liftwise.errors import DataError, DefinitionError, NotStored

if TYPE_CHECKING:
    import pandas as pd

    from liftwise.api.readout import Readout
    from liftwise.reports.site import Site
    from liftwise.results.drivers import Drivers
    from liftwise.results.history import Run, RunDiff
    from liftwise.results.planning import Replay, Sizing
    from liftwise.store.database import Database
    from liftwise.store.runs import Runs
    from liftwise.warehouse.engines.connection import Warehouse


class Project:
    """An experiment is named by its file's stem, or by a path. Keywords override its YAML."""

    def __init__(self, root: str | Path = ".") -> None:
        self.root = Catalog(Path(root)).root

    def __repr__(self) -> str:
        return f"Project({str(self.root)!r})"

    @property
    def catalog(self) -> Catalog:
        """Read anew each time, so that a notebook sees edits to the files."""
        return Catalog(self.root)

    @property
    def site(self) -> Path:
        return self.root / "reports" / "site"

    @property
    def pages(self) -> "Site":
        from liftwise.reports.site import Site

        return Site(self.site, self.root / "reports" / "templates")

    @property
    def database(self) -> "Database":
        from liftwise.store.database import Database

        return Database(expand_environment(self.catalog.settings.store), self.root)

    @property
    def runs(self) -> "Runs":
        from liftwise.store.runs import Runs

        return Runs(self.database)

    def plan(self, name: str | Path, /, as_of: When = None, **overrides: Any) -> Plan:
        return make_plan(self.catalog.define(name, overrides), as_of)

    def connect(self) -> "AbstractContextManager[Warehouse]":
        from liftwise.warehouse.engines.connection import connect

        settings = self.catalog.settings
        url = settings.warehouse and expand_environment(settings.warehouse)
        return connect(url, self.root, timeout=settings.timeout)

    def run(self, name: str | Path, /, as_of: When = None, **overrides: Any) -> "Readout":
        """Analyses an experiment and stores the run. If the store fails, it warns and still returns the readout."""
        return _warned(self.execute(self.plan(name, as_of, **overrides)))

    def execute(self, plan: Plan) -> "Readout":
        """As `run`, but a failure of the store is only noted in the readout's `store_error`."""
        from liftwise.api.readout import Readout

        unread, start = None, plan.dates.start
        try:
            # A run that stopped before this start saw none of this test's data.
            looks = [run for run in self.runs.history(plan.name) if run.official and not (start and run.as_of <= start)]
            first = min(looks, key=lambda run: run.created_at, default=None)
            plan = replace(plan, end_moved=first is not None and first.planned_end != plan.dates.end)
        except (DataError, DefinitionError) as error:
            unread = f"This run is not stored, and its 'end' was not compared with earlier runs'. {error}"
        readout = Readout.of(plan, self.connect, self.pages.templates)
        return replace(readout, store_error=unread) if unread else self._stored(readout)

    def _stored(self, readout: "Readout") -> "Readout":
        try:
            self.runs.save(readout.result, readout.evidence, readout.plan.dates.end, readout.plan.end_moved)
        except DataError as error:
            return replace(readout, store_error=f"This run is not stored. {error}")
        return readout

    def publish(self, readout: "Readout") -> Path:
        """Writes its page into the site. A reanalysis goes beside the official page, never over it."""
        from liftwise.api.publishing import publish_run

        return publish_run(self.pages, readout.result, self._database_if_any())

    def publish_drivers(self, source: str, found: "Drivers") -> Path:
        """Writes their page into the site, and links it from the index."""
        from liftwise.api.publishing import publish_drivers

        return publish_drivers(self.pages, source, found, self._database_if_any())

    def _database_if_any(self) -> "Database | None":
        with suppress(DataError, DefinitionError):
            return self.database
        return None

    def history(self, name: str | Path) -> "list[Run]":
        """An experiment's stored runs and reanalyses, the latest first."""
        runs = self.runs
        return runs.history(str(name)) or runs.history(name_of(self.catalog.path_of(name)))

    def load(self, run: str) -> "Readout":
        """A stored run as it was, with no warehouse. `run` is an id, or a name for the latest official run."""
        from liftwise.api.readout import Readout
        from liftwise.api.reanalysis import load

        stored = load(self.runs, run)
        return Readout(stored.result, stored.plan, stored.evidence, self.connect, self.pages.templates)

    def reanalyze(self, run: str, /, *, fresh: bool = False, **overrides: Any) -> "Readout":
        """A stored run with changes, at its own `as_of`. It queries only if it must, or with `fresh`."""
        from liftwise.api.reanalysis import load, reanalyze

        parent, shared = load(self.runs, run), self.catalog.shared
        readout = reanalyze(parent, overrides, shared, self.connect, self.pages.templates, fresh=fresh)
        return _warned(self._stored(readout))

    def diff(self, run: str, other: str | None = None) -> "RunDiff":
        """What changed from `run` to `other`; with one run, from its parent or the official run before it."""
        from liftwise.api.diff import difference
        from liftwise.api.reanalysis import load

        runs = self.runs
        first, second = (run, other) if other else (runs.before(runs.find(run)), run)
        return difference(load(runs, first), load(runs, second))

    def units(self, name: str | Path, /, as_of: When = None, **overrides: Any) -> "pd.DataFrame":
        """One row a unit: `unit`, `variant`, `entry`, each metric, the attributes, and each `METRIC_pre`."""
        from liftwise.measure.inspection import unit_frame

        plan = self.plan(name, as_of, **overrides)
        with self.connect() as warehouse:
            return unit_frame(plan, warehouse)

    def unit_effects(self, name: str | Path, /, as_of: When = None, **overrides: Any) -> "pd.DataFrame":
        """The unit table, with each unit's predicted effect in `effect_METRIC_VARIANT`."""
        from liftwise.api.readout import Readout

        plan = self.plan(name, as_of, **overrides)
        plan = plan if plan.experiment.cate else self.plan(name, as_of, **overrides | {"cate": True})
        readout = Readout.of(plan, self.connect)
        fitter, modelled = readout.models.fitter, readout.evidence.models
        whole = fitter and modelled and not (modelled.sampled or readout.evidence.errors)
        units = fitter.rows.frame() if fitter and whole else self.units(name, plan.dates.as_of, **overrides)
        for each in readout.result.responses:
            units[f"effect_{each.metric}_{each.variant}"] = readout.cate(units, each.metric, each.variant)
        return units

    def compile(self, name: str | Path, /, as_of: When = None, **overrides: Any) -> str:
        """The SQL of the unit table. It connects, for the types of columns and the first exposure's date."""
        from liftwise.measure.inspection import unit_sql

        plan = self.plan(name, as_of, **overrides)
        with self.connect() as warehouse:
            return unit_sql(plan, warehouse)

    def validate(self, *names: str | Path, connect: bool = False) -> list[str]:
        """The problems found. With `connect`, tables, columns and SQL are checked too, without being read."""
        catalog, problems = self.catalog, []
        try:
            _ = catalog.settings
            if not names:
                validate(Shared, catalog.shared, "warehouse")
        except DefinitionError as error:
            problems += str(error).splitlines()
        for name in names or catalog.experiments:
            try:
                plan = make_plan(catalog.define(name))
                problems += self._warehouse_problems(plan) if connect else []
            except DefinitionError as error:
                problems += str(error).splitlines()
        return list(dict.fromkeys(problems + ([] if names else report_problems(catalog))))

    def _warehouse_problems(self, plan: Plan) -> list[str]:
        from liftwise.measure.inspection import problems_of

        with self.connect() as warehouse:
            return [f"{plan.name}: {problem}" for problem in problems_of(plan, warehouse)]

    def power(self, name: str | Path, /, as_of: When = None, power: float = 0.8, **overrides: Any) -> "list[Sizing]":
        """For each primary metric, the units and days needed to detect `mde`."""
        from liftwise.planning.aa import History
        from liftwise.planning.power import size

        definition = self.catalog.define(name, overrides)
        with self.connect() as warehouse:
            return size(History(definition, as_of, warehouse), power)

    def aa(self, name: str | Path, /, as_of: When = None, runs: int = 1000, **overrides: Any) -> "Replay":
        """The false-positive rate of the experiment's own analysis, on random splits of history."""
        from liftwise.planning.aa import History, replay

        definition = self.catalog.define(name, overrides)
        with self.connect() as warehouse:
            return replay(History(definition, as_of, warehouse), runs)

    def unit_weights(self, name: str | Path, /, as_of: When = None, **overrides: Any) -> "pd.DataFrame":
        """The whole unit table, with the `weight` that makes the arms alike."""
        from liftwise.api.readout import Readout

        fitter = Readout.of(self.plan(name, as_of, **{"model_units": 2**62} | overrides), self.connect).fitter
        units = fitter.rows.frame()
        units["lw_weight" if "weight" in units else "weight"] = fitter.weights().to_numpy()
        return units

    def drivers(self, source: str, /, outcome: str, html: str | Path | None = None, **options: Any) -> "pd.DataFrame":
        """`liftwise.drivers` on a source of the project, or on a file."""
        from liftwise.driver_analysis.search import Question, as_table
        from liftwise.driver_analysis.sources import drivers_in

        return as_table(drivers_in(self.catalog, self.connect, str(source), Question(outcome, **options)), html)


def _warned(readout: "Readout") -> "Readout":
    if readout.store_error:
        warn(readout.store_error, NotStored, stacklevel=3)
    return readout
