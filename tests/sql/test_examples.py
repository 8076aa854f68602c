import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.core
def test_hard_negatives(db):
    runpy.run_path(str(EXAMPLES / "hard_negatives.py"))["main"]([])
    rows = db("SELECT question, place, passage FROM lance.examples.negatives ORDER BY ALL")
    assert rows == [(1, 1, 2), (1, 2, 3), (2, 1, 5)]
