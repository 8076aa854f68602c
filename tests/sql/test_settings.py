"""Settings and options are as the docs list them, and those that cannot work say so."""

import inspect
import re
from pathlib import Path

import lance
import pytest

ROOT = Path(__file__).parents[2]
CORE = ROOT / "native/core/src"
PREFIX = "spark.lancet."


def documented(section):
    """Each name in a section's first table, and its default."""
    text = (ROOT / "docs/configuration.md").read_text().split(f"\n## {section}\n")[1]
    return names_and_defaults(re.search(r"(\|.*\n)+", text)[0].splitlines()[2:])


def names_and_defaults(lines):
    rows = [line.split("|") for line in lines]
    return {name: as_value(row[2]) for row in rows for name in re.findall("`(.+?)`", row[1])}


def as_value(text):
    text = text.strip(" `").lower()
    if size := re.fullmatch(r"([\d,]+)([kmg]?)", text):
        return int(size[1].replace(",", "")) << 10 * ["", "k", "m", "g"].index(size[2])
    return text


def rust_value(expression, source):
    """A constant is that of `source`, or else the only public one of its name."""
    if re.fullmatch("[A-Z_]+", expression):
        definition = rf"const {expression}: \w+ = (.*);"
        sources = "".join(file.read_text() for file in CORE.rglob("*.rs"))
        [value] = re.findall(definition, source) or re.findall(f"pub {definition}", sources)
        return rust_value(value, source)
    if shift := re.fullmatch(r"(\d+) << (\d+)", expression):
        return int(shift[1]) << int(shift[2])
    if field := re.match(r"defaults\.(\w+)", expression):
        return inspect.signature(lance.write_dataset).parameters[field[1]].default
    return as_value(expression.split("::")[-1].strip('"'))


def rust_options(*files):
    """Each option that the files take, and the default that follows it, or None."""
    found = {}
    for file in files:
        source = re.sub(r"\s*\n\s*(?=\.)", "", (CORE / file).read_text())
        for take in re.finditer(
            r'(?:options|\?)\.(?:text|take|flag|count|number|bytes|choice)\("(.+?)"', source
        ):
            rest = source[take.end() :]
            default = re.match(r'.*?\.(?:unwrap_or|map_or)\(("[^"]*"|[^,)]*)', rest)
            default = default or re.match(r".*\{\n(?:.*=>.*\n)*? *_ => (.*),", rest)
            found[take[1]] = default and rust_value(default[1], source)
    return found


def jvm_sources():
    files = [file for kind in ["java", "scala"] for file in ROOT.glob(f"*/src/**/*.{kind}")]
    return "".join(file.read_text() for file in files)


def assert_defaults(docs, code):
    stated = {name: default for name, default in code.items() if default is not None}
    assert stated and {name: docs.get(name) for name in stated} == stated


def test_the_docs_list_every_setting_with_its_default(db):
    docs = {name.removeprefix(PREFIX): default for name, default in documented("Spark settings").items()}
    db.create([(1, "fox")])
    db.set(PREFIX + "unknown", "1")
    accepted = re.search(r"The options are ([\w., ]+)", str(db.fails("SELECT * FROM {t}")))[1].split(", ")
    code, jvm = rust_options("base/settings.rs"), jvm_sources()
    assert set(docs) == set(accepted) == set(code)
    assert_defaults(docs, code)
    # The library would refuse a key that only the JVM knows.
    keys = set(re.findall(r'(?:PREFIX \+ "|"spark\.lancet\.)(\w[\w.]*)"', jvm))
    assert {name for name, default in code.items() if default is None} <= keys <= set(docs)
    assert_defaults(docs, dict(re.findall(r'PREFIX \+ "([\w.]+)",\s*(?:System.getProperty\()?"(.*?)"', jvm)))


def test_the_docs_list_every_jvm_flag():
    flags = set(re.findall(r'(?:getBoolean|getInteger|getProperty)\("(lancet\.[\w.]+)"', jvm_sources()))
    assert flags == set(re.findall(r"-D(lancet\.[\w.]+)", (ROOT / "docs/configuration.md").read_text()))


@pytest.mark.parametrize(
    ("section", "files"),
    [
        ("Catalog options", ["catalog/options.rs", *(CORE / "catalog/kinds").glob("*.rs")]),
        ("Read options", ["catalog/load.rs", "scan/options.rs"]),
        ("Write options", ["write/options.rs"]),
    ],
)
def test_the_docs_list_every_option_with_its_default(section, files):
    docs, code = documented(section), rust_options(*files)
    if section == "Catalog options":
        pages = "".join((ROOT / f"docs/{page}.md").read_text() for page in ["catalogs", "metastores"])
        for rows in re.findall(r"\| Option \| Default .*\n.*\n((?:\|.*\n)+)", pages):
            docs |= names_and_defaults(rows.splitlines())
    if section == "Read options":
        code |= re.findall(r'options\.getBoolean\("(\w+)", (\w+)\)', jvm_sources())
        # It is read only to refuse it.
        del code["executor_credential_refresh"]
    # Spark and Lancet set these themselves.
    code = {name: default for name, default in code.items() if not re.match(r"path|lancet\.", name)}
    assert set(code) - set(docs) == set()
    assert_defaults(docs, code)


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
