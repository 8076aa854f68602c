"""Spark's Python daemon, except that a worker does not list Spark's archives again for each task.

Before Python 3.13 that takes longer than most of the tests' tasks do.
"""

import zipimport

from pyspark import daemon

if __name__ == "__main__":
    zipimport.zipimporter.invalidate_caches = lambda self: None
    daemon.manager()
