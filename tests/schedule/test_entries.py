"""A digest says what the page says, in every channel, and sorts by it."""

import json
from dataclasses import replace
from html import unescape

import numpy as np
import pandas as pd
import pytest

from liftwise.api.session import Session
from liftwise.reports.messages import mail_message, slack_message, webhook_message
from liftwise.reports.site import Links
from liftwise.results.checks import CheckResult
from liftwise.schedule import take_turn
from tests.store.support import MONDAY, NEXT_MONDAY, edit, event_project, file_project, put

DECISION = {"outcome": "shipped", "date": "2026-01-08"}


def harmful_project(root, **keys):
    """Arm b has more `wins`, the same `flat`, and less `speed` and `rating`."""
    project, random, treated = file_project(root), np.random.default_rng(0), np.arange(2000) % 2
    shifts = {"wins": 1, "flat": 0, "speed": -2, "rating": -1}
    columns = {name: random.normal(10, 1, 1000).repeat(2) + shift * treated for name, shift in shifts.items()}
    pd.DataFrame(columns | {"arm": np.where(treated, "b", "a")}).to_csv(root / "units.csv", index=False)
    edit(root, "experiments/test.yaml", **keys)
    return project


def in_every_channel(project, turn):
    links = Links(None, Session(project.root).pages)
    mail = mail_message(turn.digest, links, "a@example.com", ("b@example.com",))
    texts = [turn.page.read_text(), *(mail.get_body([kind]).get_content() for kind in ("plain", "html"))]
    texts += [json.dumps(make(turn.digest, links), ensure_ascii=False) for make in (slack_message, webhook_message)]
    return [unescape(text) for text in texts]


@pytest.fixture
def doubts(monkeypatch):
    """A list of checks. While it holds any, each analysis gets them and has its verdict withheld."""
    checks, analyse = [], Session.analyse

    def analyse_with_doubts(session, plan):
        readout = analyse(session, plan)
        if not checks:
            return readout
        heading = f"{checks[0].heading}."
        verdict = replace(readout.verdict, status="review", heading=heading, text=heading, withheld=True)
        return replace(readout, result=replace(readout.result, verdict=verdict, checks=tuple(checks)))

    monkeypatch.setattr(Session, "analyse", analyse_with_doubts)
    return checks


def doubt(consequence, *metrics):
    heading = "Waiting for data" if consequence == "waits" else "Check the data"
    return CheckResult("source", "warn", "Rows are missing.", consequence=consequence, heading=heading, metrics=metrics)


@pytest.mark.parametrize(
    ("keys", "group"),
    [
        ({"primary": ["wins"]}, "ready"),
        ({"primary": ["speed"]}, "worse"),
        ({"primary": ["wins", "speed"]}, "worse"),
        ({"primary": ["flat"], "guardrails": {"speed": "1%"}}, "breached"),
        ({"primary": ["flat"], "end": "2026-03-01"}, "running"),
        ({"primary": ["wins"], "decision": DECISION}, "decided"),
        ({"primary": ["speed"], "decision": DECISION}, "decided"),
    ],
)
def test_every_channel_gives_the_pages_heading_and_side_harms(tmp_path, keys, group):
    project = harmful_project(tmp_path, secondary=["rating"], **keys)
    turn = take_turn(project, "weekly", MONDAY)
    (entry,), verdict = turn.digest.entries, project.load("test").verdict
    (harm,) = verdict.side_harms
    assert entry.group == group and "rating" in harm.lower()
    for text in in_every_channel(project, turn):
        assert verdict.heading in text and harm in text and "no planned end" not in text


def test_a_shortened_slack_message_keeps_the_heading_and_side_harms(tmp_path):
    project = harmful_project(tmp_path, primary=["speed"], secondary=["rating"])
    digest = take_turn(project, "weekly", MONDAY).digest
    (entry,) = digest.entries
    crowd = (replace(entry, group="running", heading="Keep running.", side_harms=()),) * 200
    message = slack_message(replace(digest, entries=(*crowd, entry)), Links(None, Session(tmp_path).pages))
    first = unescape(message["blocks"][0]["text"]["text"]).partition("RUNNING")[0]
    assert entry.heading in first and entry.side_harms[0] in first and entry.text not in first


@pytest.mark.parametrize("end", ["2026-01-07", "2026-01-14", "2026-02-28"], ids=["overdue", "ready", "running"])
@pytest.mark.parametrize(
    ("consequences", "summary"),
    [
        (["waits"], "1 waiting for data"),
        (["withholds"], "1 data in doubt"),
        (["withholds", "waits"], "1 data in doubt"),
    ],
)
def test_a_withheld_verdict_has_its_own_group_and_no_figures(tmp_path, doubts, end, consequences, summary):
    project = event_project(tmp_path, users=300, end=end, pre_period="0d")
    put(tmp_path, "reports/weekly.yaml", {"cron": "0 9 * * MON"})
    doubts += map(doubt, consequences)
    digest = take_turn(project, "weekly", NEXT_MONDAY).digest
    (entry,) = digest.entries
    assert digest.summary == summary and entry.text.startswith(doubts[0].heading)
    assert "%" not in " ".join([entry.text, *entry.details])


@pytest.mark.parametrize(
    ("consequence", "metric", "group"),
    [("withholds", "speed", "doubtful"), ("withholds", "wins", "breached"), ("waits", "speed", "breached")],
)
def test_a_breach_leads_unless_its_own_data_is_in_doubt(tmp_path, doubts, consequence, metric, group):
    project = harmful_project(tmp_path, primary=["wins"], guardrails={"speed": "1%"})
    doubts.append(doubt(consequence, metric))
    assert take_turn(project, "weekly", MONDAY).digest.entries[0].group == group


def test_a_decided_experiment_is_read_again_until_its_data_is_complete(tmp_path, doubts):
    project = harmful_project(tmp_path, primary=["wins"], decision=DECISION)

    def entry_on(day):
        return take_turn(project, "weekly", day).digest.entries[0]

    doubts.append(doubt("waits"))
    entries = [entry_on("2026-01-13"), entry_on("2026-01-20")]
    doubts.clear()
    entries += [entry_on("2026-01-27"), entry_on("2026-02-03")]
    assert [entry.group for entry in entries] == ["waiting", "waiting", "decided", "closed"]
    assert len({entry.run for entry in entries[:3]}) == 3 and entries[3].run == entries[2].run
    assert entries[0].details[0].startswith("Decided on 8 Jan 2026")
