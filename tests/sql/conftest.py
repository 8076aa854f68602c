import itertools
from collections import defaultdict
from pathlib import Path

import pytest
from support import Db

import launch

NUMBERS = itertools.count()


def pytest_collection_modifyitems(items):
    cases = defaultdict(itertools.count)
    for item in items:
        is_left_out = item.get_closest_marker("sampled") and next(cases[item.function]) % 3
        if is_left_out and not item.get_closest_marker("core"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    settings = {
        "spark.sql.session.timeZone": "UTC",
        "spark.driver.memory": "3g",
        "spark.python.daemon.module": "quick_daemon",
        "spark.executorEnv.PYTHONPATH": str(Path(__file__).parent),
    }
    session = launch.start(tmp_path_factory.mktemp("spark"), settings)
    session.sql("CREATE NAMESPACE lance.db")
    yield session
    session.stop()


@pytest.fixture
def db(spark):
    """SQL helpers, in which `{t}` is a table name of this test's own."""
    helper = Db(spark, f"lance.db.t{next(NUMBERS)}")
    yield helper
    helper.restore()


@pytest.fixture
def by_path(spark, tmp_path):
    """The same, for a table that pylance can make or change at `db.path`."""
    helper = Db(spark, f"lance.`{tmp_path}/t.lance`", str(tmp_path / "t.lance"))
    yield helper
    helper.restore()
