"""Find the paragraphs that best match some words: python examples/text_search.py [words [file]]

Without a file, it searches the language reference that comes with Python.
"""

import re
import sys
import textwrap
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import scipy.sparse as sp

from fastml.index import build_index

query = sys.argv[1] if len(sys.argv) > 1 else "finally clause re-raises the saved exception"
text = Path(sys.argv[2]).read_text() if len(sys.argv) > 2 else "\n\n".join(topics.values())
paragraphs = list(dict.fromkeys(" ".join(each.split()) for each in text.split("\n\n")))


def words(text):
    return re.findall(r"\w+", text.lower())


columns = {word: j for j, word in enumerate(dict.fromkeys(words(text)))}


def count_words(texts):
    cells = [(i, columns[w]) for i, each in enumerate(texts) for w in words(each) if w in columns]
    places = np.array(cells, int).reshape(-1, 2).T
    return sp.csr_array((np.ones(len(cells)), places), (len(texts), len(columns)))


# tf-idf: a word counts for more where few paragraphs have it.
counts = count_words(paragraphs)
rarity = np.log1p(len(paragraphs) / (counts > 0).sum(axis=0))
index = build_index(counts.sqrt() * rarity, metric="cosine")

distances, ids = index.search(count_words([query]) * rarity, k=min(3, len(paragraphs)))
print(f"{index}, asked for {query!r}:")
for distance, row in zip(distances[0], ids[0], strict=True):
    print(f"{1 - distance:.2f}  {textwrap.shorten(paragraphs[row], 200)}")
