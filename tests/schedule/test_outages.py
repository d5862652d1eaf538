"""A scheduled report waits for a warehouse that is down."""

import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from liftwise.api.session import Session
from liftwise.errors import ConnectionLost
from liftwise.schedule import build_report, take_turn
from liftwise.warehouse.engines import connection
from tests.store.support import MONDAY, NEXT_MONDAY, edit, event_project, file_project, finish, hook, put, start
from tests.warehouses import Shop, exposures, orders

DELAYED = "delayed, because the warehouse cannot be reached"


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.servers)])
def store(request, tmp_path):
    if request.param == "sqlite":
        return None
    server = Shop(tmp_path, "postgres")
    with server.admin() as admin:
        admin.exec_driver_sql(f"create schema {server.schema}")
    return server.url


@contextmanager
def down(root):
    """Points the project at a port of our own on which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        edit(root, "liftwise.yaml", warehouse=f"postgresql://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/shop")
        yield
    edit(root, "liftwise.yaml", warehouse=None)


def told(server):
    return [(post["as_of"][5:13], post["summary"]) for post in server.posts]


def test_a_locked_duckdb_file_does_not_use_up_the_slot(tmp_path, cli):
    event_project(tmp_path, primary=["orders"], end="2026-01-10")
    write_lock = "import duckdb, sys; held = duckdb.connect('shop.duckdb'); print(flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with hook() as server:
        put(tmp_path, "reports/weekly.yaml", {"cron": "0 9 * * MON", "deliver": {"webhook": server.url}})
        with subprocess.Popen([sys.executable, "-c", write_lock], cwd=tmp_path, **pipes) as writer:
            writer.stdout.readline()
            call = cli("schedule", "--now", MONDAY)
        assert call.status == 1 and "12 Jan 2026, 15:00 UTC, its recipients are told" in call.err and not server.posts
        assert [cli("schedule", "--now", now).status for now in ("2026-01-12T09:45", "2026-01-13")] == [0, 0]
    (post,) = server.posts
    assert post["outage"] is None and post["experiments"][0]["run"] and not post["experiments"][0]["errors"]


def test_people_are_told_once_after_the_grace_and_then_get_the_digest_once(tmp_path, store):
    with hook() as server:
        project = file_project(tmp_path, store=store, grace="2h", deliver={"webhook": server.url})
        with down(tmp_path):
            for now in (MONDAY, "2026-01-12T10:59"):
                assert take_turn(project, "weekly", now).outage and not server.posts
            assert DELAYED in (project.site / "index.html").read_text()
            assert 1 in finish(start(tmp_path, "schedule", "--now", "2026-01-12T11:00", copies=2))
            assert take_turn(project, "weekly", "2026-01-13").outage
        assert finish(start(tmp_path, "schedule", "--now", "2026-01-14", copies=2)) == [0, 0]
        assert take_turn(project, "weekly", "2026-01-15").deliveries == []
    assert told(server) == [("01-12T09", DELAYED), ("01-12T09", "1 ready to decide")]
    assert "Cannot connect" in server.posts[0]["text"] and "hunter2" not in str(server.posts)
    assert len({headers["Idempotency-Key"] for headers in server.headers}) == 2
    assert not [page for page in project.site.rglob("*.html") if DELAYED in page.read_text()]


def test_the_grace_counts_from_the_first_slot_missed_and_the_next_outage_has_its_own(tmp_path, store):
    with hook() as server:
        project = file_project(tmp_path, store=store, cron="0 * * * *", grace="2h", deliver={"webhook": server.url})
        with down(tmp_path):
            for hour in (10, 11, 12, 13):
                take_turn(project, "weekly", f"2026-01-12T{hour}:05")
                assert len(server.posts) == (hour >= 12)
        take_turn(project, "weekly", "2026-01-12T14:05")
        with down(tmp_path):
            for hour in (15, 16, 17):
                take_turn(project, "weekly", f"2026-01-12T{hour}:05")
                assert len(server.posts) == (3 if hour == 17 else 2)
    assert told(server) == [("01-12T10", DELAYED), ("01-12T14", "1 ready to decide"), ("01-12T15", DELAYED)]


def test_an_undelivered_notice_is_dropped_and_an_undelivered_digest_is_not(tmp_path):
    with hook() as server:
        project = file_project(tmp_path, deliver={"webhook": server.url})
        server.status = 503
        take_turn(project, "weekly", MONDAY)
        with down(tmp_path):
            take_turn(project, "weekly", "2026-01-20")
        server.status = 200
        take_turn(project, "weekly", "2026-01-27")
    assert told(server) == [("01-12T09", "1 ready to decide"), ("01-26T09", "1 ready to decide")]


def test_a_timeout_is_a_broken_experiment_and_a_report_by_hand_does_not_wait(tmp_path):
    project = file_project(tmp_path, ["quick", "slow"])
    edit(tmp_path, "liftwise.yaml", timeout="2s")
    edit(tmp_path, "experiments/slow.yaml", where="(select max(md5(range::text)) from range(1000000000000)) > ''")
    assert take_turn(project, "weekly", MONDAY).digest.summary == "1 broken, 1 ready to decide"
    with down(tmp_path):
        assert build_report(project, "weekly", NEXT_MONDAY)[0].summary == "2 broken"


def test_an_experiment_that_always_loses_its_connection_is_broken_after_the_grace(tmp_path, monkeypatch):
    project, execute = file_project(tmp_path, ["heavy", "light"]), Session.execute

    def drop_heavy(session, plan):
        if plan.name == "heavy":
            raise ConnectionLost("The connection to the warehouse was lost.")
        return execute(session, plan)

    monkeypatch.setattr(Session, "execute", drop_heavy)
    assert take_turn(project, "weekly", MONDAY).outage and take_turn(project, "weekly", "2026-01-12T14:59").outage
    with down(tmp_path):
        assert take_turn(project, "weekly", "2026-01-12T15:00").outage
    assert take_turn(project, "weekly", "2026-01-12T15:15").digest.summary == "1 broken, 1 ready to decide"


@pytest.mark.servers
def test_a_server_that_goes_down_halfway_costs_neither_the_slot_nor_the_finished_runs(tmp_path, monkeypatch):
    seen = exposures([(user, "ab"[user % 2], "2026-01-05") for user in range(8)])
    bought = orders([(user, "2026-01-06", float(user)) for user in range(8)])
    shop = Shop(tmp_path, "postgres").load(exposures=seen, orders=bought)
    project, role = shop.define(), shop.schema
    (tmp_path / "experiments/first.yaml").write_text((tmp_path / "experiments/test.yaml").read_text())
    with shop.admin() as admin:
        admin.exec_driver_sql(f"create role {role} login password 'hunter2' in role pg_read_all_data")
    put(tmp_path, "liftwise.yaml", {"warehouse": f"postgresql://{role}:hunter2@{shop.url.partition('@')[2]}"})
    run, moments = connection.Warehouse._run_with_retries, []

    def shut_out_the_second(warehouse, sql, purpose, read):
        if purpose == "Moments":
            moments.append(warehouse.connection.connection.dbapi_connection.info.backend_pid)
        if purpose == "Moments" and len(moments) == 2:
            with shop.admin() as admin:
                admin.exec_driver_sql(f"alter role {role} nologin; select pg_terminate_backend({moments[1]}, 5000)")
        return run(warehouse, sql, purpose, read)

    monkeypatch.setattr(connection.Warehouse, "_run_with_retries", shut_out_the_second)
    monkeypatch.setattr(connection, "RETRY_WAITS", (0, 0, 0))
    with hook() as server:
        put(tmp_path, "reports/weekly.yaml", {"cron": "0 9 * * MON", "deliver": {"webhook": server.url}})
        assert "was lost" in take_turn(project, "weekly", MONDAY).outage and not server.posts
        (first,) = project.history("first")
        with shop.admin() as admin:
            admin.exec_driver_sql(f"alter role {role} login")
        entries = take_turn(project, "weekly", "2026-01-12T09:45").digest.entries
    assert entries[0].run == first.run and entries[1].run and not entries[1].errors and len(server.posts) == 1
