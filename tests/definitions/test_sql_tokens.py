"""Everything that looks for names in SQL agrees on what is a string, a comment and a quoted name."""

import pytest

from liftwise.definitions.catalog import define
from liftwise.definitions.ids import names_in, references
from liftwise.definitions.sql_tokens import tokenize
from liftwise.warehouse.names import distinct_names
from liftwise.warehouse.values import enclosed

SHARED = {"sources": {"users": {"table": "users", "unit": "id"}}, "metrics": {}}


def experiment_with(where):
    document = {"assignment": {"table": "seen", "unit": "id"}, "primary": ["y"], "where": where}
    return define("test", document, {}, "test", SHARED).experiment


@pytest.mark.parametrize("sql", ["a.b /* it's */ + 'x''y' -- z", "it's \"never closed", "", "é\n`a b`.c;"])
def test_the_tokens_make_up_the_whole_text(sql):
    assert "".join(token.text for token in tokenize(sql)) == sql


@pytest.mark.parametrize("hidden", ["'users.age'", "'it''s users.age'", "-- users.age", "/* a\nusers.age */"])
def test_strings_and_comments_name_nothing(hidden):
    sql = f"x = {hidden}"
    assert names_in(sql) == {"x"}
    assert references(experiment_with("users.age > 1"), sql) == []
    assert "users" not in experiment_with(sql).sources
    assert distinct_names(["age", "AGE"], [f"AGE = {hidden} "]) == [1]


@pytest.mark.parametrize("written", ["users.age", '"users"."age"', "`users`.`age`"])
def test_a_name_is_found_after_an_apostrophe_in_a_comment(written):
    sql = f"/* who's old */ {written} > '60'"
    ((match, name),) = references(experiment_with(sql), sql)
    assert (match[0], name) == (written, "users.age")
    assert names_in(sql) == {"users.age"}


def test_a_quoted_name_may_hold_spaces_and_quotes():
    assert names_in('"Size 12""" + "a -- b"') == {'size 12"', "a -- b"}
    assert distinct_names(["Order Value", "order value"], ['2 * "order value"']) == [1]


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("a ; ;", "(a)"),
        ("a; -- b;", "(a -- b;\n)"),
        ("a; /* b */", "(a /* b */)"),
        ("';'", "(';')"),
        ("a; b", "(a; b)"),
    ],
)
def test_only_final_semicolons_are_removed(sql, expected):
    assert enclosed(sql) == expected
