"""One session serves many experiments, and none of them affects another."""

import duckdb
import pytest

from liftwise import DataError
from liftwise.api.session import Session
from tests.store.support import edit, file_project
from tests.warehouses import exposures, on_every_engine, orders


def small_shop(warehouse):
    entered = exposures([(unit, "ab"[unit % 2], "2026-01-02") for unit in range(200)])
    bought = orders([(unit, "2026-01-03", float(unit % 7)) for unit in range(200)])
    return warehouse.load(exposures=entered, orders=bought).define()


@on_every_engine
def test_a_failed_experiment_leaves_no_trace_on_the_next(warehouse):
    project = small_shop(warehouse)
    alone = project.run("test", "2026-02-01").result
    session = Session(project.root)
    with pytest.raises(DataError):
        session.execute(session.plan("test", "2026-02-01", where="no_such_column = 1"))
    for _ in range(2):
        result = session.execute(session.plan("test", "2026-02-01")).result
        assert result.sql == alone.sql
        assert result.effects[0].estimate == pytest.approx(alone.effects[0].estimate)


def test_an_idle_session_leaves_a_duckdb_file_free_for_its_loader(warehouse):
    session = Session(small_shop(warehouse).root)
    session.execute(session.plan("test", "2026-02-01"))
    with duckdb.connect(session.root / "shop.duckdb") as loader:
        loader.execute("delete from exposures where user_id >= 100")
    assert session.execute(session.plan("test", "2026-02-01")).result.units == {"a": 50, "b": 50}


def test_a_project_sees_edited_settings_and_a_session_keeps_its_own(tmp_path):
    project = file_project(tmp_path)
    session = project.session()
    assert session.plan("test").experiment.alpha == 0.05
    edit(tmp_path, "liftwise.yaml", defaults={"alpha": 0.2})
    assert session.plan("test").experiment.alpha == 0.05
    assert project.plan("test").experiment.alpha == 0.2
