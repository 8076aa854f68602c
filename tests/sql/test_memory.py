"""Large requests cost what their answers need, and a small budget is kept or named."""

import itertools
import random
import shutil
import string
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lance
import pyarrow as pa
import pytest
from submit import submit
from support import bm25, close_to, corpus

PLAIN = "stem = false, remove_stop_words = false"
TRIPLES = ["".join(letters) for letters in itertools.product(string.ascii_lowercase, repeat=3)]


def write(path, bodies, **options):
    lance.write_dataset(pa.table({"id": range(len(bodies)), "body": bodies}), path, **options)


@pytest.mark.parametrize("route", ["driver", "distributed"])
def test_later_sort_keys_break_a_tie_before_other_columns_are_read(by_path, route):
    db, rng = by_path, random.Random(1)
    rows = [
        {"id": i, "day": rng.choice([None, *range(9)]), "body": "fox fox" if i % 999 == 5 else "fox hen"}
        | {"blob": rng.randbytes(4000)}
        for i in range(3000)
    ]
    lance.write_dataset(pa.Table.from_pylist(rows), db.path, max_rows_per_file=1000)
    db.index("num_segments = 3")
    db.set("spark.lancet.search.execution", route)
    orders = {
        "id DESC": lambda row: -row["id"],
        "day DESC NULLS FIRST, id": lambda row: (row["day"] is not None, -(row["day"] or 0), row["id"]),
        "id % 7, id": lambda row: (row["id"] % 7, row["id"]),
    }
    query = "SELECT id, blob FROM {t} WHERE lance_match(body, 'fox') ORDER BY _score DESC, %s LIMIT 10"
    for order, key in orders.items():
        first = sorted(rows, key=lambda row, key=key: (row["body"] != "fox fox", key(row)))[:10]
        assert db(query % order) == [(row["id"], row["blob"]) for row in first]
    assert db.metrics(query % "id DESC")["bytes read"] < 3000 * 4000 / 10


@pytest.mark.core
def test_a_huge_k_is_only_a_limit(by_path):
    db, documents = by_path, corpus(100, seed=2)
    vectors = pa.array([[float(i), 0.0] for i, _ in documents], pa.list_(pa.float32(), 2))
    ids, bodies = zip(*documents, strict=True)
    lance.write_dataset(pa.table({"id": ids, "body": bodies, "v": vectors}), db.path)
    db.index()
    foxes, k = bm25(documents, "fox"), 1_000_000_000
    for query in [
        f"SELECT id, _score FROM SEARCH('{{t}}', 'fox', {k})",
        f"SELECT id, _score FROM {{t}} WHERE lance_match(body, 'fox') ORDER BY _score DESC LIMIT {k}",
    ]:
        found = db(query)
        assert dict(found) == close_to(foxes)
        assert [score for _, score in found] == close_to(sorted(foxes.values(), reverse=True))
    nearest = db(f"SELECT id FROM VECTOR_SEARCH('{{t}}', array(0.0, 0.0), {k}, 'offset=3')")
    assert nearest == [(i,) for i in range(3, 100)]
    hybrid = "SELECT id FROM HYBRID_SEARCH('{t}', array(0.0, 0.0), 'fox', %d)"
    assert db(hybrid % k) == db(hybrid % 100)


def one_edit_apart(one, other):
    return sum(a != b for a, b in zip(one, other, strict=True)) <= 1


@pytest.mark.parametrize("state", ["indexed", "deleted", "uncovered"])
def test_many_fuzzy_terms_find_and_rank_as_each_does_alone(by_path, state):
    db, rng = by_path, random.Random(3)
    words = ["".join(letters) for letters in itertools.product("bcfhjkmpqvwxz", repeat=3)]
    bodies = [" ".join(rng.choices(words, k=rng.randrange(1, 6))) for _ in range(6000)]
    write(db.path, bodies)
    if state != "uncovered":
        db.index()
    if state == "deleted":
        db.dataset().delete("id % 10 = 0")
    live = {i: body.split() for i, body in enumerate(bodies) if state != "deleted" or i % 10}
    terms = rng.sample(words, 18)
    near = {word for word in words if any(one_edit_apart(word, term) for term in terms)}
    search = "lance_match(body, '%s', 'fuzziness=1')"
    together = db.scores(search % " ".join(terms))
    assert set(together) == {i for i, own in live.items() if near.intersection(own)}
    # Three terms stand for few enough words to take the plain paths.
    thirds = [db.scores(search % " ".join(terms[at : at + 3])) for at in range(0, 18, 3)]
    assert together == close_to({i: sum(part.get(i, 0) for part in thirds) for i in together})
    best = db(f"SELECT id, _score FROM {{t}} WHERE {search % ' '.join(terms)} ORDER BY _score DESC LIMIT 10")
    assert best == sorted(together.items(), key=lambda row: (-row[1], row[0]))[:10]


def test_the_environment_of_the_process_is_left_alone(db):
    db.create([(1, "fox")])
    jvm = db.spark._jvm
    printed = jvm.java.lang.Runtime.getRuntime().exec("env").getInputStream().readAllBytes().decode()
    assert "PATH=" in printed
    assert "LANCE_CPU_THREADS" not in printed and "LANCE_DEFAULT_IO_BUFFER_SIZE" not in printed


class Resident:
    """The JVM's memory. Its heap is touched from the start, so what grows is native."""

    def __init__(self, db):
        self.process = Path(f"/proc/{db.spark._jvm.ProcessHandle.current().pid()}")

    def mib(self, name):
        lines = (self.process / "status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(name)) >> 10

    def __enter__(self):
        (self.process / "clear_refs").write_text("5")
        self.start = self.mib("VmRSS")
        return self

    def __exit__(self, *_):
        self.rise = self.mib("VmHWM") - self.start


def budget(mib):
    fixed_heap = "-Xms1g -XX:+AlwaysPreTouch"
    return {"spark.lancet.memory": f"{mib}m", "spark.driver.extraJavaOptions": fixed_heap}


def use(db, name):
    db._path = str(Path(f"{name}.lance").resolve())
    db.t = f"lance.`{db.path}`"


def keep_a_small_budget(db):
    use(db, "triples")
    write(db.path, TRIPLES)
    db.index(PLAIN)
    search = "SELECT count(*) FROM {t} WHERE lance_match(body, '%s', 'fuzziness=2')"
    terms = random.Random(4).sample(TRIPLES, 1000)
    db.fails(search % " ".join(terms), "spark.lancet.memory", "fuzzy terms")

    # Each of these fits, and two together do not.
    def count(some):
        letters = [{term[at] for term in some} for at in range(3)]
        least = sum(any(word[at] in letters[at] for at in range(3)) for word in TRIPLES)
        assert least <= db.one(search % " ".join(some)) <= len(TRIPLES)

    list(ThreadPoolExecutor(2).map(count, [terms[:130], terms[130:260]]))


def index_one_row_of_many_words(db):
    """The first row is over a build's share, and the second over the whole budget."""
    use(db, "long")
    write(db.path, [" ".join(f"w{i}" for i in range(300_000)), "fox"])
    db.index()
    assert db.ids("lance_match(body, 'w299999')") == [0]
    write(db.path, [" ".join(f"w{i}" for i in range(800_000))], mode="append")
    db.fails("ALTER TABLE {t} CREATE INDEX i USING fts (body)", "spark.lancet.memory", "one row")


@pytest.mark.slow
def test_work_fits_a_small_budget_or_names_it(tmp_path):
    submit(keep_a_small_budget, tmp_path, budget(64))


def join_more_than_fits(db):
    """The queries' postings take about 75 MiB, and the budget leaves running work 51."""
    use(db, "docs")
    rng, words = random.Random(5), [f"w{i}" for i in range(3000)]
    bodies = [" ".join(rng.sample(words, 60)) for _ in range(150_000)]
    write(db.path, bodies, max_rows_per_file=75_000)
    db.dataset().create_scalar_index("body", "INVERTED", name="i")
    queries = [(" ".join(rng.sample(words, 60)),) for _ in range(150)]
    db.spark.createDataFrame(queries, "text STRING").createOrReplaceTempView("asked")
    join = "SELECT _query.text, id, _score FROM SEARCH_JOIN('{t}', 'body', 'asked', 'text', 3) ORDER BY _rank"
    for _ in ["clean", "with a deletion"]:
        found = db(join)
        assert len(found) == 450
        for (text,) in queries[::50]:
            alone = db(f"SELECT id, _score FROM SEARCH('{{t}}', '{text}', 3)")
            assert [row[1:] for row in found if row[0] == text] == alone
        db.dataset().delete("id = 7")


def replace_a_table_again_and_again(db):
    use(db, "replaced")

    def turns(count):
        for turn in range(count):
            shutil.rmtree(db.path, ignore_errors=True)
            write(db.path, [f"fox {turn}"] * 1000)
            assert db("SELECT DISTINCT body FROM {t}") == [(f"fox {turn}",)]

    turns(15)
    with Resident(db) as resident:
        turns(40)
    assert resident.rise < 64


def search_with_many_short_fuzzy_terms(db):
    use(db, "triples")
    write(db.path, TRIPLES)
    db.index(PLAIN)
    top = "SELECT id FROM {t} WHERE lance_match(body, '%s', 'fuzziness=2') ORDER BY _score DESC LIMIT 10"
    db(top % "abc")
    with Resident(db) as resident:
        assert len(db(top % " ".join(random.Random(4).sample(TRIPLES, 300)))) == 10
    assert resident.rise < 160


def search_for_long(db):
    use(db, "docs")
    rng, words = random.Random(6), [f"w{i}" for i in range(20_000)]
    write(db.path, [" ".join(rng.choices(words, k=40)) for _ in range(30_000)])
    db.index("num_segments = 2")

    def searches(count):
        for _ in range(count):
            text = " ".join(rng.sample(words, 5))
            assert len(db(f"SELECT * FROM SEARCH('{{t}}', '{text}', 10)")) == 10

    searches(1000)
    with Resident(db) as resident:
        searches(1000)
    assert resident.rise < 64


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("job", "mib"),
    [
        (index_one_row_of_many_words, 64),
        (join_more_than_fits, 64),
        (replace_a_table_again_and_again, 128),
        (search_with_many_short_fuzzy_terms, 128),
        (search_for_long, 64),
    ],
)
def test_resident_memory_follows_the_budget(tmp_path, job, mib):
    submit(job, tmp_path, budget(mib), seconds=1700)
