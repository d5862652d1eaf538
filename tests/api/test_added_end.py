"""What the page says of setting `end` late is what happens."""

import pytest

from tests.store.support import AFTER, edit, event_project
from tests.warehouses import effect


def reach(readout):
    found = effect(readout, metric="revenue", variant="b")
    return (found.ci_high - found.estimate) / found.se


def test_an_end_that_is_set_after_a_look_keeps_the_open_ended_interval(tmp_path):
    project = event_project(tmp_path, end=None)
    assert "keeps this kind of interval" in project.run("test", "2026-01-08").to_html()
    open_ended = project.run("test", "2026-01-15")
    edit(tmp_path, "experiments/test.yaml", end="2026-01-14")
    ended = project.run("test", "2026-01-15")
    assert reach(ended) == pytest.approx(reach(open_ended))
    assert ended.verdict.status != "keep_running"
    assert reach(project.reanalyze(ended.run, title="Again")) == pytest.approx(reach(ended))
    assert reach(project.run("test", AFTER)) > 2.8
