import runpy
from pathlib import Path

import pytest
from support import Db

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.core
def test_hard_negatives(db):
    runpy.run_path(str(EXAMPLES / "hard_negatives.py"))["main"]([])
    rows = db("SELECT question, place, passage FROM lance.examples.negatives ORDER BY ALL")
    assert rows == [(1, 1, 2), (1, 2, 3), (2, 1, 5)]


def test_the_daily_pipeline(db, tmp_path, capsys):
    example, docs = runpy.run_path(str(EXAMPLES / "daily_pipeline.py")), Db(db.spark, f"{db.t}_docs")

    def run_day():
        example["main"]([db.t, docs.t, str(tmp_path)])
        assert all(vector == example["embed"](body) for _, body, vector in docs.rows())
        assert [own["indexed_percent"] for own in docs.indexes().values()] == [100, 100]
        return capsys.readouterr().out.strip()

    db.create([(1, "red fox"), (2, "grey owl"), (3, "old oak")])
    assert run_day() == "Embedded 3 rows."
    db.append([(4, "tall elm"), (5, "")])
    docs("ALTER TABLE {t} UPDATE COLUMNS body FROM (SELECT 2 AS id, 'barn owl' AS body) ON id")
    with pytest.raises(SystemExit, match="1 rows have no usable embedding"):
        run_day()
    assert docs.ids("embedding IS NULL") == [4, 5]
    docs("DELETE FROM {t} WHERE id = 5")
    assert run_day() == "Embedded 2 rows."
    near = f"array{tuple(example['embed']('tall elm'))}"
    assert docs(f"SELECT id FROM HYBRID_SEARCH('{{t}}', {near}, 'elm', 1)") == [(4,)]
