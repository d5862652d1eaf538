"""Connections that overlap in one process do not disturb each other, or a notebook that has the same file open."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier

import duckdb
import numpy as np
import pandas as pd
import pytest

import liftwise
from liftwise.warehouse.engines.connection import connect
from liftwise.warehouse.engines.duckdb_limits import BYTES_PER_THREAD

SETTINGS = "select parse_formatted_bytes(current_setting('memory_limit')), current_setting('temp_directory')"
THREADS = 4


def at_once(work):
    """Calls `work(0)`, `work(1)`, ... in threads that start together."""
    gate = Barrier(THREADS)

    def gated(index):
        gate.wait()
        return work(index)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(gated, range(THREADS)))


def rows_with_effect(effect):
    treated = np.arange(200) % 2
    return pd.DataFrame({"arm": np.where(treated, "b", "control"), "y": np.arange(200) // 2 + effect * treated})


def test_the_limits_hold_until_the_last_connection_leaves(tmp_path):
    with duckdb.connect(tmp_path / "own.duckdb") as notebook:
        before = notebook.execute("set threads = 1; set memory_limit = '64GiB'").execute(SETTINGS).fetchone()
        with ExitStack() as first, ExitStack() as second:
            first.enter_context(connect("duckdb:///own.duckdb", tmp_path))
            remaining = second.enter_context(connect("duckdb:///own.duckdb", tmp_path))
            during = remaining.execute(SETTINGS)
            first.close()
            assert remaining.execute(SETTINGS) == during
            assert during[0][0] == pytest.approx(BYTES_PER_THREAD, rel=0.05)
        assert notebook.execute(SETTINGS).fetchone() == before


@pytest.mark.parametrize("url", [None, "duckdb:///:memory:?memory_limit=1GB"])
def test_databases_in_memory_spill_to_different_folders(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with connect(url, tmp_path) as one, connect(url, tmp_path) as other:
        assert one.execute(SETTINGS)[0][1] != other.execute(SETTINGS)[0][1]


def test_threads_analyse_their_own_dataframes():
    def estimate(effect):
        return liftwise.analyze(rows_with_effect(effect), variant="arm", primary=["y"]).result.headlines[0].estimate

    assert at_once(estimate) == pytest.approx(range(THREADS), abs=1e-9)


def test_threads_read_their_own_files_through_one_project_and_one_database(write, tmp_path):
    duckdb.connect(tmp_path / "shop.duckdb").close()
    write("liftwise.yaml", "warehouse: duckdb:///shop.duckdb")
    for effect in range(THREADS):
        write(f"{effect}.csv", rows_with_effect(effect))
        write(f"experiments/e{effect}.yaml", f"assignment: {{file: {effect}.csv}}\nvariant: arm\nprimary: [y]")
    project = liftwise.Project(tmp_path)
    for _ in range(3):
        totals = at_once(lambda effect: project.units(f"e{effect}").y.sum())
        assert totals == [rows_with_effect(effect).y.sum() for effect in range(THREADS)]
