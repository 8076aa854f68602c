"""datatrove's n-gram filter in one process, with packages of its own: datatrove_peer.py ITEMS ROWS N.

It prints its time and the rows that it drops. datatrove's indexer needs lighteval, so this makes the index.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from datatrove.data import Document
from datatrove.pipeline.decont import NGramsDecontConfig, NGramsDecontFilter
from datatrove.utils.text import TextNormConfig, ngrams, simplify_text


def main(items: Path, rows: Path, n: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        # Numbers stay as they are, as in OVERLAP_JOIN.
        config = NGramsDecontConfig(n_grams=n, norm_config=TextNormConfig(norm_numbers=False))
        step = NGramsDecontFilter(folder, config)
        texts = (simplify_text(item, config.norm_config) for item in json.loads(items.read_text()))
        runs = (run for text in texts for run in ngrams(step.tokenizer.word_tokenize(text), n))
        np.array([step.hash_func(" ".join(run)) for run in runs], np.uint64).tofile(
            f"{folder}/a.index.hashes"
        )
        step.load_index_hashes()
    documents = [Document(text, key) for key, text in json.loads(rows.read_text())]
    started = time.perf_counter()
    dropped = [document.id for document in documents if step.filter(document) is not True]
    print(json.dumps([time.perf_counter() - started, dropped]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
