"""VECTOR_SEARCH against NumPy, and vector indexes against pylance's."""

import json
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import pytest
from lance.file import LanceFileReader
from submit import submit
from support import needs_35

DIMENSION = 16
DISTANCES = {
    "l2": lambda vectors, query: ((vectors - query) ** 2).sum(axis=1),
    "dot": lambda vectors, query: 1 - vectors @ query,
    "cosine": lambda vectors, query: (
        1 - vectors @ query / np.linalg.norm(vectors, axis=1) / np.linalg.norm(query)
    ),
}


def clustered(rows, seed):
    centres = np.random.default_rng(0).normal(size=(24, DIMENSION))
    rng = np.random.default_rng(seed)
    return (centres[rng.integers(24, size=rows)] + 0.6 * rng.normal(size=(rows, DIMENSION))).astype(
        np.float32
    )


def as_table(vectors, start=0):
    column = pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), vectors.shape[1])
    return pa.table({"id": pa.array(range(start, start + len(vectors)), pa.int32()), "vector": column})


def search(query, k=10, options=""):
    numbers = ", ".join(f"{float(number)!r}D" for number in query)
    return f"SELECT id, _distance FROM VECTOR_SEARCH('{{t}}', array({numbers}), {k}, '{options}')"


def nearest(vectors, query, k=10, kind="l2", keep=lambda i, distance: True):
    distances = DISTANCES[kind](vectors.astype(np.float64), query)
    return [(int(i), distances[i]) for i in np.argsort(distances, kind="stable") if keep(i, distances[i])][:k]


def assert_same(rows, expected):
    assert [i for i, _ in rows] == [i for i, _ in expected]
    assert dict(rows) == pytest.approx(dict(expected), rel=1e-4, abs=1e-5)


def create_index(db, method="ivf_flat", options="num_partitions = 4, num_segments = 2"):
    db(f"ALTER TABLE {{t}} CREATE INDEX v USING {method} (vector) WITH ({options})")


@pytest.mark.parametrize("stable", [pytest.param(False, marks=pytest.mark.core), True])
def test_every_state_of_the_index_gives_the_nearest_rows(by_path, stable):
    db, vectors, query = by_path, clustered(2700, seed=1), clustered(1, seed=2)[0]
    lance.write_dataset(
        as_table(vectors[:2400]), db.path, max_rows_per_file=600, enable_stable_row_ids=stable
    )
    create_index(db)
    lance.write_dataset(as_table(vectors[2400:], 2400), db.path, mode="append")
    db("DELETE FROM {t} WHERE id % 5 = 0")
    moved = nearest(vectors, query, keep=lambda i, _: i % 5)[0][0]
    vectors[moved] += 9
    db.dataset().merge_insert("id").when_matched_update_all().execute(
        as_table(vectors[moved : moved + 1], moved)
    )
    expected, probing = nearest(vectors, query, keep=lambda i, _: i % 5), search(query, options="nprobes=4")
    assert "limit: top 10 by l2 distance on vector" in db.plan(probing)
    metrics = db.metrics(probing)
    assert metrics["segments searched"] == 2 and 240 <= metrics["uncovered rows scanned"] <= 241
    db.set("spark.lancet.search.execution", "distributed")
    rows, jobs = db.tasks(probing)
    assert_same(rows, expected)
    assert jobs == [3]
    for statement in ["ALTER TABLE {t} REFRESH INDEX v", "OPTIMIZE {t}", "ALTER TABLE {t} OPTIMIZE INDEX v"]:
        db(statement)
        assert_same(db(probing), expected)
    assert (db.indexes()["v"]["num_segments"], db.indexes()["v"]["num_unindexed_rows"]) == (1, 0)


def test_filters_bounds_and_ways_round_the_index(by_path):
    db, vectors, query = by_path, clustered(3000, seed=3), clustered(1, seed=4)[0]
    lance.write_dataset(as_table(vectors[:2600]), db.path, max_rows_per_file=1300)
    create_index(db)
    lance.write_dataset(as_table(vectors[2600:], 2600), db.path, mode="append")
    lower, upper = (distance + 1e-3 for _, distance in nearest(vectors, query)[2:9:6])
    for options, keep in {
        "nprobes=4, filter=id > 500": lambda i, _: i > 500,
        "filter=id < 7": lambda i, _: i < 7,
        "filter=id % 3 = 1": lambda i, _: i % 3 == 1,
        "nprobes=4, fast_search=true": lambda i, _: i < 2600,
        "fast_search=true, filter=id % 3 = 1": lambda i, _: i < 2600 and i % 3 == 1,
        "nprobes=1, bypass_vector_index=true": lambda i, _: True,
        f"nprobes=4, lower_bound={lower}, upper_bound={upper}": lambda _, distance: lower <= distance < upper,
    }.items():
        assert_same(db(search(query, options=options)), nearest(vectors, query, keep=keep))
    assert_same(db(search(query, 4, "nprobes=4, offset=3")), nearest(vectors, query, 7)[3:])
    after = [row for row in nearest(vectors, query) if row[0] > 1500]
    assert_same(db(search(query, options="nprobes=4, filter=id > 1500, prefilter=false")), after)
    other = search(query, options="distance_type=Cosine")
    assert "index: none on vector" in db.plan(other)
    assert_same(db(other), nearest(vectors, query, kind="cosine"))


@pytest.mark.parametrize(("kind", "stored"), [("cosine", np.float16), ("dot", np.float64)])
def test_the_index_sets_the_distance(by_path, kind, stored):
    vectors, query = clustered(1500, seed=5).astype(stored), clustered(1, seed=6)[0]
    lance.write_dataset(as_table(vectors), by_path.path)
    create_index(by_path, options=f"num_partitions = 2, distance_type = '{kind}'")
    assert_same(by_path(search(query, options="nprobes=2")), nearest(vectors, query, kind=kind))
    assert by_path.metrics(search(query))["segments searched"] == 1


@pytest.mark.parametrize(
    ("method", "options", "probing"),
    [
        ("ivf_flat", {"max_iters": 5}, {}),
        ("ivf_flat", {"num_partitions": 8}, {"nprobes": 5}),
        ("ivf_pq", {"num_partitions": 4, "num_sub_vectors": 4, "max_iters": 8}, {"nprobes": 3}),
        ("ivf_sq", {"num_partitions": 4}, {"nprobes": 3}),
        ("ivf_hnsw_sq", {"num_partitions": 4}, {"nprobes": 3}),
    ],
)
@pytest.mark.sampled
def test_recall_is_that_of_pylance(by_path, tmp_path, method, options, probing):
    def spelt(options):
        return ", ".join(f"{name} = {value}" for name, value in options.items())

    db, vectors, queries = by_path, clustered(3000, seed=7), clustered(40, seed=8)
    lance.write_dataset(as_table(vectors), db.path, max_rows_per_file=1500)
    create_index(db, method, spelt(options))
    assert db.indexes()["v"]["num_segments"] == 2
    peer = lance.write_dataset(as_table(vectors), tmp_path / "peer").create_index("vector", method, **options)
    asked = db.spark.createDataFrame(list(enumerate(queries.tolist())), "n INT, v ARRAY<DOUBLE>")
    asked.createOrReplaceTempView("q")
    ours = set(
        db(f"SELECT _query.n, id FROM SEARCH_JOIN('{{t}}', 'vector', 'q', 'v', 10, '{spelt(probing)}')")
    )
    truth, theirs = set(), set()
    for n, query in enumerate(queries):
        truth |= {(n, i) for i, _ in nearest(vectors, query)}
        found = peer.to_table(
            ["id", "_distance"], nearest={"column": "vector", "q": query, "k": 10} | probing
        )
        theirs |= {(n, i) for i in found["id"].to_pylist()}
    assert len(ours) == len(truth)
    assert len(ours & truth) / len(truth) >= len(theirs & truth) / len(truth) - 0.02
    assert {i for i, _ in db(search(queries[0], options=spelt(probing)))} == {i for n, i in ours if n == 0}


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("ivf_pq", "refine_factor=50"),
        ("ivf_sq", "refine_factor=5"),
        ("ivf_hnsw_sq", "refine_factor=5, ef=900"),
    ],
)
def test_a_wide_search_of_a_compressed_index_is_exact_after_maintenance(by_path, method, options):
    db, vectors, query = by_path, clustered(1800, seed=10), clustered(1, seed=11)[0]
    lance.write_dataset(as_table(vectors[:1200]), db.path, max_rows_per_file=600)
    create_index(db, method, "num_partitions = 2, num_segments = 2, max_iters = 4")
    lance.write_dataset(as_table(vectors[1200:], 1200), db.path, mode="append")
    wide = search(query, options=f"nprobes=2, {options}")
    for action, segments in [("REFRESH", 3), ("OPTIMIZE", 1)]:
        db(f"ALTER TABLE {{t}} {action} INDEX v")
        assert_same(db(wide), nearest(vectors, query))
        metrics = db.metrics(wide)
        assert (metrics["segments searched"], metrics["uncovered rows scanned"]) == (segments, 0)


@needs_35
def test_plain_arrays_and_rows_without_a_vector(db):
    rows = [(1, [1.0, 0.0]), (2, None), (3, [0.0, 0.0]), (4, [None, 1.0]), (5, []), (6, [float("nan"), 1.0])]
    db.create(rows, columns="id INT, emb ARRAY<DOUBLE>")
    assert db("SELECT id, _distance FROM VECTOR_SEARCH('{t}', array(1, 2))") == [(1, 4.0), (3, 5.0)]
    cosine = (
        "SELECT id FROM VECTOR_SEARCH('{t}', array(1, 2), distance_type => 'cosine', vector_column => 'EMB')"
    )
    assert db(cosine) == [(1,)]
    db.fails("SELECT * FROM VECTOR_SEARCH('{t}', array(1, 2, 3))", "has 3 numbers, and a row of 'emb' has 2")


def test_bytes_are_compared_by_their_bits(by_path):
    lance.write_dataset(as_table(np.array([[0, 0], [255, 1], [3, 0]], np.uint8)), by_path.path)
    assert by_path(search([1, 0])) == [(0, 1.0), (2, 1.0), (1, 8.0)]
    by_path.fails(search([0.5, 0]), "whole numbers from 0 to 255")


def test_bad_vectors_are_refused(by_path):
    lance.write_dataset(as_table(clustered(3, seed=9)), by_path.path)
    by_path.fails(search([1, 2]), "has 2 numbers, and those of 'vector' have 16")
    by_path.fails("SELECT * FROM VECTOR_SEARCH('{t}', array(1, NULL))", "array of finite numbers")
    by_path.fails("SELECT * FROM VECTOR_SEARCH('{t}', NULL)", "needs the argument 'query_vector'")
    by_path.fails(search([1], options="vector_column=id"), "'id' holds no vectors")
    by_path.fails(search([1], options="distance_type=hamming"), "unsigned bytes")


def test_a_deferred_index_keeps_its_training_options(by_path):
    db, options = by_path, {"num_partitions": 2, "sample_rate": 16, "max_iters": 3, "prefetch_distance": 5}
    lance.write_dataset(as_table(clustered(100, seed=1)), db.path)
    given = ", ".join(f"{name} = {value}" for name, value in options.items())
    db(f"ALTER TABLE {{t}} CREATE INDEX i USING ivf_hnsw_sq (vector) WITH (train = false, {given})")
    for _ in range(2):
        assert json.loads(db.indexes()["i"]["options"]).items() >= options.items()
        db(f"ALTER TABLE {{t}} REFRESH INDEX i WITH ({given})")
    assert db.dataset().stats.index_stats("i")["indices"][0]["num_partitions"] == 2


def test_indexes_of_two_distances_need_a_choice(by_path):
    db, vectors = by_path, clustered(50, seed=2)
    lance.write_dataset(as_table(vectors), db.path)
    for name in ["cosine", "dot"]:
        db(f"CREATE INDEX {name} ON {{t}} USING ivf_flat (vector) OPTIONS (distance_type = '{name}')")
    db.fails(search(vectors[0]), "different distances")
    assert_same(db(search(vectors[0], options="distance_type=dot")), nearest(vectors, vectors[0], kind="dot"))


@pytest.mark.parametrize("kind", DISTANCES)
def test_a_flat_index_serves_a_batch_as_it_does_each_query_and_pylance(by_path, kind):
    db, vectors, queries = by_path, clustered(3000, seed=11), clustered(40, seed=12)
    vectors[5], vectors[6, 3] = 0, np.nan
    lance.write_dataset(as_table(vectors), db.path, max_rows_per_file=800)
    create_index(db, options=f"num_partitions = 24, num_segments = 2, distance_type = '{kind}'")
    db("DELETE FROM {t} WHERE id % 9 = 2")
    asked = [(number, query.tolist()) for number, query in enumerate(queries)]
    db.spark.createDataFrame(asked, "n INT, v ARRAY<FLOAT>").coalesce(1).createOrReplaceTempView("asked")

    def join(options):
        call = f"SEARCH_JOIN('{{t}}', 'vector', 'asked', 'v', 10, '{options}')"
        rows = db(f"SELECT _query.n, id, _distance FROM {call} ORDER BY _rank")
        return [[row[1:] for row in rows if row[0] == number] for number in range(len(queries))]

    with np.errstate(invalid="ignore"):
        exact = [nearest(vectors, query, kind=kind, keep=lambda i, _: i % 9 != 2) for query in queries]
    for options in ["nprobes=24", "bypass_vector_index=true"]:
        for rows, expected in zip(join(options), exact, strict=True):
            assert_same(rows, expected)
    probed = join("nprobes=1")
    assert [i for rows in probed for i, _ in rows] != [i for rows in exact for i, _ in rows]
    for query, rows in zip(queries, probed, strict=True):
        asking = {"column": "vector", "q": query, "k": 10, "nprobes": 1}
        assert db.dataset().to_table(["id", "_distance"], nearest=asking)["id"].to_pylist() == [
            i for i, _ in rows
        ]
    assert db(search(queries[0], options="nprobes=1")) == probed[0]
    lance.write_dataset(as_table(queries, 3000), db.path, mode="append")
    db.dataset().optimize.optimize_indices(num_indices_to_merge=2)
    db.dataset().optimize.compact_files()
    assert db.indexes()["v"]["num_unindexed_rows"] == 0
    live = np.concatenate([vectors, queries])
    with np.errstate(invalid="ignore"):
        expected = nearest(live, queries[0], kind=kind, keep=lambda i, _: i % 9 != 2 or i >= 3000)
    assert_same(join("nprobes=99")[0], expected)


def build_flat(db, path):
    db.t = f"lance.`{path}`"
    create_index(db, options="num_partitions = 8, num_segments = 1, sample_rate = 64")


@pytest.mark.slow
def test_vectors_that_outgrow_a_builds_memory_keep_their_partitions(by_path, tmp_path):
    """With 32 cores and 64 MiB, a build holds 7,700 of these."""
    db, other = by_path, tmp_path / "other.lance"
    for path in [db.path, other]:
        lance.write_dataset(as_table(clustered(30_000, seed=13)), path)
    build_flat(db, db.path)
    submit(build_flat, tmp_path, {"spark.master": "local[32]", "spark.lancet.memory": "64m"}, other)
    files = [next(Path(path).glob("_indices/*/auxiliary.idx")) for path in [db.path, other]]
    whole, spilled = (LanceFileReader(str(file)).read_all().to_table() for file in files)
    assert whole.num_rows == 30_000 and whole == spilled
