"""The command line's contract: output, exit status, and going on after a failure."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.power import NormalIndPower
from statsmodels.stats.proportion import proportion_effectsize

EXPERIMENT = "assignment: {file: test.csv}\nvariant: arm\nprimary: [spend]\n"
FIELDS = {"metric", "variant", "method", "headline", "segment", "level", "control_units", "variant_units", "reason"}
FIELDS |= {
    "control_mean",
    "variant_mean",
    "estimate",
    "se",
    "ci_low",
    "ci_high",
    "p_value",
    "lift",
    "lift_low",
    "lift_high",
}


@pytest.fixture
def table(write):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"arm": ["control", "new"] * 3000, "before": random.normal(size=6000)})
    rows = rows.assign(spend=10 + rows.before + random.normal(size=6000), bought=random.random(6000) < 0.2)
    write("test.csv", rows)
    write("experiments/good.yaml", EXPERIMENT + "tags: [mail]")
    return rows


def test_json_is_one_line_an_experiment_and_nothing_else(table, cli):
    call = cli("run", "--json", "--as-of", "2026-03-30")
    (found,) = call.json
    assert call.status == 0
    assert (found["format"], found["experiment"], found["as_of"]) == (1, "good", "2026-03-30T00:00:00Z")
    assert found["units"] == {"control": 3000, "new": 3000}
    assert found["verdict"].keys() >= {"status", "variant", "text"}
    assert found["checks"][0].keys() >= {"name", "status", "p_value", "message"}
    assert found["effects"][0].keys() >= FIELDS


@pytest.mark.parametrize(
    ("text", "status", "phrase"),
    [
        (EXPERIMENT.replace("test.csv", "gone.csv"), 1, "no file gone.csv"),
        (EXPERIMENT.replace("arm", "amr"), 1, "Did you mean 'arm'?"),
        (EXPERIMENT + "control: Control!", 1, "Did you mean 'control'?"),
        (EXPERIMENT + "where: spend > 1e9", 1, "has no rows"),
        (EXPERIMENT.replace("arm", "before"), 1, "more than 50 values"),
        (EXPERIMENT + "alfa: 0.1", 2, "Did you mean 'alpha'?"),
        (EXPERIMENT.replace("variant: arm\n", ""), 2, "nothing to compare"),
    ],
)
def test_one_failing_experiment_does_not_stop_the_next(table, cli, write, tmp_path, text, status, phrase):
    write("experiments/bad.yaml", text)
    call = cli("run", "--json")
    assert call.status == status
    assert phrase in call.err
    assert [(each["experiment"], bool(each["effects"])) for each in call.json] == [("bad", False), ("good", True)]
    assert (tmp_path / "reports/site/good.html").exists()


def test_experiments_are_picked_by_name_file_or_tag(table, cli, write):
    write("elsewhere/other.yaml", EXPERIMENT)
    write("experiments/untagged.yaml", EXPERIMENT)
    assert [each["experiment"] for each in cli("run", "--json", "--tag", "mail").json] == ["good"]
    assert [each["experiment"] for each in cli("run", "--json", "elsewhere/other.yaml", "good").json] == [
        "other",
        "good",
    ]
    assert "untagged" in cli("ls").out
    for wrong in (
        ["god"],
        ["--tag", "none"],
        ["good", "--set", "alpha"],
        ["good", "--as-of", "soon"],
        ["--project", "gone"],
    ):
        assert cli("run", *wrong).status == 2


def test_validate_finds_a_wrong_column_only_when_it_connects(table, cli, write):
    write("experiments/bad.yaml", EXPERIMENT + "secondary: [bougth]")
    assert cli("validate").status == 0
    assert "Did you mean 'bought'?" in cli("validate", "--connect").err


def test_the_terminal_shows_the_verdict_and_each_metric(table, cli):
    out = cli("run", "good", "--set", "secondary=[bought]").out
    assert "REVIEW" in out
    assert f"{table.bought[::2].mean():.1%}" in out


def test_power_agrees_with_statsmodels_and_counts_cuped_and_the_split(table, cli):
    def units(*settings):
        (found,) = cli("power", "good", "--json", "--set", "variant=", *(f"--set={each}" for each in settings)).json
        return found["units"]

    rate = table.bought.mean()
    textbook = 2 * NormalIndPower().solve_power(proportion_effectsize(1.05 * rate, rate), alpha=0.05, power=0.8)
    assert units("primary=bought", "mde=5%") == pytest.approx(textbook, rel=0.005)
    plain = units("mde=1%")
    assert units("mde=1%", "covariates=before") / plain == pytest.approx(0.5, abs=0.03)
    assert units("mde=1%", "split={control: 90, new: 10}") / plain == pytest.approx(0.25 / 0.09, rel=0.01)


def test_aa_finds_the_nominal_rate_even_where_the_real_arms_differ(table, cli, write):
    write("test.csv", table.assign(spend=table.spend + 5 * (table.arm == "new")))
    (found,) = cli("aa", "good", "--json", "--runs", 1500, "--set", "covariates=before").json
    assert found["false_positive_rate"] == pytest.approx(0.05, abs=0.017)
    assert "false positives" in cli("aa", "good", "--runs", 20).out


def test_power_counts_the_arms_in_the_data_and_their_pools(table, cli, write):
    write("test.csv", table.assign(arm=["control", "b", "c", "d"] * 1500))
    (four,), (pooled,) = (
        cli("power", "good", "--json", "--set=mde=1%", *more).json for more in ([], ["--set=pool={any: [b, c, d]}"])
    )
    assert four["split"] == dict.fromkeys(["control", "b", "c", "d"], 0.25)
    assert pooled["split"] == {"control": 0.25, "any": 0.75}
    assert cli("aa", "good", "--runs=10", "--set=secondary=[bougth]").status == 1


def test_a_files_numbered_arms_are_numbers_in_sql_and_its_versions_stay_apart(table, cli, write):
    write("test.csv", table.assign(arm=[0, 1, 2] * 2000, version=["1.1", "1.10"] * 3000))
    settings = ["where=arm < 2", "assignment.categorical=version", "segments=version"]
    (found,) = cli("run", "--json", *(f"--set={each}" for each in settings)).json
    assert found["units"] == {"0": 2000, "1": 2000}
    assert {each["level"] for each in found["effects"]} == {None, "1.1", "1.10"}


def test_a_data_file_needs_no_yaml_and_keeps_a_history_of_its_own(table, cli, write):
    write("experiments/test.yaml", EXPERIMENT)
    assert "--set primary=COLUMN" in cli("run", "test.csv").err
    (found,) = cli("run", "test.csv", "--json", "--set=variant=arm", "--set=primary=spend", "--set=alpha=10%").json
    assert found["effects"][0]["estimate"] == pytest.approx(table.spend[1::2].mean() - table.spend[::2].mean())
    assert [run["run"] for run in cli("history", "test.csv", "--json").json] == [found["run"]]
    assert not cli("history", "test").out


def test_commands_work_from_inside_the_experiments_folder(table, tmp_path):
    call = [sys.executable, "-m", "liftwise", "ls"]
    assert "good" in subprocess.run(call, cwd=tmp_path / "experiments", capture_output=True, text=True).stdout


def test_a_misspelt_file_gets_the_nearest_name(table, cli):
    assert "Did you mean 'test.csv'?" in cli("run", "good", "--set=assignment.file=tests.csv").err
