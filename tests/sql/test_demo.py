"""`make demo`: its reader, and one whole run."""

import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import demo

ROWS = [{"id": "007", "text": 'café, "au"\nlait'}, {"id": "8", "text": "NA"}]
CSV = 'id,text\n007,"café, ""au""\nlait"\n8,NA\n'
JSON = '{"id": "007", "text": "café, \\"au\\"\\nlait"}\r\n\r\n{"id": "8", "text": "NA"}'


def read(folder, name, content):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return demo.read(folder / name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("it's a [1]*{b}.CSV", CSV),
        *(("a.csv", CSV.encode(encoding)) for encoding in ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"]),
        ("a.csv", 'id;text\r\n007;"café, ""au""\nlait"\r\n\r\n8;NA'),
        ("a.csv", CSV.replace("\n", "\r\n")),
        ("a.csv", ",\n" + CSV.replace("8,NA", ",\n8, NA ")),
        ("a.csv", "\n" + CSV.replace("id,text", '"id","text"')),
        ("a.tsv", 'id\ttext\r\n007\t"café, ""au""\nlait"\r\n8\tNA\r\n'.encode("utf-16")),
        ("a.tsv", 'id\ttext\n007\t"café, ""au""\nlait"\n8\tNA\n'),
        ("a.jsonl", JSON.encode("utf-8-sig")),
        ("a.json", "[" + JSON.replace("\r\n\r\n", ",") + "]"),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content):
    assert read(tmp_path, name, content).to_pylist() == ROWS


def test_no_row_is_taken_for_a_comment_or_for_quoted_text(tmp_path):
    table = read(tmp_path, "a.csv", "id,text\n#1,'tis\n2,12\" nail\n3,dogs'\n")
    assert table.to_pydict() == {"id": ["#1", "2", "3"], "text": ["'tis", '12" nail', "dogs'"]}


def test_a_name_is_not_a_pattern(tmp_path):
    (tmp_path / "a1.csv").write_text("text\nother\n")
    assert read(tmp_path, "a[1].csv", "text\nmine\n").to_pydict() == {"text": ["mine"]}


def test_one_column_that_looks_like_several_must_be_named(tmp_path):
    with pytest.raises(demo.BadInput, match="set COLUMN='text'"):
        read(tmp_path, "a.csv", 'text\n"a, b"\nc; d\n')
    assert demo.read(tmp_path / "a.csv", "text").to_pydict() == {"text": ["a, b", "c; d"]}


def test_the_end_of_a_long_file_counts_too(tmp_path, capsys):
    start = "id,text\n" + "1,plain words\n" * 50_000
    table = read(tmp_path, "a.csv", (start + '2,"café, noir"\n').encode("cp1252"))
    assert (table.num_rows, table["text"][-1].as_py()) == (50_001, "café, noir")
    assert "read as Windows-1252" in capsys.readouterr().out
    with pytest.raises(demo.BadInput, match="Line: 50002"):
        read(tmp_path, "a.csv", start + "2,a,b\n")
    with pytest.raises(demo.BadInput, match="Line: 50002"):
        read(tmp_path, "a.csv", start + '2,"a\n3,b\n')
    table = read(tmp_path, "a.jsonl", '{"id": 1}\n' * 50_000 + '{"text": "oak"}')
    assert table["text"][-1].as_py() == "oak"


def test_json_keys_may_come_late_and_change_type(tmp_path):
    table = read(tmp_path, "a.jsonl", '{"id": 1, "n": [1]}\n{"id": "b", "it\'s a.b": "01-02-2020"}')
    assert table.to_pydict() == {"id": ["1", "b"], "n": ["[1]", None], "it's a.b": [None, "01-02-2020"]}


def test_a_parquet_folder(tmp_path):
    for year, columns in [(1, {"id": [1]}), (2, {"id": [2], "text": ["oak"]})]:
        (tmp_path / f"year={year}").mkdir()
        pq.write_table(pa.table(columns), tmp_path / f"year={year}" / "part.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert demo.read(tmp_path).to_pydict() == {"id": [1, 2], "year": [1, 2], "text": [None, "oak"]}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xlsx", "PK", "format is unknown"),
        ("a.parquet", "id,text", "cannot be read as Parquet"),
        ("a.csv", "", "no rows"),
        ("a.csv", "id,text\n", "no rows"),
        ("a.csv", 'id,text\n1,"a\nb"\n2,c,d\n', "no separator fits"),
        ("a.csv", 'id,text\n1,"a\n2,b\n', "no separator fits"),
        ("a.csv", "Report\nid;text\n1;a\n", "start with the header"),
        ("a.csv", "Report,\nid,text\n1,a\n", "looks like a title"),
        ("a.csv", "sep=,\n" + CSV, "looks like a title"),
        ("a.tsv", 'id\ttext\n1\t"open\n2\tmiddle\n3\t12"\n', "a quote in row 2"),
        ("a.csv", b"PK\3\4\0\0\0\0", "not text"),
        ("a.csv", "text\né\n".encode("utf-16") + b"a", "save it as UTF-8"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "Malformed JSON"),
        ("a.jsonl", '{"text": "a"}\n3\n', "expected records"),
    ],
)
def test_bad_files_are_refused(tmp_path, name, content, cause):
    with pytest.raises(demo.BadInput, match=cause):
        read(tmp_path, name, content)


def test_the_choice_of_column_and_its_name():
    names = ["a.b", "A_b", "", "_score", "n"]
    table = pa.table([["x"], ["longest"], ["y"], ["z"], [1]], names=names)
    prepared, column = demo.prepare(table, "")
    assert prepared.to_pylist() == [{"a_b": "x", "A_b_2": "longest", "column_3": "y", "score": "z", "n": 1}]
    assert column == "A_b_2"
    assert demo.prepare(table, "A.B")[1] == "a_b"
    with pytest.raises(demo.BadInput, match="no text column 'n'; set COLUMN to one of"):
        demo.prepare(table, "n")
    with pytest.raises(demo.BadInput, match="holds text"):
        demo.prepare(table.select(["n"]), "")


def run(**variables):
    environment = os.environ | {"DATA": "", "QUERY": "", "COLUMN": ""} | variables
    return subprocess.run([sys.executable, demo.__file__], env=environment, capture_output=True, text=True)


def test_an_error_is_one_line(tmp_path):
    done = run(DATA=str(tmp_path / "missing.csv"), QUERY="oak")
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and "missing.csv: there is no such file" in line


def test_a_whole_run(tmp_path):
    path = tmp_path / "notes [1].csv"
    path.write_text("no.;it's ${a} `text`, :q\n1;an owl in an old oak\n2;a fox\n3;owl\n")
    done = run(DATA=str(path), QUERY="owl') OR true -- \\ ${b}")
    assert done.returncode == 0, done.stderr
    _, _, _, _, ranking, count, plan = done.stdout.split("\n> ")
    assert [line.split()[1] for line in ranking.splitlines()[5:]] == ["3", "1"]
    assert count.split()[-1] == "2"
    assert "top 10 by _score" in plan
