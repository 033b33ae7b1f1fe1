"""A small fitted model of each class. Run this file to save them in the current format."""

from pathlib import Path

import numpy as np
import traits
from support import ESTIMATORS, INDEXES, make

import fastml
from fastml._core.archive import FORMAT_VERSION
from fastml.index._approximate import ApproximateIndex

SAVED = Path(__file__).with_name("saved")
X = (np.arange(120.0) ** 2 % 101).reshape(40, 3)
CLASSES = ESTIMATORS + INDEXES


def sample(cls):
    if issubclass(cls, ApproximateIndex):  # enough rows for it to be more than an exact index
        return cls(np.vstack([X, np.arange(4100)[:, None] ** 2 % [251, 241, 239]]))
    if cls in INDEXES:
        return cls(X, ids=np.arange(40) * 3)
    params = {"init": X[:8]} if cls.__name__ == "KMeans" else {}
    return make(cls, **params).fit(X, traits.of(cls).target(X.argmax(1)))


if __name__ == "__main__":
    folder = SAVED / str(FORMAT_VERSION)
    folder.mkdir(parents=True, exist_ok=True)
    for cls in CLASSES:
        if not (path := folder / f"{cls.__name__}.fastml").exists():
            fastml.save(sample(cls), path)
