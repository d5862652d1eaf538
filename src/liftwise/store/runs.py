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
    def __init__(self, database: Database) -> None:
        self.database = database

    def save(self, result: Result, evidence: Evidence, planned_end: datetime | None, end_moved: bool) -> None:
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
        rows = [
            {name: value for name, value in asdict(effect).items() if name in effects.c}
            | {"run": result.run, "position": position}
            for position, effect in enumerate(result.effects)
        ]
        with self.database.writing() as connection:
            connection.execute(runs.insert(), row)
            if rows:
                connection.execute(effects.insert(), rows)

    def history(self, experiment: str) -> list[Run]:
        """The latest stored first."""
        return self._listed(runs.c.experiment == experiment)

    def latest(self) -> list[Run]:
        """Each experiment's official run that was stored last."""
        numbers = sa.select(sa.func.max(runs.c.number)).where(runs.c.official).group_by(runs.c.experiment)
        return self._listed(runs.c.number.in_(numbers))

    def find(self, reference: str) -> Run:
        """By its id, by its experiment's name for the latest official run, or by the start of its id."""
        if found := self._listed((runs.c.run == reference) | ((runs.c.experiment == reference) & runs.c.official)):
            return found[0]
        if len(reference) >= SHORTEST_ID:
            found = self._listed(runs.c.run.startswith(reference, autoescape=True))
        if len(found) > 1:
            raise DefinitionError(f"'{reference}' starts the ids of {len(found)} runs. Give more of it.")
        if not found:
            names = sorted(run.experiment for run in self.latest())
            advice = suggest(reference, names) if names else "None is stored yet: see 'liftwise run'."
            raise DefinitionError(f"There is no stored run of '{reference}', nor one with that id. {advice}")
        return found[0]

    def before(self, run: Run) -> str:
        """The id of a reanalysis's parent, or of the official run that was stored before an official one."""
        official = [each.run for each in self.history(run.experiment) if each.official]
        for earlier in [run.parent] if run.parent else official[official.index(run.run) + 1 :]:
            return earlier
        raise DefinitionError(f"{run.run} is the first run of '{run.experiment}', so there is none to compare it with.")

    def result(self, run: str) -> Result:
        return decode(Result, self._document(run, "result"), f"Run {run}")

    def evidence(self, run: str) -> Evidence:
        return decode(Evidence, self._document(run, "evidence"), f"Run {run}")

    def _document(self, run: str, column: str) -> str:
        for (text,) in self.database.read(sa.select(runs.c[column]).where(runs.c.run == run)):
            return str(text)
        raise DefinitionError(f"There is no stored run '{run}'. See 'liftwise history'.")

    def _listed(self, condition: Any) -> list[Run]:
        query = sa.select(*(runs.c[field.name] for field in fields(Run))).where(condition)
        return [Run(*row) for row in self.database.read(query.order_by(runs.c.number.desc()))]
