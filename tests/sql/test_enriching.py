"""Filling columns by key, and indexing what was filled."""

import math

import pyarrow as pa
import pytest

ROWS = [(1, "oak"), (2, "elm"), (2, "ash"), (None, "fir")]


@pytest.mark.core
def test_columns_are_filled_by_key(db):
    db.create(ROWS[:2], ROWS[2:])
    source = "(SELECT * FROM VALUES (2L, ')', 7), (9L, 'x', 8), (NULL, 'y', 9) AS (ID, Mark, size) -- )\n)"
    assert db(f"ALTER TABLE {{t}} ADD COLUMNS mark, size FROM {source} ON id") == [(2,)]
    assert db.rows() == [
        (1, "oak", None, None),
        (2, "ash", ")", 7),
        (2, "elm", ")", 7),
        (None, "fir", None, None),
    ]
    db("CREATE OR REPLACE TEMP VIEW sizes AS SELECT 2 AS id, 'ash' AS body, '5' AS size")
    updated = db.frame("ALTER TABLE {t} UPDATE COLUMNS (size) FROM sizes ON (id, body)")
    assert updated.first().rows_matched == 1
    assert [row[3] for row in db.rows()] == [None, 5, 7, None]
    assert db("ALTER TABLE {t} UPDATE COLUMNS size FROM (SELECT 8 AS id, 1 AS size) ON id") == [(0,)]
    assert db.dataset().version == 5


def test_bad_sources_change_nothing(db):
    db.create(ROWS)
    for source, message in [
        ("(SELECT 1 AS id, 'x' AS body FROM range(2)) ON id", "at most one for each key"),
        ("(SELECT 1 AS id, 'x' AS body)", "add ON"),
        ("(SELECT 1 AS key, 'x' AS body) ON key", "the table: there is no column"),
        ("(SELECT 1 AS key, 'x' AS body) ON id", "the query: there is no column"),
        ("(SELECT 1 AS id, 'x' AS body ON id", "expected ')'"),
        ("(DROP TABLE {t}) ON id", "Syntax error"),
    ]:
        db.fails(f"ALTER TABLE {{t}} UPDATE COLUMNS body FROM {source}", message)
    assert db.dataset().version == 2


def test_rows_without_a_new_value_keep_theirs_in_every_kind_of_column(db):
    properties = "TBLPROPERTIES ('doc.arrow.json' = true, 'image.lance.encoding' = 'blob')"
    db.create(
        columns="id INT NOT NULL, n INT NOT NULL, doc STRING, image BINARY NOT NULL, s STRUCT<a: ARRAY<INT>>",
        properties=properties,
    )

    def rows(factor, ids):
        return f"""SELECT int(id) id, n, concat('[', n, ']') doc, binary(string(n)) image,
                   named_struct('a', array(n)) s FROM (SELECT id, int(id * {factor}) n FROM range({ids}))"""

    db(f"INSERT INTO {{t}} {rows(1, '0, 20000, 1, 1')}")
    db("DELETE FROM {t} WHERE id < 3 OR id % 1000 = 5 OR id > 19990")
    db(f"ALTER TABLE {{t}} UPDATE COLUMNS n, doc, image, s FROM ({rows(2, '0, 15000, 7')}) ON id")
    expected = rows("if(id < 15000 AND id % 7 = 0, 2, 1)", "3, 19991")
    assert sorted(db("SELECT * FROM {t}")) == db(f"{expected} WHERE id % 1000 <> 5")
    db.dataset().validate()


def test_a_plain_array_column_takes_a_vector_index(db):
    db.create([(i, "oak") for i in range(300)], [(300, "elm")])
    db.index()
    db("ALTER TABLE {t} ADD COLUMNS (v ARRAY<FLOAT> COMMENT 'embedding', year INT)")
    create = "ALTER TABLE {t} CREATE INDEX near USING ivf_flat (v) WITH (num_partitions = 2)"
    db.fails(create, "it has no vector yet")
    fill = "ALTER TABLE {t} UPDATE COLUMNS v FROM (SELECT id, {0} AS v FROM range({1})) ON id".replace(
        "{t}", db.t
    )
    db(fill.format("array(sin(id), cos(id), id / 100)", "1, 300"))
    db(fill.format("array(1, 2)", "299, 300"))
    before = db.dataset().version
    db.fails(create, "NULL or have 3 numbers")
    db(fill.format("array(sin(id), cos(id), id / 100)", "299, 300"))
    db.fails(create.replace("num_partitions", "partitions"), "did you mean")
    assert db.dataset().version == before + 1
    rows = db.rows()
    db(create)
    assert (db.rows(), db.dataset().schema.field("v").type) == (rows, pa.list_(pa.float32(), 3))
    assert db.spark.table(db.t).schema["v"].metadata["comment"] == "embedding"
    assert [own["indexed_percent"] for own in db.indexes().values()] == [100, 100]
    query = [math.sin(77), math.cos(77), 0.77]
    assert db(f"SELECT id FROM VECTOR_SEARCH('{{t}}', array{tuple(query)}, 1)") == [(77,)]
    assert db.dataset().to_table(["id"], nearest={"column": "v", "q": query, "k": 1})["id"].to_pylist() == [
        77
    ]
    assert db(f"SELECT * FROM table_changes('{{t}}', {before + 2})") == []


def test_one_statement_refreshes_all_indexes(db):
    db.create(ROWS[:2])
    assert db("ALTER TABLE {t} REFRESH INDEXES") == []
    db.index()
    db("ALTER TABLE {t} CREATE INDEX ids USING btree (id)")
    db.append(ROWS[2:])
    assert db("ALTER TABLE {t} REFRESH ALL INDEXES") == [(1, 1, "i"), (1, 1, "ids")]
    assert [own["indexed_percent"] for own in db.indexes().values()] == [100, 100]
