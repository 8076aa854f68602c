"""Segments that Lancet writes: pylance takes them for its own, and the files beside them are optional."""

import random
import shutil
from pathlib import Path

import lance
import pyarrow as pa
import pytest
from lance.file import LanceFileReader
from lance.query import MatchQuery, PhraseQuery
from submit import submit
from support import bm25, close_to, corpus

QUERY = "fox sand only5"
# The last word is too rare for a guide's head, so it lies on a shelf.
DOCUMENTS = [(i, body and f"{body} only{i % 900}") for i, body in corpus(3000, seed=8)]
PHRASE = sorted(i for i, body in DOCUMENTS if "oak elm" in (body or ""))


def write(path, documents, **options):
    ids, bodies = zip(*documents, strict=True)
    lance.write_dataset(pa.table({"id": ids, "body": bodies}), path, **options)


def check(db, documents=DOCUMENTS):
    live, expected = dict(documents), bm25(documents, QUERY)
    assert db.scores(f"lance_match(body, '{QUERY}')") == close_to(expected)
    best = db(f"SELECT _score FROM {{t}} WHERE lance_match(body, '{QUERY}') ORDER BY _score DESC LIMIT 9")
    assert [score for (score,) in best] == close_to(sorted(expected.values(), reverse=True)[:9])
    assert db.ids("lance_phrase(body, 'oak elm')") == [i for i in PHRASE if i in live]
    assert (
        db.metrics(f"SELECT id FROM {{t}} WHERE lance_match(body, '{QUERY}')")["uncovered rows scanned"] == 0
    )


@pytest.mark.parametrize(("version", "stable"), [("stable", False), ("2.0", True)])
def test_pylance_searches_merges_and_compacts_our_segments(by_path, version, stable):
    db = by_path
    options = {"max_rows_per_file": 700, "data_storage_version": version, "enable_stable_row_ids": stable}
    write(db.path, DOCUMENTS[:2500], **options)
    db.index("with_position = true, num_segments = 2")

    def check_both(documents):
        table, expected = db.dataset(), bm25(documents, QUERY)
        table.validate()
        best = table.to_table(["_score"], full_text_query=MatchQuery(QUERY, "body"), limit=20)
        assert best["_score"].to_pylist() == close_to(sorted(expected.values(), reverse=True)[:20])
        found = table.to_table(["id", "_score"], full_text_query=PhraseQuery("oak elm", "body"))
        assert sorted(found["id"].to_pylist()) == [i for i in PHRASE if i < len(documents)]
        check(db, documents)

    check_both(DOCUMENTS[:2500])
    shutil.copytree(db.path, compacted := f"{db.path}-compacted")
    write(db.path, DOCUMENTS[2500:], mode="append")
    db.dataset().optimize.optimize_indices(num_indices_to_merge=2)
    assert db.indexes()["i"]["num_segments"] == 1
    check_both(DOCUMENTS)
    db._path, db.t = compacted, f"lance.`{compacted}`"
    assert db.dataset().optimize.compact_files().fragments_removed == 4
    check_both(DOCUMENTS[:2500])


def flip_every_hundredth_byte(file):
    content = bytearray(file.read_bytes())
    content[::100] = bytes(byte ^ 1 for byte in content[::100])
    file.write_bytes(content)


@pytest.mark.parametrize("name", ["head", "shelves"])
@pytest.mark.parametrize("damage", [Path.unlink, flip_every_hundredth_byte])
def test_a_missing_or_damaged_guide_changes_no_answer(by_path, name, damage):
    db = by_path
    write(db.path, DOCUMENTS, max_rows_per_file=1000)
    db.index("with_position = true, num_segments = 1")
    [file] = Path(db.path).glob(f"_indices/*/lancet_{name}_*")
    damage(file)
    check(db)


def test_with_a_guide_a_search_reads_only_its_own_lists(by_path):
    db = by_path
    write(db.path, DOCUMENTS, max_rows_per_file=1000)
    db.index("with_position = true, num_segments = 1")
    db("ALTER TABLE {t} CREATE BRANCH trial")
    [folder] = Path(db.path).glob("_indices/*")
    for name in ["part_0_tokens.lance", "part_0_docs.lance"]:
        (folder / name).unlink()
    count = "SELECT count(*) FROM {t} WHERE lance_match(body, '%s')"
    db(count % "oak")
    assert db.metrics(count % "elm")["bytes read"] == 0
    one_list = len(bm25(DOCUMENTS, "gold")) * 3
    assert 0 < db.metrics(count % "gold salt")["bytes read"] < 2 * one_list
    # The term of `İron` is sought too, on one shelf.
    assert 0 < db.metrics(count % "iron")["bytes read"] < one_list + 2500
    check(db)
    branch = db.spark.read.format("lance").option("branch", "trial").load(db.path)
    assert branch.where("lance_match(body, 'red only7')").count() == len(bm25(DOCUMENTS, "red only7"))


@pytest.mark.parametrize("lacking", ["built by pylance", "remapped"])
def test_optimize_index_gives_a_segment_its_guide_once(by_path, lacking):
    db = by_path
    write(db.path, DOCUMENTS, max_rows_per_file=1000)
    if lacking == "remapped":
        db.index("with_position = true, num_segments = 1")
        db("OPTIMIZE {t}")
    else:
        db.dataset().create_scalar_index("body", "INVERTED", name="i", with_position=True)

    def has_guide():
        [index] = db.dataset().describe_indices()
        [segment] = index.segments
        return Path(db.path, "_indices", segment.uuid, "lancet_head_v1.bin").exists()

    assert not has_guide()
    db("ALTER TABLE {t} OPTIMIZE INDEX i")
    assert has_guide()
    check(db)
    version = db.dataset().version
    db("ALTER TABLE {t} OPTIMIZE INDEX i")
    assert db.dataset().version == version


def test_truncated_postings_behind_a_guide_are_named(by_path):
    db = by_path
    write(db.path, DOCUMENTS)
    db.index()
    [file] = Path(db.path).glob("_indices/*/part_0_invert.lance")
    file.write_bytes(b"")
    db.fails("SELECT id FROM {t} WHERE lance_match(body, 'fox')", file.name)


def build(db, path):
    db.t = f"lance.`{path}`"
    db.index("with_position = true, num_segments = 1")


def stored_files(path):
    files = Path(path).glob("_indices/*/part_*")
    return {file.name: LanceFileReader(str(file)).read_all().to_table() for file in files}


@pytest.mark.slow
def test_cores_and_memory_change_no_partition(by_path, tmp_path):
    """With 32 cores and 64 MiB a run has 600 KiB, and this text makes a dozen."""
    db, rng, other = by_path, random.Random(9), tmp_path / "other.lance"
    documents = [(i, " ".join(f"w{int(90_000 ** rng.random())}" for _ in range(20))) for i in range(12_000)]
    write(db.path, documents)
    shutil.copytree(db.path, other)
    build(db, db.path)
    submit(build, tmp_path, {"spark.master": "local[32]", "spark.lancet.memory": "64m"}, other)
    ours, theirs = stored_files(db.path), stored_files(other)
    assert len(ours) == 3 and ours == theirs


@pytest.mark.slow
def test_a_vast_vocabulary_is_split_into_partitions(by_path):
    db, rng = by_path, random.Random(10)
    words = [[rng.randbytes(50).hex() for _ in range(100)] for _ in range(2500)]
    documents = [(i, " ".join(["fox"] * (1 + i % 3) + own + ["hen"])) for i, own in enumerate(words)]
    write(db.path, documents)
    db.index("with_position = true, stem = false, num_segments = 1")
    assert len(list(Path(db.path).glob("_indices/*/*_invert.lance"))) == 2
    query = f"fox {words[3][0]} {words[-1][5]}"
    assert db.scores(f"lance_match(body, '{query}')") == close_to(bm25(documents, query))
    assert db.ids(f"lance_phrase(body, '{words[-2][-1]} hen')") == [2498]
    assert db.dataset().to_table(["_score"], full_text_query="hen").num_rows == 2500


def test_a_rare_long_row_does_not_change_how_its_neighbours_are_stored(db):
    texts = "repeat('the quick brown fox ', 20) || id"
    encodings = []
    for body in [texts, f"if(id = 700, repeat('long ', 9000), if(id = 701, NULL, {texts}))"]:
        rows = f"SELECT id, {body} body FROM range(0, 5000, 1, 1)"
        db(f"CREATE OR REPLACE TABLE {{t}} USING lance AS {rows}")
        assert db.rows() == sorted(db(rows), key=repr)
        [fragment] = db.dataset().get_fragments()
        file = Path(db.path, "data", fragment.data_files()[0].path)
        pages = LanceFileReader(str(file)).metadata().columns[1].pages
        encodings.append(["fsst" in page.encoding.lower() for page in pages])
    assert encodings == [[True], [True, False, True]]
