"""Faiss on two cores, with its default training."""

from typing import NamedTuple

import faiss
import numpy as np

from .measure import CORES

NAME = f"Faiss {faiss.__version__}"


class Neighbours(NamedTuple):
    """A row for each query, nearest first. The distances are squared."""

    distances: np.ndarray
    ids: np.ndarray


class Faiss:
    def __init__(self, vectors: np.ndarray, lists: int | None = None, probes: int = 1) -> None:
        """Without lists, searches are exact."""
        faiss.omp_set_num_threads(CORES)
        self._index: faiss.Index = faiss.IndexFlatL2(vectors.shape[1])
        if lists:
            inverted = faiss.IndexIVFFlat(self._index, vectors.shape[1], lists)
            inverted.train(vectors)
            inverted.nprobe = probes
            self._index = inverted
        self._index.add(vectors)

    def nearest(self, queries: np.ndarray) -> Neighbours:
        return Neighbours(*self._index.search(queries, 10))
