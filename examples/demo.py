"""Loads, indexes and searches text in local Spark: its function reference, or the file named by DATA."""

import codecs
import csv
import io
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

import launch

DEFAULT_QUERY = "split a string by a regular expression"
DELIMITERS = ",;\t|"
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# Errors only. With a root level other than warn, Spark announces that it changes it.
LOG_SETTINGS = """rootLogger.level = warn
rootLogger.appenderRef.console.ref = console
rootLogger.appenderRef.console.level = error
appender.console.type = Console
appender.console.name = console
appender.console.target = SYSTEM_ERR
"""
SHOWN_COLUMNS = 2
SHOWN_CHARACTERS = 70

# Each row with the number of the line on which it starts.
Rows = list[tuple[int, list[str]]]


class BadInput(Exception):
    """Its message names the cause and the fix."""


def decode(data: bytes) -> str:
    marked = [name for mark, name in MARKS.items() if data.startswith(mark)]
    if not marked and b"\0" in data[:2]:
        marked = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    try:
        text = data.decode(marked[0] if marked else "utf-8")
    except UnicodeDecodeError as error:
        # Windows-1252 would garble a file that is UTF-8 but for a few bytes.
        if marked or not data.decode("utf-8", "ignore").isascii():
            raise BadInput(f"byte {error.start} is not valid {error.encoding}; save it as UTF-8") from error
        print("Note: the file is not UTF-8, so it is read as Windows-1252.")
        text = data.decode("cp1252", "replace")
    if "\0" in text:
        raise BadInput("it holds binary data; save it as UTF-8 text")
    return text


def split_rows(text: str, delimiter: str, quoted: bool = True) -> Rows:
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    rows: Rows = []
    line = 1
    try:
        for cells in reader:
            if len(cells) > 1 or "".join(cells).strip():
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(
            f'line {line} has a stray quote; close it, or write a quote in a cell as ""'
        ) from error
    for line, cells in rows:
        if len(cells) != len(rows[0][1]):
            raise BadInput(
                f"line {line} has {len(cells)} cells and the header on line {rows[0][0]} has "
                f"{len(rows[0][1])}; start with the header, give each row as many cells, "
                f"and quote those that hold {delimiter!r}"
            )
    return rows


def well_formed(text: str, delimiter: str, quoted: bool = True) -> Rows:
    """The rows if they all have the same several cells, else none."""
    try:
        rows = split_rows(text, delimiter, quoted)
    except BadInput:
        return []
    return rows if rows and len(rows[0][1]) > 1 else []


def csv_rows(text: str, usual: str) -> Rows:
    if declared := re.match(r'"?sep=(.)"?(?=[\r\n])', text):
        return split_rows(text[declared.end() :], declared[1])
    header, *rest = re.split(r"[\r\n]+", text.lstrip("\r\n "), maxsplit=1)
    unquoted = re.sub(r'"[^"]*"', "", header)
    candidates = sorted(
        (d for d in DELIMITERS if d in unquoted), key=lambda d: (d != usual, -header.count(d))
    )
    for delimiter in candidates:
        rows = well_formed(text, delimiter)
        if delimiter == "\t":
            # Many TSV files have no quoting, and there two stray quotes would swallow the rows between.
            rows = max(rows, well_formed(text, delimiter, quoted=False), key=len)
        if rows:
            return rows
    if not candidates and any(len(well_formed("".join(rest), d)) > 1 for d in DELIMITERS):
        raise BadInput("the first line has one cell and the others have more; start with the header")
    return split_rows(text, max(candidates, key=header.count, default=usual))


def read_csv(text: str, usual: str) -> pa.Table:
    """Every cell stays text, so that nothing is guessed about dates or leading zeros."""
    csv.field_size_limit(2**31 - 1)
    rows = csv_rows(text, usual)
    while rows and not any(rows[0][1]):
        del rows[0]
    if not rows:
        return pa.table({})
    (line, names), *body = rows
    if len(names) > 1 and not any(names[1:]):
        raise BadInput(f"line {line} looks like a title; start with a header that names the columns")
    columns = [pa.array([cells[i] for _, cells in body], pa.string()) for i in range(len(names))]
    return pa.table(columns, names=names)


def json_column(values: list[Any]) -> pa.Array:
    """Nested and mixed values become text."""
    kinds = {type(value) for value in values if value is not None}
    if kinds and (kinds == {bool} or kinds <= {int, float}):
        try:
            return pa.array(values)
        except (OverflowError, pa.ArrowInvalid):
            pass
    texts = [v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values]
    return pa.array(texts, pa.string())


def read_json(text: str) -> pa.Table:
    """Takes objects one after another, or arrays of them."""
    decoder, start, records, end = json.JSONDecoder(), re.compile(r"\S"), [], 0
    while found := start.search(text, end):
        try:
            value, end = decoder.raw_decode(text, found.start())
            more = value if isinstance(value, list) else [value]
            if not all(isinstance(record, dict) for record in more):
                raise ValueError("not an object")
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, found.start()) + 1
            raise BadInput(
                f"the JSON that starts on line {line} is malformed ({error}); "
                'write one object on each line, such as {"text": "..."}'
            ) from error
        records.extend(more)
    names = dict.fromkeys(name for record in records for name in record)
    try:
        return pa.table({name: json_column([record.get(name) for record in records]) for name in names})
    except UnicodeEncodeError as error:
        raise BadInput(f"{error.object[error.start]!a} is half of a character; remove it") from error


def read_parquet(path: Path) -> pa.Table:
    try:
        if not path.is_dir():
            return pq.ParquetFile(path).read()
        found = ds.dataset(path, partitioning="hive")
        # A dataset would take its columns from the first file alone.
        schemas = [found.schema, *(file.physical_schema for file in found.get_fragments())]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        return ds.dataset(path, schema=schema, partitioning="hive").to_table()
    except (pa.ArrowException, OSError) as error:
        raise BadInput(
            f"it cannot be read as Parquet ({error}); name a whole Parquet file, or a folder of nothing else"
        ) from error


def read(path: Path) -> pa.Table:
    suffix = path.suffix.lower()
    try:
        if not path.exists():
            raise BadInput(f"there is no such file; give an absolute path, or one from {Path.cwd()}")
        if path.is_dir() or suffix in (".parquet", ".parq", ".pq"):
            table = read_parquet(path)
        elif suffix in (".jsonl", ".ndjson", ".json"):
            table = read_json(decode(path.read_bytes()))
        elif suffix in (".csv", ".tsv", ".tab"):
            table = read_csv(decode(path.read_bytes()), "," if suffix == ".csv" else "\t")
        else:
            raise BadInput("its format is unknown; name a .parquet, .jsonl, .csv or .tsv file")
    except OSError as error:
        raise BadInput(f"{error.strerror}; name a file that you can read") from error
    if not table.num_rows:
        raise BadInput("it has no rows; name a file with at least one")
    return table


def is_text(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def text_column(table: pa.Table, wanted: str) -> int:
    """The position of the wanted column, or else of the one with the most text."""
    names = table.column_names
    texts = [i for i, kind in enumerate(table.schema.types) if is_text(kind)]
    if not texts:
        raise BadInput(f"none of its columns {names} holds text; name a file with a string column")
    if wanted:
        named = [i for i in texts if names[i] == wanted] or [
            i for i in texts if names[i].strip().casefold() == wanted.strip().casefold()
        ]
        if not named:
            raise BadInput(
                f"it has no text column {wanted!r}; set COLUMN to one of {[names[i] for i in texts]}"
            )
        texts = named
    return max(texts, key=lambda i: pc.sum(pc.binary_length(table[i].cast(pa.large_string()))).as_py() or 0)


def storable_names(names: list[str]) -> list[str]:
    """Lance refuses dots, backticks and some names with a leading underscore. Spark ignores case."""
    taken: dict[str, str] = {}
    for position, name in enumerate(names, 1):
        new = stem = re.sub(r"[.`]", "_", " ".join(name.split())).lstrip("_") or f"column_{position}"
        copies = 1
        while new.casefold() in taken:
            copies += 1
            new = f"{stem}_{copies}"
        taken[new.casefold()] = new
    return list(taken.values())


def prepare(table: pa.Table, wanted: str) -> tuple[pa.Table, str]:
    """The table with names and types that every Spark takes, and the name of the column to search."""
    searched, names, columns = text_column(table, wanted), storable_names(table.column_names), {}
    for old, name, column in zip(table.column_names, names, table.columns, strict=True):
        if name != old:
            print(f"Note: column {old!r} is stored as {name!r}.")
        plain = pa.types.is_signed_integer(column.type) or column.type in (pa.float32(), pa.float64())
        try:
            columns[name] = column if plain else column.cast(pa.large_string())
        except pa.ArrowException:
            print(f"Note: the demo leaves out column {old!r}, of type {column.type}.")
    return pa.table(columns), names[searched]


def function_reference(spark: SparkSession) -> pa.Table:
    registry = spark._jsparkSession.sessionState().functionRegistry()
    functions, rows = registry.listFunction().iterator(), []
    while functions.hasNext():
        info = registry.lookupFunction(functions.next()).get()
        rows.append({"name": info.getName(), "usage": " ".join((info.getUsage() or "").split())})
    return pa.Table.from_pylist(sorted(rows, key=lambda row: row["name"]))


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def cell(value: object) -> str:
    text = "NULL" if value is None else f"{value:.4f}" if isinstance(value, float) else str(value)
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    return text if len(text) <= SHOWN_CHARACTERS else text[: SHOWN_CHARACTERS - 3] + "..."


def run(spark: SparkSession, statement: str, **args: str) -> None:
    print(f"\n> {statement};", *(f"  -- :{name} is {value!r}" for name, value in args.items()), flush=True)
    # Spark binds no parameters under EXPLAIN, so the plan comes from the query's frame.
    query = statement.removeprefix("EXPLAIN ")
    frame = spark.sql(query, args=args or None)
    if query != statement:
        frame.explain()
    elif frame.columns:
        lines = [[cell(value) for value in row] for row in [frame.columns, *frame.collect()]]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        for line in lines:
            print("  ".join(map(str.ljust, line, widths)).rstrip())


def search(spark: SparkSession, folder: Path, table: pa.Table, column: str, query: str) -> None:
    pq.write_table(table, folder / "source.parquet")
    spark.read.parquet(str(folder / "source.parquet")).createTempView("source")
    others = [name for name in table.column_names if name != column][:SHOWN_COLUMNS]
    shown = ", ".join(map(quoted, [*others, column]))
    matches = f"FROM lance.db.docs WHERE lance_match({quoted(column)}, :q)"
    top = f"SELECT _score, {shown}\n  {matches}\n  ORDER BY _score DESC LIMIT 10"

    print(f"Searching column {column!r} of {table.num_rows:,} rows.")
    run(spark, "CREATE NAMESPACE lance.db")
    run(spark, "CREATE TABLE lance.db.docs AS SELECT * FROM source")
    run(spark, f"ALTER TABLE lance.db.docs CREATE INDEX text_idx USING fts ({quoted(column)})")
    run(spark, top, q=query)
    run(spark, f"SELECT count(*) AS matches {matches}", q=query)
    run(spark, f"EXPLAIN {top}", q=query)


def start(folder: Path) -> SparkSession:
    log_settings = folder / "log4j2.properties"
    log_settings.write_text(LOG_SETTINGS)
    more = {
        "spark.driver.extraJavaOptions": f"-Dlog4j2.configurationFile={log_settings.as_uri()}",
        # Spark would expand `${...}` in a column's name.
        "spark.sql.variable.substitute": "false",
    }
    return launch.start(folder, more)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    data, query, wanted = (os.environ.get(name, "") for name in ("DATA", "QUERY", "COLUMN"))
    try:
        prepared = prepare(read(Path(os.path.expanduser(data))), wanted) if data else None
        if data and not query:
            raise BadInput("there is nothing to look for; add QUERY='some words'")
        with tempfile.TemporaryDirectory(prefix="lancet-demo-") as name, start(Path(name)) as spark:
            table, column = prepared or prepare(function_reference(spark), wanted)
            search(spark, Path(name), table, column, query or DEFAULT_QUERY)
    except BadInput as error:
        sys.exit(" ".join(f"Cannot search {data or 'the function reference'}: {error}.".splitlines()))


if __name__ == "__main__":
    main()
