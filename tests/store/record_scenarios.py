"""What must hold of the official record on any database. A subclass gives the fixture `store`, a URL."""

import re
import shutil
from datetime import UTC, datetime, timedelta
from html import unescape
from urllib.parse import unquote

import pytest
import sqlalchemy as sa

from liftwise import DataError, DefinitionError
from liftwise.schedule import take_turn
from liftwise.store.digests import Digests
from liftwise.store.schema import runs
from tests.store.support import AFTER, MONDAY, NEXT_MONDAY, edit, event_project, file_project, put, tables
from tests.warehouses import Shop


def text(project, page):
    body = (project.site / page).read_text().partition("<main>")[2]
    return " ".join(unescape(re.sub("<[^>]*>", " ", body)).split())


def assert_links_lead_somewhere(project):
    for page in project.site.rglob("*.html"):
        for link in re.findall(r'<a href="([^"#]+)"', page.read_text()):
            assert (page.parent / unquote(link)).is_file(), (page, link)


def events_in(root, store, **keys):
    project = event_project(root, users=300, **keys)
    put(root, "liftwise.yaml", {"warehouse": Shop(root).url, "store": store})
    put(root, "reports/weekly.yaml", {"cron": "0 9 * * MON"})
    return project


class RecordScenarios:
    def test_no_trial_replaces_the_official_readout(self, tmp_path, store, cli):
        project = file_project(tmp_path, store=store)
        (official,) = cli("run", "--json", "--as-of", AFTER).json
        shutil.copytree(tmp_path / "experiments", tmp_path / "scratch")
        trials = {
            "alpha was overridden": ["test", "--set", "alpha=0.2"],
            "it was run from scratch/test.yaml": ["scratch/test.yaml"],
            "had not come": ["test", "--as-of", datetime.now(UTC).date() + timedelta(days=9)],
        }
        for reason, arguments in trials.items():
            out = cli("run", *arguments).out
            run = project.history("test")[0]
            assert "EXPLORATORY" in out.splitlines()[0] and not run.official and reason in run.exploratory
            assert text(project, f"runs/{run.run}.html").startswith("test Exploratory")
            assert reason in text(project, f"runs/{run.run}.html") and reason in text(project, "test.html")
            assert f'href="runs/{run.run}.html"' in (project.site / "test.html").read_text()
        notebook = project.run("test", where="spend > 9")
        assert not notebook.official and "EXPLORATORY" in repr(notebook) and "Exploratory run" in notebook.to_html()
        assert f'href="runs/{notebook.run}.html"' in (project.site / "test.html").read_text()
        assert project.load("test").run == project.diff(notebook.run).before.run == official["run"]
        assert project.reanalyze("test").result.reanalysis.parent == official["run"]
        assert f"run {official['run']} ·" in text(project, "test.html") and "20 Jan 2026" in text(project, "index.html")
        assert project.run("experiments/test.yaml").official
        assert_links_lead_somewhere(project)

    def test_the_latest_as_of_is_current_and_older_pages_point_to_it(self, tmp_path, store, cli):
        project = file_project(tmp_path, store=store)
        first, last, between = (cli("run", "--json", "--as-of", f"2026-01-{day}") for day in (10, 20, 15))
        assert "look back" in between.err and "look back" not in last.err
        first, last, between = (call.json[0]["run"] for call in (first, last, between))
        assert project.load("test").run == last and project.diff("test").before.run == between
        for older, newer in ((first, between), (between, last)):
            page = (project.site / f"runs/{older}.html").read_text()
            assert "A newer run exists" in page and 'href="../test.html"' in page and f"runs/{newer}.html" in page
        assert "newer run" not in text(project, "test.html") + text(project, f"runs/{last}.html")
        assert "A newer run exists" in cli("show", first).err and "A newer run" in text(project, f"runs/{first}.html")

    def test_time_that_has_not_come_is_never_complete(self, tmp_path, store):
        end = datetime.now(UTC).date() + timedelta(days=20)
        project = events_in(tmp_path, store, end=str(end))
        result = project.run("test", end + timedelta(days=5)).result
        assert result.as_of <= datetime.now(UTC) and not result.official
        assert not result.metrics["revenue"].final and not result.progress.finished
        with pytest.raises(DefinitionError, match=f"no official run.*{result.run}"):
            project.load("test")

    def test_only_official_looks_move_the_end_and_deleting_them_hides_nothing(self, tmp_path, store):
        project = events_in(tmp_path, store, end=None)
        project.run("test", "2026-01-05", end="2026-01-09")
        project.run("test", "2026-01-08")
        project.reanalyze("test", end="2026-01-10")
        edit(tmp_path, "experiments/test.yaml", end="2026-01-14")
        project.run("test", AFTER)
        project.reanalyze("test", alpha=0.1)
        flags = [(run.end_moved, run.end_added) for run in reversed(project.history("test"))]
        assert flags == [(False, False), (False, False), (True, True), (True, True), (True, True)]
        for delete in (lambda: project.prune(0), lambda: project.forget("test")):
            assert delete()
            assert not project.run("test", AFTER).result.metrics["revenue"].final
            assert project.history("test")[0].end_added

    def test_a_failure_in_a_report_shows_until_a_run_succeeds(self, tmp_path, store):
        project = events_in(tmp_path, store)
        take_turn(project, "weekly", MONDAY)
        (tmp_path / "shop.duckdb").unlink()
        settings = {"warehouse": Shop(tmp_path).url, "store": store}
        Shop(tmp_path).load(orders=tables(300)["orders"])
        put(tmp_path, "liftwise.yaml", settings)
        take_turn(project, "weekly", NEXT_MONDAY)
        page, index = text(project, "test.html"), text(project, "index.html")
        assert page.startswith("test Latest attempt failed") and "as of 12 Jan 2026, 09:00 UTC, 7 days older" in page
        assert "Latest attempt failed" in index and "7 days older" in index
        Shop(tmp_path).load(**tables(300))
        put(tmp_path, "liftwise.yaml", settings)
        project.run("test", "2026-01-08")
        assert "attempt failed" in text(project, "test.html"), "a look back mends nothing"
        project.run("test", AFTER)
        assert "attempt failed" not in text(project, "test.html") + text(project, "index.html")

    def test_wrong_yaml_is_a_failed_attempt_but_a_failed_trial_is_not(self, tmp_path, store, cli):
        project = file_project(tmp_path, store=store)
        cli("run")
        for trial in (["--set", "variant=typo"], ["--set", "alhpa=1"], ["--as-of", "soon"]):
            assert cli("run", "test", *trial).status
        edit(tmp_path, "experiments/test.yaml", variant="typo")
        with pytest.raises(DataError):
            project.run("test", AFTER)
        edit(tmp_path, "experiments/test.yaml", alhpa=0.1)
        assert cli("validate").status == 2 and "attempt failed" not in text(project, "test.html")
        assert cli("run").status == 2
        assert "attempt failed" in text(project, "test.html") and "alhpa" in cli("history", "test").out

    def test_mending_the_yaml_of_an_experiment_that_is_not_run_again_clears_its_failure(self, tmp_path, store):
        project = events_in(tmp_path, store, start="2026-02-01", end="2026-02-14", alpha="much")
        take_turn(project, "weekly", MONDAY)
        assert "attempt failed" in text(project, "test.html")
        edit(tmp_path, "experiments/test.yaml", alpha=0.1)
        take_turn(project, "weekly", NEXT_MONDAY)
        assert "attempt failed" not in text(project, "index.html") and not (project.site / "test.html").exists()

    def test_forget_takes_a_run_with_its_reanalyses_pages_and_digest_entry(self, tmp_path, store):
        project = file_project(tmp_path, ["other", "test"], store)
        first, second = (take_turn(project, "weekly", now).digest.entries[1].run for now in (MONDAY, NEXT_MONDAY))
        child = project.reanalyze("test", alpha=0.1).run
        grandchild = project.reanalyze(child, alpha=0.2).run
        listed = project.forget(second[:6], dry_run=True)
        assert [run.run for run in listed.runs] == [grandchild, child, second] and len(project.history("test")) == 4
        assert (len(listed.pages), len(listed.digests), listed.new_readouts["test"].run) == (3, 1, first)
        assert project.forget(second) == listed
        assert project.load("test").run == first and "newer run" not in text(project, f"runs/{first}.html")
        site = "".join(path.read_text() + path.name for path in project.site.rglob("*.html"))
        assert not any(run in site for run in (second, child, grandchild))
        assert len(project.database.read(sa.text("select distinct run from effects"))) == 3
        stored = Digests(project.database)
        entry = stored.load(stored.editions()[0]).entries[1]
        assert (entry.text, entry.verdict, entry.heading) == ("Its run was deleted.", None, None)
        assert take_turn(project, "weekly", "2026-01-27").digest.entries[1].run
        project.forget("test")
        digests = Digests(project.database)
        assert {entry.experiment for each in digests.editions() for entry in digests.load(each).entries} == {"other"}
        assert not (project.site / "test.html").exists()
        assert_links_lead_somewhere(project)

    def test_prune_takes_only_old_interim_and_exploratory_runs(self, tmp_path, store):
        project = events_in(tmp_path, store)
        early, in_latest_digest = (
            take_turn(project, "weekly", now).digest.entries[0] for now in ("2026-01-06", MONDAY)
        )
        trial = project.run("test", AFTER, alpha=0.1).run
        parent = project.run("test", "2026-01-07").run
        final, current = (project.run("test", as_of).run for as_of in (AFTER, "2026-01-21"))
        assert not project.prune()
        with project.database.writing() as connection:
            connection.execute(runs.update().values(created_at=datetime(2026, 2, 1, tzinfo=UTC)))
        recent = project.reanalyze(parent, alpha=0.2).run
        assert {run.run for run in project.prune().runs} == {early.run, trial}
        assert {run.run for run in project.history("test")} == {in_latest_digest.run, parent, final, current, recent}
        digests = Digests(project.database)
        (entry,) = digests.load(digests.editions()[-1]).entries
        assert (entry.run, entry.text) == (None, early.text)
        assert_links_lead_somewhere(project)

    def test_prune_keeps_the_current_readout_of_a_running_test(self, tmp_path, store):
        project = events_in(tmp_path, store)
        current, look_back = (project.run("test", as_of).run for as_of in ("2026-01-09", "2026-01-07"))
        assert [run.run for run in project.prune(0).runs] == [look_back] and project.load("test").run == current

    def test_prune_during_an_outage_keeps_the_runs_of_the_last_real_digest(self, tmp_path, store):
        project = events_in(tmp_path, store)
        (entry,) = take_turn(project, "weekly", "2026-01-06").digest.entries
        project.run("test", "2026-01-09")
        (tmp_path / "shop.duckdb").unlink()
        assert take_turn(project, "weekly", MONDAY).outage
        assert not project.prune(0) and project.load(entry.run)

    def test_a_look_back_does_not_become_the_digests_run_of_a_decided_experiment(self, tmp_path, store):
        project = events_in(tmp_path, store, decision={"outcome": "ship", "variant": "b", "date": "2026-01-15"})
        current = project.run("test", "2026-01-19").run
        project.run("test", "2026-01-18")
        assert take_turn(project, "weekly", NEXT_MONDAY).digest.entries[0].run == current

    def test_the_page_of_a_renamed_experiment_says_that_nothing_keeps_it_up_to_date(self, tmp_path, store, cli):
        project = file_project(tmp_path, store=store)
        old, new = (tmp_path / "experiments" / f"{name}.yaml" for name in ("test", "renamed"))
        cli("run")
        cli("run", "units.csv", "--set=variant=arm", "--set=control=a", "--set=primary=spend")
        old.rename(new)
        cli("run")
        assert "Nothing keeps this page up to date" in text(project, "test.html")
        assert "Nothing keeps" not in text(project, "renamed.html") + text(project, "units_csv.html")
        shutil.copy(new, old)
        cli("run", "renamed")
        assert "Nothing keeps" not in text(project, "test.html")

    def test_an_override_that_changes_nothing_is_still_a_trial(self, tmp_path, store):
        project = file_project(tmp_path, store=store)
        official = project.run("test")
        assert not project.run("test", variant="arm").official and project.load("test").run == official.run
