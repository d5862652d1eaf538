"""A folder of definitions, and everything that can be done with it."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from liftwise.definitions.catalog import Catalog
from liftwise.definitions.dates import When
from liftwise.definitions.documents import expand_environment, validate
from liftwise.definitions.errors import DefinitionError
from liftwise.definitions.models import Shared
from liftwise.definitions.plan import Plan, make_plan

if TYPE_CHECKING:
    import pandas as pd

    from liftwise.readout import Readout
    from liftwise.results.planning import Replay, Sizing
    from liftwise.warehouse.connection import Warehouse


class Project:
    """An experiment is named by its file's stem, or by a path. Keywords override its YAML."""

    def __init__(self, root: str | Path = ".") -> None:
        self.root = Catalog(Path(root)).root

    @property
    def catalog(self) -> Catalog:
        """Read anew each time, so that a notebook sees edits to the files."""
        return Catalog(self.root)

    @property
    def site(self) -> Path:
        return self.root / "reports" / "site"

    def plan(self, name: str | Path, /, as_of: When = None, **overrides: Any) -> Plan:
        return make_plan(self.catalog.define(name, overrides), as_of)

    def connect(self) -> "AbstractContextManager[Warehouse]":
        from liftwise.warehouse.connection import connect

        url = self.catalog.settings.warehouse
        return connect(url and expand_environment(url), self.root)

    def run(self, name: str | Path, /, as_of: When = None, **overrides: Any) -> "Readout":
        return self.execute(self.plan(name, as_of, **overrides))

    def execute(self, plan: Plan) -> "Readout":
        from liftwise.readout import Readout

        return Readout.of(plan, self.connect, self.root / "reports" / "templates")

    def publish(self, readout: "Readout") -> Path:
        """Writes its page into the site."""
        path = self.site / f"{readout.result.experiment}.html"
        readout.to_html(path)
        return path

    def units(self, name: str | Path, /, as_of: When = None, **overrides: Any) -> "pd.DataFrame":
        """One row a unit: `unit`, `variant`, `entry`, each metric, the attributes, and each `METRIC_pre`."""
        from liftwise.analysis.inspect import unit_frame

        plan = self.plan(name, as_of, **overrides)
        with self.connect() as warehouse:
            return unit_frame(plan, warehouse)

    def unit_effects(self, name: str | Path, /, as_of: When = None, **overrides: Any) -> "pd.DataFrame":
        """The unit table, with each unit's predicted effect in `effect_METRIC_VARIANT`."""
        from liftwise.readout import Readout

        plan = self.plan(name, as_of, **overrides)
        plan = plan if plan.experiment.cate else self.plan(name, as_of, **overrides | {"cate": True})
        readout, units = Readout.of(plan, self.connect), self.units(name, plan.dates.as_of, **overrides)
        for each in readout.result.responses:
            units[f"effect_{each.metric}_{each.variant}"] = readout.cate(units, each.metric, each.variant)
        return units

    def compile(self, name: str | Path, /, as_of: When = None, **overrides: Any) -> str:
        """The SQL of the unit table. It connects, for the types of columns and the first exposure's date."""
        from liftwise.analysis.inspect import unit_sql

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
        return list(dict.fromkeys(problems))

    def _warehouse_problems(self, plan: Plan) -> list[str]:
        from liftwise.analysis.inspect import problems_of

        with self.connect() as warehouse:
            return [f"{plan.name}: {problem}" for problem in problems_of(plan, warehouse)]

    def power(self, name: str | Path, /, as_of: When = None, power: float = 0.8, **overrides: Any) -> "list[Sizing]":
        """For each primary metric, the units and days needed to detect `mde`."""
        from liftwise.analysis.replay import History
        from liftwise.analysis.sizing import size

        definition = self.catalog.define(name, overrides)
        with self.connect() as warehouse:
            return size(History(definition, as_of, warehouse), power)

    def aa(self, name: str | Path, /, as_of: When = None, runs: int = 1000, **overrides: Any) -> "Replay":
        """The false-positive rate of the experiment's own analysis, on random splits of history."""
        from liftwise.analysis.replay import History, replay

        definition = self.catalog.define(name, overrides)
        with self.connect() as warehouse:
            return replay(History(definition, as_of, warehouse), runs)

    def unit_weights(self, name: str | Path, /, as_of: When = None, **overrides: Any) -> "pd.DataFrame":
        """The whole unit table, with the `weight` that makes the arms alike."""
        from liftwise.readout import Readout

        fitter = Readout.of(self.plan(name, as_of, **{"model_units": 2**62} | overrides), self.connect).fitter
        units = fitter.rows.frame()
        units["lw_weight" if "weight" in units else "weight"] = fitter.weights().to_numpy()
        return units

    def drivers(self, source: str, /, outcome: str, html: str | Path | None = None, **options: Any) -> "pd.DataFrame":
        """`liftwise.drivers` on a source of the project, or on a file."""
        from liftwise.causes.search import Question, as_table
        from liftwise.causes.sources import drivers_in

        return as_table(drivers_in(self.catalog, self.connect, str(source), Question(outcome, **options)), html)
