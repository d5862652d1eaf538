"""Small projects, receivers on loopback, and liftwise in processes of its own."""

import json
import multiprocessing
import resource
import sys
from contextlib import contextmanager
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import numpy as np
import pandas as pd
import pytest

from liftwise import Project
from liftwise.cli import main
from tests.warehouses import Shop

AFTER = "2026-01-20"
MONDAY, NEXT_MONDAY = "2026-01-12T09:30", "2026-01-19T09:30"


def tables(users=1500):
    """Three arms, entering from 1 to 14 January; b spends 30% more. Orders run from December to 20 January."""
    random, first = np.random.default_rng(1), pd.Timestamp("2026-01-01")
    ids, keen, arm = np.arange(users), random.gamma(4, 0.25, users), random.choice(["a", "b", "c"], users)
    entry = random.uniform(0, 14, users)
    who = np.repeat(ids, random.poisson(12 * keen))
    when = random.uniform(-28, 19, len(who))
    lift = 1 + 0.3 * ((arm[who] == "b") & (when > entry[who]))

    def stamps(days):
        return (first + pd.to_timedelta(days, "D")).floor("s")

    people = {"user_id": ids, "country": random.choice(["DE", "US", None], users), "age": random.normal(30 + 9 * keen)}
    seen = {
        "user_id": ids,
        "variant": arm,
        "exposed_at": stamps(entry),
        "platform": random.choice(["ios", "web"], users),
    }
    bought = {"user_id": who, "ordered_at": stamps(when), "amount": random.gamma(8, 3, len(who)) * lift}
    return {"users": pd.DataFrame(people), "exposures": pd.DataFrame(seen), "orders": pd.DataFrame(bought)}


METRICS = {
    "orders": {"source": "orders", "agg": "count"},
    "large": {"source": "orders", "agg": "count", "where": "amount > 30"},
    "small": {"source": "orders", "agg": "count", "where": "amount < 15"},
    "bought": {"source": "orders", "agg": "any", "window": "3d"},
    "value": {"numerator": "revenue", "denominator": "orders"},
    "median": {"source": "orders", "agg": "quantile", "expr": "amount", "q": 0.5},
}


def event_project(root, users=1500, **keys):
    return Shop(root).load(**tables(users)).define(metrics=METRICS, **{"end": "2026-01-14", "pre_period": "28d"} | keys)


def file_project(root, names=("test",), store=None, **report):
    """Experiments on one small file, which are quick to run, and the report `weekly`."""
    random = np.random.default_rng(2)
    pd.DataFrame({"arm": ["a", "b"] * 100, "spend": random.normal(10, 1, 200)}).to_csv(root / "units.csv", index=False)
    keys = {"assignment": {"file": "units.csv"}, "variant": "arm", "control": "a", "primary": ["spend"]}
    for name in names:
        put(root, f"experiments/{name}.yaml", keys)
    put(root, "liftwise.yaml", {"store": store})
    put(root, "reports/weekly.yaml", {"cron": "0 9 * * MON"} | report)
    return Project(root)


def put(root, name, keys):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(json.dumps(keys, indent=1))


def edit(root, name, **keys):
    put(root, name, json.loads((root / name).read_text()) | keys)


def leaves(value, path=""):
    if not isinstance(value, dict | list | tuple):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, item in items for key, leaf in leaves(item, f"{path}/{name}").items()}


def assert_same(one, other, but=()):
    """Two results, in every number and word."""
    ignored = ("run", "sql", "reanalysis", "exploratory", *but)
    first, second = ({k: v for k, v in asdict(result).items() if k not in ignored} for result in (one, other))
    near = {k: pytest.approx(v, rel=1e-7, abs=1e-10) if isinstance(v, float) else v for k, v in leaves(second).items()}
    found = leaves(first)
    wrong = {k: (found.get(k), near.get(k)) for k in found | near if found.get(k, "absent") != near.get(k, "absent")}
    assert not wrong, wrong


@contextmanager
def hook():
    """An HTTP server. It answers with `status`, and keeps in `posts` what it accepted."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            length = int(self.headers.get("Content-Length", 0))
            body = self.rfile.read(length)
            if len(body) < length or not body:  # The sender was killed.
                return
            if server.status == 200:
                server.posts.append(json.loads(body))
                server.headers.append(self.headers)
            self.send_response(server.status, f"about {self.path}")
            self.send_header("Location", "/login")
            self.end_headers()

        def do_GET(self):
            self.send_response(200)
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.posts, server.headers = 200, [], []
        server.url = f"http://127.0.0.1:{server.server_port}/hook"
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload([__name__, "liftwise.schedule", "liftwise.api.reanalysis", "alembic.command"])


def _call(root, arguments, gate, room):
    if room is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    gate.wait(120)
    sys.argv = ["liftwise", *arguments, "--project", str(root)]
    sys.stdout = sys.stderr = _Log()
    main()


class _Log:
    """Keeps output off the disk, and turns an unexplained error into exit status 99."""

    encoding = "utf-8"

    def write(self, text):
        if "A fault in liftwise" in text:
            raise SystemExit(99)

    def flush(self):
        pass

    def isatty(self):
        return False


def start(root, *arguments, copies=1, room=None):
    """The command line, in processes that set off together. `room` is the size that no file may grow past."""
    gate = processes.Barrier(copies + 1)
    started = [processes.Process(target=_call, args=(root, arguments, gate, room)) for _ in range(copies)]
    for process in started:
        process.start()
    gate.wait(120)
    return started


def finish(started):
    for process in started:
        process.join(300)
    return [process.exitcode for process in started]
