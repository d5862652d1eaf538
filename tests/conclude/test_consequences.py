"""A finding that could explain the effect withholds the verdict, and following its advice gives the right one."""

import numpy as np
import pandas as pd
import pytest

from tests.conclude.experiments import EVEN, START, run, timed, users
from tests.warehouses import check, effect


def uneven_strata(lift):
    """Old users convert three times as often, and were given the variant more often."""
    random = np.random.default_rng(0)
    is_old = random.random(20_000) < 0.5
    is_treated = random.random(20_000) < np.where(is_old, 0.7, 0.3)
    converts = random.random(20_000) < np.where(is_old, 0.3, 0.1) + lift * is_treated
    return pd.DataFrame({"tier": np.where(is_old, "old", "new"), "arm": np.where(is_treated, "b", "a"), "y": converts})


@pytest.mark.parametrize(("lift", "status"), [(0, "review"), (0.05, "ship")])
def test_uneven_strata_get_no_verdict_until_they_are_adjusted_for(lift, status):
    keys = {"segments": ["tier"], "split": EVEN}
    first = run(uneven_strata(lift), **keys).verdict
    assert (first.status, first.heading) == ("review", "The arms differ in tier: no verdict yet.")
    assert first.withheld and "add it to 'covariates'" in first.text
    advised = run(uneven_strata(lift), covariates=["tier"], **keys)
    assert (advised.verdict.status, advised.verdict.withheld) == (status, False)
    assert effect(advised).ci_low < lift < effect(advised).ci_high


def test_a_waiver_lets_the_verdict_through_and_is_named():
    verdict = run(uneven_strata(0), segments=["tier"], split=EVEN, waive={"sample_ratio_by_segment": "known"}).verdict
    assert verdict.status == "ship" and "sample_ratio_by_segment, which was waived" in verdict.rule


def test_rows_of_other_experiments_are_invalid_until_where_picks_one():
    own, random = users(y=0.05).assign(test="ours"), np.random.default_rng(0)
    others = [
        own.assign(test=f"t{day}", arm=random.choice(["a", "b"], len(own)), at=START + pd.Timedelta(days=day))
        for day in range(5)
    ]
    table = pd.concat([own, *others])
    verdict = timed(table).verdict
    assert verdict.status == "invalid" and "'where'" in verdict.text
    assert timed(table, where="test = 'ours'").verdict.status == "ship"


@pytest.mark.parametrize(("share", "status"), [(0.04, "no_effect"), (0.25, "review")])
def test_units_in_several_arms_withhold_the_verdict_once_they_dilute_it(share, status):
    table = users()
    again = table.sample(frac=share, random_state=0)
    again = again.assign(arm=again.arm.map({"a": "b", "b": "a"}), at=again["at"] + pd.Timedelta(minutes=1))
    assert timed(pd.concat([table, again]), mde="5%").verdict.status == status


def test_an_exclusion_that_the_treatment_decides_gets_no_verdict():
    table = users().assign(refunded=lambda t: (t.arm == "b") & (t.y < 7))
    readout = run(table, exclude={"refunds": "refunded"})
    assert (readout.verdict.status, check(readout, "inclusion").consequence) == ("review", "withholds")
    assert run(table, mde="3%").verdict.status == "no_effect"


def test_an_exclusion_that_mends_the_split_keeps_its_verdict():
    table = pd.concat([users(y=0.05), users(1600).query("arm == 'b'").assign(y=0)])
    table = table.assign(id=range(len(table)), bot=table.y == 0)
    assert run(table, split=EVEN).verdict.status == "invalid"
    assert run(table, split=EVEN, exclude={"bots": "bot"}).verdict.status == "ship"


def test_a_loss_that_may_come_from_who_is_missing_is_not_final():
    table = users().assign(y=lambda t: t.y.where((t.arm == "a") | (t.y < 11)))
    verdict = run(table).verdict
    assert verdict.status == "review" and "who is missing" in verdict.text
