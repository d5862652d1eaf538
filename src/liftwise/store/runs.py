"""Stored runs, and the attempts that failed."""

from dataclasses import asdict, fields, replace
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from liftwise.definitions.suggestions import suggest
from liftwise.errors import DefinitionError
from liftwise.results import wording
from liftwise.results.evidence import Evidence
from liftwise.results.history import ExperimentRecord, FailedAttempt, PlannedEnd, Run
from liftwise.results.redaction import Redactor
from liftwise.results.result import Result
from liftwise.store.codec import decode, encode, lacks_fields, unreadable
from liftwise.store.compression import DAMAGE, compress, decompress
from liftwise.store.database import Database
from liftwise.store.first_format import with_label
from liftwise.store.schema import deleted_looks, effects, failed_attempts, runs

SHORTEST_ID = 4


def _failed_by(experiment: str, as_of: datetime) -> Any:
    """The SQL condition for an experiment's failed attempts up to `as_of`."""
    return (failed_attempts.c.experiment == experiment) & (failed_attempts.c.as_of <= as_of)


class Runs:
    """Reads and writes the store's runs. Example: `Runs(database).history("checkout")`"""

    def __init__(self, database: Database) -> None:
        self.database = database

    def save(self, result: Result, evidence: Evidence, end: PlannedEnd, *, from_data_file: bool = False) -> None:
        """Stores a run, and one row for each of its effects so that they can be queried in SQL.

        Its errors are stored without the values that they quote.
        """
        result, evidence = Redactor.of(result).copy_of((result, evidence), result)
        reanalysis = result.reanalysis
        row = {
            "run": result.run,
            "experiment": result.experiment,
            "official": result.official,
            "exploratory": result.exploratory,
            "parent": reanalysis and reanalysis.parent,
            "created_at": datetime.now(UTC),
            "as_of": result.as_of,
            "planned_end": end.at,
            "end_moved": end.moved,
            "end_added": end.added,
            "interim": result.progress is not None and not result.progress.finished,
            "from_data_file": from_data_file,
            "version": result.version,
            "title": result.title,
            "owner": result.definition.get("owner"),
            "units": sum(result.units.values()),
            "verdict": result.verdict.status,
            "verdict_text": result.verdict.text,
            "heading": result.verdict.heading,
            "headline": wording.headline(result),
            "changes": reanalysis and "; ".join(map(str, reanalysis.changes)),
            "result": "",
            "evidence": "",
            "contents": compress(encode(result), encode(evidence)),
        }
        effect_rows = []
        for position, effect in enumerate(result.effects):
            columns = {name: value for name, value in asdict(effect).items() if name in effects.c}
            effect_rows.append(columns | {"run": result.run, "position": position})
        with self.database.writing() as connection:
            connection.execute(runs.insert(), row)
            if effect_rows:
                connection.execute(effects.insert(), effect_rows)
            if result.official:
                connection.execute(failed_attempts.delete().where(_failed_by(result.experiment, result.as_of)))

    def save_failure(self, attempt: FailedAttempt) -> None:
        """Stores a failed attempt, in place of an earlier one at the same `as_of`."""
        with self.database.writing() as connection:
            connection.execute(failed_attempts.delete().filter_by(experiment=attempt.experiment, as_of=attempt.as_of))
            connection.execute(failed_attempts.insert(), asdict(attempt))

    def clear_failures(self, experiment: str, as_of: datetime) -> bool:
        """Deletes an experiment's failed attempts up to `as_of`, and returns whether it had any."""
        if not self._select_attempts(_failed_by(experiment, as_of)):
            return False
        with self.database.writing() as connection:
            connection.execute(failed_attempts.delete().where(_failed_by(experiment, as_of)))
        return True

    def history(self, experiment: str) -> list[Run]:
        """Lists an experiment's runs, official or not, the last stored first."""
        return self._select_runs(runs.c.experiment == experiment)

    def record(self, experiment: str) -> ExperimentRecord:
        """Reads one experiment's runs and failed attempts. Example: `runs.record("checkout").current`"""
        attempts = self._select_attempts(failed_attempts.c.experiment == experiment)
        return ExperimentRecord(experiment, tuple(self.history(experiment)), tuple(attempts))

    def records(self) -> list[ExperimentRecord]:
        """Reads the record of every experiment that has a run or a failed attempt, in the order of their names."""
        histories: dict[str, list[Run]] = {}
        attempts: dict[str, list[FailedAttempt]] = {}
        for run in self._select_runs(sa.true()):
            histories.setdefault(run.experiment, []).append(run)
        for attempt in self._select_attempts(sa.true()):
            attempts.setdefault(attempt.experiment, []).append(attempt)
        return [
            ExperimentRecord(name, tuple(histories.get(name, ())), tuple(attempts.get(name, ())))
            for name in sorted({*histories, *attempts})
        ]

    def latest(self) -> list[Run]:
        """Lists each experiment's current readout: its official run with the latest `as_of`."""
        return [record.current for record in self.records() if record.current]

    def planned_end(self, experiment: str, start: datetime | None, end: datetime | None) -> PlannedEnd:
        """Compares `end` with that of the first official run that saw data from after `start`, deleted or not."""
        columns = ("experiment", "created_at", "as_of", "planned_end")
        stored = sa.select(*(runs.c[name] for name in columns)).where(runs.c.official)
        looks = sa.union_all(stored, sa.select(*(deleted_looks.c[name] for name in columns))).subquery()
        query = sa.select(looks.c.planned_end).where(looks.c.experiment == experiment)
        if start:
            query = query.where(looks.c.as_of > start)
        first = self.database.read(query.order_by(looks.c.created_at).limit(1))
        return PlannedEnd(first[0].planned_end).changed_to(end) if first else PlannedEnd(end)

    def find(self, reference: str) -> Run:
        """Finds a run by its id, by the start of its id, or by its experiment's name for the current readout."""
        record = self.record(reference)
        if record.current:
            return record.current
        if record.runs:
            raise DefinitionError(
                f"'{reference}' has no official run, only exploratory ones. Give the id of one: the latest is "
                f"{record.runs[0].run}. For an official run, define it in experiments/ and run it with no overrides."
            )
        found = self._select_runs(runs.c.run == reference)
        if not found and len(reference) >= SHORTEST_ID:
            found = self._select_runs(runs.c.run.startswith(reference, autoescape=True))
        if len(found) > 1:
            raise DefinitionError(f"'{reference}' starts the ids of {len(found)} runs. Give more of it.")
        if not found:
            names = [each.experiment for each in self.records() if each.runs]
            advice = suggest(reference, names) if names else "None is stored yet: see 'liftwise run'."
            raise DefinitionError(f"There is no stored run of '{reference}', nor one with that id. {advice}")
        return found[0]

    def before(self, run: Run) -> str:
        """Returns the id of the run to compare `run` with.

        That is a reanalysis's parent; for an official run, the official one before it by `as_of`; and for any other,
        the official run that is nearest in `as_of`.
        """
        if run.parent:
            return run.parent
        official = self.record(run.experiment).official
        if run.official:
            others = official[official.index(run) + 1 :]
        else:
            others = sorted(official, key=lambda other: abs(other.as_of - run.as_of))
        if others:
            return others[0].run
        if run.official:
            problem = f"{run.run} is the first run of '{run.experiment}', so there is none to compare it with."
        else:
            problem = f"'{run.experiment}' has no official run to compare {run.run} with."
        raise DefinitionError(f"{problem} Give the ids of two runs.")

    def result(self, run: str) -> Result:
        """Reads what the run with this id concluded."""
        text, _, exploratory = self._stored_json(run)
        result = decode(Result, text, f"Run {run}")
        # The column decides, since the JSON of a run in the first format does not say whether it is exploratory.
        return replace(result, exploratory=exploratory, checks=tuple(map(with_label, result.checks)))

    def evidence(self, run: str) -> Evidence:
        """Reads what the run with this id measured, from which it can be reanalysed."""
        _, text, _ = self._stored_json(run)
        return decode(Evidence, text, f"Run {run}")

    def is_in_earlier_format(self, run: str) -> bool:
        """Whether the run was stored by a release that measured less than this one does."""
        _, text, _ = self._stored_json(run)
        return lacks_fields(text, decode(Evidence, text, f"Run {run}"))

    def _stored_json(self, run: str) -> tuple[str, str, str | None]:
        """Reads the JSON of a run's result and of its evidence, and why the run is exploratory."""
        query = sa.select(runs.c.result, runs.c.evidence, runs.c.contents, runs.c.exploratory)
        rows = self.database.read(query.where(runs.c.run == run))
        if not rows:
            raise DefinitionError(f"There is no stored run '{run}'. See 'liftwise history'.")
        result, evidence, contents, exploratory = rows[0]
        if contents is not None:
            try:
                result, evidence = decompress(contents)
            except DAMAGE:
                raise unreadable(f"Run {run}") from None
        return result, evidence, exploratory

    def _select_runs(self, condition: Any) -> list[Run]:
        """Lists the runs that meet a SQL condition, the last stored first."""
        query = sa.select(*(runs.c[field.name] for field in fields(Run))).where(condition)
        return [Run(*row) for row in self.database.read(query.order_by(runs.c.number.desc()))]

    def _select_attempts(self, condition: Any) -> list[FailedAttempt]:
        """Lists the failed attempts that meet a SQL condition, the last tried first."""
        query = sa.select(failed_attempts).where(condition).order_by(failed_attempts.c.tried_at.desc())
        return [FailedAttempt(*row) for row in self.database.read(query)]
