"""Writes first_format.db, which every later release must open whole. Once released, it is never written again.

python -m tests.store.make_first_format
"""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from liftwise.schedule import take_turn
from tests.store.support import AFTER, event_project, put

with TemporaryDirectory() as folder:
    root = Path(folder)
    project = event_project(
        root, pool={"rest": ["b", "c"]}, guardrails={"median": "5%"}, segments=["platform"], cate=True
    )
    usual = {"assignment": "exposures", "start": "2026-01-01", "primary": ["revenue"], "covariates": ["users.age"]}
    cohort = {"design": "observational", "variant": "platform", "control": "web", "learner": "linear"}
    put(root, "experiments/cohort.yaml", usual | cohort)
    sources = {"exposures": {"table": "exposures", "unit": "user_id", "time": "exposed_at"}}
    sources["exposures"]["columns"] = {"used": "variant = 'b' and platform = 'ios'"}
    taken = {"sources": sources, "variant": "variant", "control": "a", "where": "variant <> 'c'", "treatment": "used"}
    put(root, "experiments/compliers.yaml", usual | taken | {"learner": "linear"})
    put(root, "reports/weekly.yaml", {"cron": "0 9 * * MON"})
    assert all(entry.run for entry in take_turn(project, "weekly", AFTER).digest.entries)
    project.reanalyze("compliers", alpha=0.1)
    shutil.copyfile(project.database.file, Path(__file__).with_name("first_format.db"))
