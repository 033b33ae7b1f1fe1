"""Entropy, and what an attribute tells of a class, in bits."""

from typing import Any

import numpy as np

from fastml._core.raw_columns import Column, one_column
from fastml._core.targets import check_weights
from fastml._runtime.kinds import Array


def entropy(labels: Any, *, sample_weight: Any = None) -> float:
    """Return the entropy of some labels, in bits. Missing is a value like any other."""
    codes = _codes(labels, "labels")
    return _entropy(codes, check_weights(sample_weight, len(codes)))


def information_gain(attribute: Any, labels: Any, *, sample_weight: Any = None) -> float:
    """Return by how many bits the entropy of the labels falls once the attribute is known.

    Each distinct value of the attribute is a branch, and so is a missing one. For a threshold on
    numbers, pass `x > threshold`.
    """
    return _gain(attribute, labels, sample_weight)[0]


def gain_ratio(attribute: Any, labels: Any, *, sample_weight: Any = None) -> float:
    """Return the information gain over the attribute's own entropy, or 0 if it has one value."""
    gain, own = _gain(attribute, labels, sample_weight)
    return gain / own if own else 0.0


def _gain(attribute: Any, labels: Any, sample_weight: Any) -> tuple[float, float]:
    branches, classes = _codes(attribute, "attribute"), _codes(labels, "labels")
    if len(branches) != len(classes):
        raise ValueError(f"attribute has {len(branches)} values, and labels has {len(classes)}.")
    weights = check_weights(sample_weight, len(classes))
    pairs = Column(branches * (classes.max() + 1) + classes, "").factorised()[1]
    own = _entropy(branches, weights)
    return max(own + _entropy(classes, weights) - _entropy(pairs, weights), 0.0), own


def _codes(values: Any, name: str) -> Array:
    return one_column(values, name).factorised()[1].astype(np.int64) + 1


def _entropy(codes: Array, weights: Array) -> float:
    totals = np.bincount(codes, weights)
    shares = totals[totals > 0] / totals.sum()
    return float(-(shares * np.log2(shares)).sum()) + 0.0
