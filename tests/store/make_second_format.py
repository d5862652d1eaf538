"""Writes second_format.db, which every later release must open whole. Once released, it is never written again.

python -m tests.store.make_second_format
"""

import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from liftwise import DataError
from liftwise.schedule import take_turn
from tests.store.support import AFTER, edit, event_project, put


def write_fixture(root):
    project = event_project(root, end=None, guardrails={"median": "5%"}, segments=["platform"])
    put(root, "reports/weekly.yaml", {"cron": "0 9 * * MON"})
    first = project.run("test", "2026-01-08")
    edit(root, "experiments/test.yaml", end="2026-01-14")
    take_turn(project, "weekly", AFTER)
    project.run("test", AFTER, alpha=0.1)
    project.reanalyze("test", alpha=0.2)
    project.forget(first.run)
    edit(root, "experiments/test.yaml", variant="no_such_column")
    with suppress(DataError):
        project.run("test", "2026-01-27")
    shutil.copyfile(project.database.file, Path(__file__).with_name("second_format.db"))


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        write_fixture(Path(folder))
