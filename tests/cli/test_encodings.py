"""Commands print to terminals and pipes whose encoding is not UTF-8."""

import io
import json
import sys

import pytest

from liftwise.cli import main
from tests.store.support import edit, file_project


@pytest.fixture
def printed(tmp_path, monkeypatch):
    """Calls the command line with streams in one encoding, and returns the bytes of its standard output."""
    file_project(tmp_path)
    edit(tmp_path, "experiments/test.yaml", title="Café 東京", where="arm <> '東'")

    def call(encoding, *arguments):
        output = io.BytesIO()
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(output, encoding, write_through=True))
        monkeypatch.setattr(sys, "stderr", io.TextIOWrapper(io.BytesIO(), encoding))
        monkeypatch.setattr(sys, "argv", ["liftwise", *arguments, "--project", str(tmp_path)])
        with pytest.raises(SystemExit) as stopped:
            main()
        assert not stopped.value.code
        return output.getvalue()

    return call


@pytest.mark.parametrize(("encoding", "title"), [("ascii", r"Caf\xe9 \u6771\u4eac"), ("cp1252", r"Café \u6771\u4eac")])
def test_a_readout_keeps_its_signs_and_shows_only_the_datas_letters_as_escapes(printed, encoding, title):
    in_utf8 = printed("utf-8", "run").decode()
    readout = printed(encoding, "run").decode(encoding)
    lower_bound = in_utf8.partition("(\N{MINUS SIGN}")[2].split()[0]
    assert title in readout and f"(-{lower_bound} to +" in readout
    assert "\\" not in readout.replace(title, "")
    printed(encoding, "reanalyze", "test", "--set", "alpha=0.1")
    for command in (["ls"], ["history", "test"], ["show", "test"], ["diff", "test"], ["forget", "test", "--dry-run"]):
        assert "\\" not in printed(encoding, *command).decode(encoding).replace(title, "")


def test_sql_and_json_are_never_changed_to_fit(printed):
    assert "arm <> '東'" in printed("ascii", "compile", "test").decode()
    assert json.loads(printed("ascii", "ls", "--json"))["title"] == "Café 東京"
