"""An error's value stays off the page and out of the store, whichever part of the result quotes the error."""

import pytest

from liftwise import Project
from tests.store.support import put
from tests.test_privacy import MARKER, people, shared_texts


@pytest.mark.parametrize(
    "keys",
    [
        {"primary": ["Q1: note"]},
        {"secondary": ["Q1: note"]},
        {"policies": {"plan: all": "email"}},
        {"population": {"file": "others.csv"}, "covariates": ["lifted"]},
    ],
)
def test_reasons_and_checks_that_quote_an_error_are_redacted(tmp_path, write, keys):
    table = people()
    write("people.parquet", table.assign(**{"Q1: note": table.note}))
    write("others.csv", table.assign(lifted=table.note))
    usual = {"assignment": {"file": "people.parquet"}, "variant": "arm", "primary": ["spend"], "learner": "linear"}
    put(tmp_path, "experiments/test.yaml", usual | keys)
    project = Project(tmp_path)
    readout = project.run("test")
    project.publish(readout)
    assert MARKER in readout.to_json()
    assert not [place for place, text in shared_texts(tmp_path, []).items() if MARKER in text]
