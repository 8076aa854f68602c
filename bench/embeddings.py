"""Seeded vectors in overlapping clusters, so that an inverted file misses some true neighbours."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa

DIMENSIONS = 128
# As with real embeddings, most of the variance lies in fewer dimensions than are stored.
INNER_DIMENSIONS = 24
CLUSTERS = 1000
# The deviations within a cluster and outside the inner dimensions, where that of the centres is 1.
SPREAD, NOISE = 0.8, 0.05
FULL_ROWS, FULL_LISTS, FULL_PROBES = 500_000, 512, 16
BATCH_ROWS = 8192
FRAGMENTS = 8
SCHEMA = pa.schema({"id": pa.int64(), "vector": pa.list_(pa.float32(), DIMENSIONS)})


def draw(rng: np.random.Generator, count: int) -> np.ndarray:
    fixed = np.random.default_rng(0)
    centres = fixed.standard_normal((CLUSTERS, INNER_DIMENSIONS), np.float32)
    axes = np.linalg.qr(fixed.standard_normal((DIMENSIONS, INNER_DIMENSIONS), np.float32))[0].T
    inner = centres[rng.integers(CLUSTERS, size=count)]
    inner += SPREAD * rng.standard_normal(inner.shape, np.float32)
    return inner @ axes + NOISE * rng.standard_normal((count, DIMENSIONS), np.float32)


def column(vectors: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(vectors.ravel(), DIMENSIONS)


@dataclass(frozen=True)
class Embeddings:
    rows: int

    @property
    def lists(self) -> int:
        return min(FULL_LISTS, round(FULL_LISTS * math.sqrt(self.rows / FULL_ROWS)))

    @property
    def probes(self) -> int:
        return min(FULL_PROBES, self.lists // 4)

    def batches(self) -> Iterator[np.ndarray]:
        rng = np.random.default_rng(1)
        return (draw(rng, min(BATCH_ROWS, self.rows - first)) for first in range(0, self.rows, BATCH_ROWS))

    def write(self, path: Path) -> None:
        """A table in which a vector's id is its position."""
        batches = (
            pa.record_batch([number * BATCH_ROWS + np.arange(len(vectors)), column(vectors)], SCHEMA)
            for number, vectors in enumerate(self.batches())
        )
        reader = pa.RecordBatchReader.from_batches(SCHEMA, batches)
        lance.write_dataset(reader, path, max_rows_per_file=-(-self.rows // FRAGMENTS))
