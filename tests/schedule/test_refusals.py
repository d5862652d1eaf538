"""Deliveries that fail: which are tried again, and when."""

import asyncio
import json
import socket
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from aiosmtpd.smtp import AuthResult

from liftwise import Project
from liftwise.reports.messages import slack_message
from liftwise.reports.site import Links
from liftwise.results.digest import Digest, Entry
from liftwise.schedule import delivery, send_now, take_turn
from tests.schedule.test_delivery import Mailbox, email, smtp
from tests.store.support import MONDAY, NEXT_MONDAY, file_project

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data", "ignore:Requiring AUTH")
TEAM = ["ann@example.com", "bob@example.com", "cy@example.com"]
LATER = "2026-01-12T09:45"


@contextmanager
def answering(*answers):
    """An HTTP server that gives each (status, headers) in turn and then 200, and lists the slots that it is sent."""
    waiting = list(answers)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.asked.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["as_of"][:13])
            status, headers = waiting.pop(0) if waiting else (200, {})
            self.send_response_only(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}/hook"
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("status", [408, 429, 500, 503])
def test_a_temporary_http_error_is_tried_again(tmp_path, status):
    with answering((status, {"Retry-After": "soon"})) as server:
        project = file_project(tmp_path, [], deliver={"webhook": server.url})
        ((_, error),) = take_turn(project, "weekly", MONDAY).deliveries
        assert f"HTTP {status}" in error and "next call" in error and "Check the URL" not in error
        assert [error for _, error in take_turn(project, "weekly", LATER).deliveries] == [None]


@pytest.mark.parametrize(("status", "advice"), [(400, "JSON"), (403, "token"), (404, "no such"), (410, "archived")])
def test_a_permanent_http_error_waits_for_a_new_url(tmp_path, cli, monkeypatch, status, advice):
    with answering((status, {})) as server:
        file_project(tmp_path, [], deliver={"webhook": "${HOOK}"})
        monkeypatch.setenv("HOOK", server.url)
        first, second = (cli("schedule", "--now", now) for now in (MONDAY, LATER))
        assert (first.status, second.status, len(server.asked)) == (1, 0, 1)
        assert advice in first.err and "still not delivered" in second.err
        monkeypatch.setenv("HOOK", f"{server.url}/new")
        assert "delivered to webhook" in cli("schedule", "--now", LATER).out


def test_a_refusal_of_one_digest_does_not_stop_the_next(tmp_path):
    with answering((400, {})) as server:
        project = file_project(tmp_path, [], deliver={"webhook": server.url})
        take_turn(project, "weekly", MONDAY)
        assert take_turn(project, "weekly", NEXT_MONDAY).postponed == []
    assert server.asked == ["2026-01-12T09", "2026-01-19T09"]


@pytest.mark.parametrize("form", ["seconds", "date", "date by a wrong clock"])
def test_retry_after_holds_for_every_digest_until_it_has_passed(tmp_path, form):
    headers = {
        "seconds": {"Retry-After": "3600"},
        "date": {"Retry-After": format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)},
        "date by a wrong clock": {"Date": "Mon, 01 Jan 2001 00:00:00 GMT", "Retry-After": "Mon Jan  1 01:00:00 2001"},
    }[form]
    with answering((429, headers)) as server:
        project = file_project(tmp_path, [], cron="0 * * * *", deliver={"webhook": server.url})
        for now in (MONDAY, LATER, "2026-01-12T10:25"):
            take_turn(project, "weekly", now)
        assert len(server.asked) == 1
        take_turn(project, "weekly", "2026-01-12T10:35")
    assert server.asked == ["2026-01-12T09", "2026-01-12T09", "2026-01-12T10"]


def test_a_short_wait_is_sat_out_and_an_absurd_one_is_cut_to_a_day(tmp_path, monkeypatch):
    slept = []
    monkeypatch.setattr(delivery, "sleep", slept.append)
    with answering((429, {"Retry-After": "3"}), (503, {"Retry-After": "9" * 400})) as server:
        project = file_project(tmp_path, [], deliver={"webhook": server.url})
        ((_, error),) = take_turn(project, "weekly", MONDAY).deliveries
    assert slept == [3] and "after 13 Jan 2026, 09:3" in error


def test_a_recipient_refused_for_good_is_not_tried_again_and_stops_no_other(tmp_path, monkeypatch):
    accept, asked = Mailbox.handle_RCPT, []

    async def refuse_ann(self, server, session, envelope, address, options):
        asked.append(address)
        return "550 No such user" if address == TEAM[0] else await accept(self, server, session, envelope, address, [])

    monkeypatch.setattr(Mailbox, "handle_RCPT", refuse_ann)
    with smtp() as mail:
        project = file_project(tmp_path, [], deliver=email(f"smtp://{mail.address}", TEAM))
        first, second = (take_turn(project, "weekly", now) for now in (MONDAY, LATER))
    assert "(SMTP 550). Correct or remove the address" in first.deliveries[0][1] and not second.deliveries
    assert asked == TEAM and [to for to, _ in mail.messages] == TEAM[1:]


@pytest.mark.parametrize(
    ("reply", "said", "is_retried"),
    [
        ("535 5.7.139 Authentication unsuccessful, SmtpClientAuthentication is disabled", "Microsoft 365", False),
        ("535 5.7.139 Authentication unsuccessful, the user credentials were incorrect", "Correct them", False),
        ("454 4.7.0 Try later", "for now (SMTP 454)", True),
    ],
)
def test_a_refused_login_is_explained_and_made_once_for_all_recipients(tmp_path, reply, said, is_retried):
    sessions = []

    def authenticator(server, session, envelope, mechanism, login):
        if session not in sessions:
            sessions.append(session)
        return AuthResult(success=False, handled=False, message=reply)

    with smtp(authenticator=authenticator, auth_require_tls=False) as mail:
        project = file_project(tmp_path, [], deliver=email(f"smtp://me:hunter2@{mail.address}", TEAM))
        first, _ = (take_turn(project, "weekly", now) for now in (MONDAY, LATER))
    assert [said in error for _, error in first.deliveries] == [True] * 3
    assert len(sessions) == (2 if is_retried else 1)


def test_a_hung_mail_server_is_waited_for_once_a_call(tmp_path, monkeypatch):
    monkeypatch.setattr(delivery, "TIMEOUT", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        project = file_project(tmp_path, [], deliver=email(f"smtp://127.0.0.1:{silent.getsockname()[1]}", TEAM))
        _, second = (take_turn(project, "weekly", now) for now in (MONDAY, NEXT_MONDAY))
        errors = [error for _, error in second.deliveries + send_now(project, second.digest)]
        assert len(errors) == 9 and all("did not answer in time" in error for error in errors)
        silent.setblocking(False)
        for _ in range(3):
            silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_an_address_at_which_the_server_hangs_does_not_block_the_others_for_good(tmp_path, monkeypatch):
    accept = Mailbox.handle_RCPT

    async def hang_on_ann(self, server, session, envelope, address, options):
        if address == TEAM[0]:
            await asyncio.sleep(60)
        return await accept(self, server, session, envelope, address, options)

    monkeypatch.setattr(Mailbox, "handle_RCPT", hang_on_ann)
    monkeypatch.setattr(delivery, "TIMEOUT", 2)
    with smtp() as mail:
        project = file_project(tmp_path, [], deliver=email(f"smtp://{mail.address}", TEAM))
        for now in (MONDAY, LATER):
            take_turn(project, "weekly", now)
    assert [to for to, _ in mail.messages] == TEAM[1:]


@pytest.mark.parametrize("filler", ["word ", "& ", "結果 "])
@pytest.mark.parametrize("site_url", [None, "https://example.com/"])
def test_a_long_digest_keeps_its_most_urgent_entries_within_slacks_limits(tmp_path, filler, site_url):
    entries = [Entry(f"e{number}", f"Test {number}", "running", filler * 100) for number in range(200)]
    entries += [Entry("harm", "Harmful", "breached", filler * 100), Entry("bad", "Faulty", "broken", filler * 9000)]
    digest = Digest("weekly", "Weekly", datetime.fromisoformat(MONDAY + "Z"), "UTC", True, tuple(entries))
    site = Project(tmp_path).pages
    site.write_digest(digest)
    message = slack_message(digest, Links(site_url, site))
    texts = [block["text"]["text"] for block in message["blocks"]]
    assert len(json.dumps(message)) <= 12_000 and len(texts) <= 50 and max(map(len, texts)) <= 3000
    text = "\n".join(texts)
    assert text.index("Faulty") < text.index("Harmful") < text.index("RUNNING (200)") < text.index("does not fit")
    assert f"{site_url or 'reports/site/'}digests/weekly/" in texts[-1]
