"""Settings and options that cannot work say so."""

import pytest


def test_a_mistyped_setting_names_the_right_one(db):
    db.create([(1, "fox")])
    db.set("spark.lancet.search.executon", "driver")
    db.fails("SELECT * FROM {t}", "did you mean 'search.execution'")


@pytest.mark.parametrize(
    "option", ["nearest", "block_size", "index_cache_size", "executor_credential_refresh"]
)
def test_read_options_that_are_left_out(db, option):
    db.create([(1, "fox")])
    with pytest.raises(Exception, match=option):
        db.spark.read.option(option, "false").table(db.t).collect()


def test_write_options_that_are_left_out(db):
    db.create()
    with pytest.raises(Exception, match="'queue_depth' is not supported"):
        db.append([(1, "fox")], queue_depth="4")


def test_truncate_keeps_the_definitions_of_indexes(db):
    db.create([(1, "running")])
    db.index("stem = false")
    db("TRUNCATE TABLE {t}")
    db.append([(2, "running"), (3, "run")])
    assert (db.ids("true"), db.ids("lance_match(body, 'run')")) == ([2, 3], [3])
