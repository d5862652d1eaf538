"""An opt-in study in which nobody's time to adopt is up yet is running, wherever it is shown."""

import pytest

from liftwise.schedule import take_turn
from tests.store.support import event_project, put

HEADING = "Keep running: it is too early to read."


@pytest.fixture
def project(tmp_path):
    adoption = {"source": "orders", "within": "7d"}
    project = event_project(tmp_path, variant=None, control=None, adoption=adoption, learner="linear", end="2026-02-28")
    put(tmp_path, "reports/weekly.yaml", {"cron": "0 9 * * MON"})
    return project


def test_the_command_and_the_page_say_that_it_is_running(project, cli):
    call = cli("run", "test", "--as-of", "2026-01-05")
    assert call.status == 0 and HEADING in call.out
    assert HEADING in (project.site / "test.html").read_text()
    assert cli("run", "test", "--as-of", "2026-01-05", "--json").json[0]["errors"] == []


def test_the_first_few_units_are_no_error_either(project):
    result = project.run("test", "2026-01-08T06:00").result
    assert 0 < sum(result.units.values()) < 50 and result.headlines[0].ci_low is None
    assert result.errors == ()


def test_the_digest_lists_it_as_running(project):
    (entry,) = take_turn(project, "weekly", "2026-01-05T09:05").digest.entries
    assert (entry.group, entry.verdict) == ("running", "keep_running")


def test_its_run_can_be_reanalysed_and_compared_with_a_later_one(project):
    early = project.run("test", "2026-01-05")
    assert early.effects.empty and project.reanalyze("test", alpha=0.1).verdict.heading == HEADING
    later = project.run("test", "2026-01-20")
    assert sum(later.result.units.values()) > 0
    assert {move.before for move in project.diff(early.run, later.run).estimates} == {None}
