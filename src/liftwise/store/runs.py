"""Stored runs."""

from dataclasses import asdict, fields
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from liftwise.definitions.suggestions import suggest
from liftwise.errors import DefinitionError
from liftwise.results import wording
from liftwise.results.evidence import Evidence
from liftwise.results.history import Run
from liftwise.results.result import Result
from liftwise.store.codec import decode, encode
from liftwise.store.database import Database
from liftwise.store.schema import effects, runs

SHORTEST_ID = 4


class Runs:
    """Reads and writes the store's runs. Example: `Runs(database).history("checkout")`"""

    def __init__(self, database: Database) -> None:
        self.database = database

    def save(self, result: Result, evidence: Evidence, planned_end: datetime | None, end_moved: bool) -> None:
        """Stores a run, and one row for each of its effects so that they can be queried in SQL."""
        reanalysis = result.reanalysis
        row = {
            "run": result.run,
            "experiment": result.experiment,
            "official": reanalysis is None,
            "parent": reanalysis and reanalysis.parent,
            "created_at": datetime.now(UTC),
            "as_of": result.as_of,
            "planned_end": planned_end,
            "end_moved": end_moved,
            "version": result.version,
            "title": result.title,
            "owner": result.definition.get("owner"),
            "units": sum(result.units.values()),
            "verdict": result.verdict.status,
            "verdict_text": result.verdict.text,
            "headline": wording.headline(result),
            "changes": reanalysis and "; ".join(map(str, reanalysis.changes)),
            "result": encode(result),
            "evidence": encode(evidence),
        }
        effect_rows = []
        for position, effect in enumerate(result.effects):
            columns = {name: value for name, value in asdict(effect).items() if name in effects.c}
            effect_rows.append(columns | {"run": result.run, "position": position})
        with self.database.writing() as connection:
            connection.execute(runs.insert(), row)
            if effect_rows:
                connection.execute(effects.insert(), effect_rows)

    def history(self, experiment: str) -> list[Run]:
        """Lists an experiment's runs and reanalyses, the last stored first."""
        return self._select_runs(runs.c.experiment == experiment)

    def latest(self) -> list[Run]:
        """Lists, for each experiment, the official run that was stored last."""
        numbers = sa.select(sa.func.max(runs.c.number)).where(runs.c.official).group_by(runs.c.experiment)
        return self._select_runs(runs.c.number.in_(numbers))

    def find(self, reference: str) -> Run:
        """Finds a run by its id, by the start of its id, or by its experiment's name for the latest official run."""
        if found := self._select_runs((runs.c.run == reference) | ((runs.c.experiment == reference) & runs.c.official)):
            return found[0]
        if len(reference) >= SHORTEST_ID:
            found = self._select_runs(runs.c.run.startswith(reference, autoescape=True))
        if len(found) > 1:
            raise DefinitionError(f"'{reference}' starts the ids of {len(found)} runs. Give more of it.")
        if not found:
            names = sorted(run.experiment for run in self.latest())
            advice = suggest(reference, names) if names else "None is stored yet: see 'liftwise run'."
            raise DefinitionError(f"There is no stored run of '{reference}', nor one with that id. {advice}")
        return found[0]

    def before(self, run: Run) -> str:
        """Returns the id of a reanalysis's parent, or of the official run that was stored before an official one."""
        if run.parent:
            return run.parent
        official = [each.run for each in self.history(run.experiment) if each.official]
        earlier = official[official.index(run.run) + 1 :]
        if not earlier:
            raise DefinitionError(
                f"{run.run} is the first run of '{run.experiment}', so there is none to compare it with."
            )
        return earlier[0]

    def result(self, run: str) -> Result:
        """Reads what the run with this id concluded."""
        return decode(Result, self._stored_json(run, "result"), f"Run {run}")

    def evidence(self, run: str) -> Evidence:
        """Reads what the run with this id measured, from which it can be reanalysed."""
        return decode(Evidence, self._stored_json(run, "evidence"), f"Run {run}")

    def _stored_json(self, run: str, column: str) -> str:
        """Reads the run's `result` or `evidence` column."""
        rows = self.database.read(sa.select(runs.c[column]).where(runs.c.run == run))
        if not rows:
            raise DefinitionError(f"There is no stored run '{run}'. See 'liftwise history'.")
        return str(rows[0][0])

    def _select_runs(self, condition: Any) -> list[Run]:
        """Lists the runs that meet a SQL condition, the last stored first."""
        query = sa.select(*(runs.c[field.name] for field in fields(Run))).where(condition)
        return [Run(*row) for row in self.database.read(query.order_by(runs.c.number.desc()))]
