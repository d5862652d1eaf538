"""No command replaces a file that liftwise did not make, and none deletes unasked."""

import io
import sys

import pandas as pd
import pytest

from liftwise import DefinitionError
from liftwise.schedule import take_turn
from tests.store.support import MONDAY, file_project

MINE = "<!doctype html><p>My own page about liftwise</p><h2>Latest readouts</h2>"


@pytest.fixture
def project(tmp_path):
    return file_project(tmp_path)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_table_replaces_only_its_own_unchanged_output(project, cli, tmp_path, name):
    assert cli("weights", "test", "--out", name).status == cli("weights", "test", "--out", name).status == 0
    edited = (tmp_path / name).read_bytes() + b"my note\n"
    (tmp_path / name).write_bytes(edited)
    call = cli("weights", "test", "--out", name)
    assert call.status == 2 and "left alone" in call.err and (tmp_path / name).read_bytes() == edited


def test_a_table_never_replaces_an_input_even_one_that_liftwise_wrote(project, cli, tmp_path):
    assert cli("weights", "test", "--out", "units.csv").status == 2
    assert list(pd.read_csv(tmp_path / "units.csv")) == ["arm", "spend"]
    cli("weights", "test", "--out", "w.csv")
    call = cli("weights", "w.csv", "--set=variant=variant", "--set=control=a", "--set=primary=spend", "--out", "w.csv")
    assert call.status == 2 and "is read by this analysis" in call.err


@pytest.mark.parametrize("command", [["show", "test"], ["drivers", "units.csv", "--outcome", "spend"]])
def test_a_page_goes_only_into_html_and_over_a_page(project, cli, write, tmp_path, command):
    cli("run")
    mine = write("mine.html", MINE)
    for name, phrase in (("x.xlsx", "must end in .html"), ("units.csv", "must end in"), ("mine.html", "left alone")):
        call = cli(*command, "--out", name)
        assert call.status == 2 and phrase in call.err
    assert mine.read_text() == MINE and not (tmp_path / "x.xlsx").exists()
    assert cli(*command, "--out", "page.html").status == cli(*command, "--out", "page.html").status == 0
    with pytest.raises(DefinitionError, match="left alone"):
        project.load("test").to_html(mine)


def test_a_users_page_in_the_site_is_spared_and_stops_nothing(project, cli, write, caplog):
    mine = [write(f"reports/site/{name}.html", MINE) for name in ("index", "test")]
    assert f"runs/{cli('run', '--json').json[0]['run']}.html" in cli("show", "test").err
    assert take_turn(project, "weekly", MONDAY).page.exists()
    assert f"Wrote {project.site / 'index.html'}" not in cli("report").err
    project.forget("test")
    assert all(path.read_text() == MINE and f"{path} exists" in caplog.text for path in mine)


def test_a_page_of_the_first_release_is_known_as_liftwises(project, cli, write):
    page = write("reports/site/test.html", '<!doctype html>\n<footer class="soft">liftwise 0.1.0 · run 1</footer>')
    assert cli("run").status == 0 and "Scorecard" in page.read_text()


def test_a_page_from_a_users_bare_template_is_written_as_it_is_and_still_known(project, cli, write):
    write("reports/templates/index.html", "{{ runs[0].run }}")
    for _ in range(2):
        run = cli("run", "--json").json[0]["run"]
        assert (project.site / "index.html").read_text() == run


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("command", [["forget", "{run}"], ["prune", "--older-than", "0"]])
@pytest.mark.parametrize(
    ("options", "stdin", "status", "deletes"),
    [
        ([], io.StringIO("y\n"), 2, False),
        ([], Terminal("\n"), 1, False),
        (["--dry-run", "--yes"], Terminal("y\n"), 0, False),
        ([], Terminal("y\n"), 0, True),
        (["--yes"], io.StringIO(), 0, True),
    ],
)
def test_deleting_lists_what_goes_and_needs_a_yes(project, cli, monkeypatch, command, options, stdin, status, deletes):
    run = cli("run", "--json", "--set", "alpha=0.1").json[0]["run"]
    stdin.seek(0)
    monkeypatch.setattr(sys, "stdin", stdin)
    call = cli(*(word.format(run=run) for word in command), *options)
    assert call.status == status and f"Run {run} of test" in call.out and f"runs/{run}.html" in call.out
    assert bool(project.history("test")) == (project.site / f"runs/{run}.html").exists() == (not deletes)
