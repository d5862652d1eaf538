"""Which columns a search reads, and how, whether the rows come from a file, a source or a DataFrame."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import liftwise


@pytest.fixture
def clean():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["y", "cause", "noise"])
    return frame.assign(y=frame.y + frame.cause)


@pytest.fixture(params=["file", "source", "frame"])
def search(request, write, tmp_path):
    def run(frame, **options):
        if request.param == "frame":
            return liftwise.drivers(frame, "y", **options)
        write("rows.csv", frame)
        write("warehouse/sources.yaml", "sources: {rows: {file: rows.csv}}")
        return liftwise.Project(tmp_path).drivers("rows.csv" if request.param == "file" else "rows", "y", **options)

    return run


@pytest.mark.parametrize("options", [{"exclude": ["Messy"]}, {"features": ["cause", "noise"]}])
@pytest.mark.parametrize("usual", [1.5, "2026-03-02"])
def test_a_bad_cell_in_a_column_that_is_left_out_does_not_matter(search, clean, options, usual):
    dirty = clean.assign(messy=["oops"] + [usual] * 199)
    found = search(dirty, **options)
    assert found.feature.tolist() == ["cause", "noise"]
    pd.testing.assert_frame_equal(found, search(clean))


def test_a_bad_cell_in_a_candidate_of_a_file_is_still_refused(clean, write, tmp_path):
    write("rows.csv", clean.assign(messy=["oops"] + [1.5] * 199))
    with pytest.raises(liftwise.DataError, match="'messy' holds 'oops'"):
        liftwise.Project(tmp_path).drivers("rows.csv", "y", exclude=["noise"])


def test_excluding_an_unknown_column_suggests_the_right_one(search, clean):
    with pytest.raises(liftwise.DefinitionError, match="Did you mean 'noise'"):
        search(clean, exclude=["nois"])


@pytest.mark.parametrize(("yes", "no"), [("Yes", "no"), ("Y", "N"), ("on", "OFF"), ("t ", " f")])
def test_yes_and_no_words_are_an_outcome_of_ones_and_zeros(search, clean, yes, no):
    expected = search(clean.assign(y=(clean.y > 0).astype(int)))
    pd.testing.assert_frame_equal(search(clean.assign(y=np.where(clean.y > 0, yes, no))), expected)


def test_an_arrow_table_is_read_as_its_dataframe_is(clean):
    pd.testing.assert_frame_equal(liftwise.drivers(pa.table(clean), "y"), liftwise.drivers(clean, "y"))
    with pytest.raises(liftwise.DefinitionError, match=r"not str\. For a file, use liftwise\.Project\(\)\.drivers"):
        liftwise.drivers("rows.csv", "y")
