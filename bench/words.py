"""What counts as a word, and which terms Lance's analyser makes of it."""

import re
from collections import Counter
from collections.abc import Iterable

import lance
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# What Lance's default tokenizer takes for a word.
WORD = re.compile(r"[^\W_]+")
BYTE_OR_SPACE = np.array([byte if byte > 127 or chr(byte).isalnum() else 32 for byte in range(256)], np.uint8)


def terms(text: str) -> list[str]:
    return [token.text for token in lance.tokenize(text)]


def is_lost(word: str) -> bool:
    """No stop word, yet without a term, as `owned` is. Lancet refuses a query that has one."""
    return not terms(word) and bool(lance.tokenize(word, stem=False, max_token_length=None))


def findable(query: str) -> str:
    return WORD.sub(lambda word: "" if is_lost(word[0]) else word[0], query)


def spellings(texts: Iterable[pa.Array]) -> Counter[str]:
    """How often each word occurs. Arrow splits at ASCII first, because a regex on all text is slow."""
    runs = []
    for text in texts:
        nulls, offsets, data = text.buffers()
        spaced = pa.py_buffer(BYTE_OR_SPACE[np.frombuffer(data, np.uint8)])
        plain = pa.Array.from_buffers(text.type, len(text), [nulls, offsets, spaced], offset=text.offset)
        runs.append(pa.Table.from_struct_array(pc.ascii_split_whitespace(plain).flatten().value_counts()))
    totals = pa.concat_tables(runs).group_by("values", use_threads=False).aggregate([("counts", "sum")])
    found: Counter[str] = Counter()
    for run, count in zip(totals["values"].to_pylist(), totals["counts_sum"].to_pylist(), strict=True):
        for word in WORD.findall(run):
            found[word] += count
    return found
