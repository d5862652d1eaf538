"""Reads the decisions that teams have written into their experiments' YAML."""

from datetime import UTC, datetime, timedelta

from liftwise.definitions.catalog import Catalog
from liftwise.definitions.documents import read_document
from liftwise.definitions.models import Decision
from liftwise.definitions.validation import validate
from liftwise.errors import DefinitionError
from liftwise.reports.site import Decisions
from liftwise.reports.view import RecordedDecision

_FURTHEST_AHEAD = timedelta(hours=14)
"""No time zone is further ahead of UTC."""


def read_decisions(catalog: Catalog) -> Decisions | None:
    """Maps each experiment of the project to its decision, or to None. It gives None if they cannot be listed."""
    try:
        return {name: _decision_of(catalog, name) for name in catalog.experiments}
    except DefinitionError:
        return None


def _decision_of(catalog: Catalog, name: str) -> RecordedDecision | None:
    """The experiment's decision, unless it is written wrongly or its day has not begun anywhere."""
    try:
        decision_keys = read_document(catalog.experiments[name], catalog.root).get("decision")
        if not decision_keys:
            return None
        decision = RecordedDecision.of(validate(Decision, decision_keys, name).model_dump(mode="json"))
    except (DefinitionError, OSError):
        return None
    return decision if decision.day <= (datetime.now(UTC) + _FURTHEST_AHEAD).date() else None
