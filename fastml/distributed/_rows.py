"""Checked partitions, and what a fit must know of all of them before it starts."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._core import targets
from fastml._core.matrices import as_numbers
from fastml._core.roles import as_columns
from fastml._runtime.kinds import Array
from fastml.distributed._cluster import WorkerParts
from fastml.distributed._partitions import Partition, Partitions


class Block(NamedTuple):
    """A checked partition."""

    start: int
    X: Any
    y: Any
    weights: Array
    is_weighted: bool
    given: Partition

    @property
    def weights_if_any(self) -> Array | None:
        return self.weights if self.is_weighted else None


class Census(NamedTuple):
    """What a block holds."""

    weight: float
    dtype: np.dtype | None
    y_shape: tuple[int, ...]  # of one row
    classes: list[Array]  # of each output
    totals: list[Array]  # of those classes' weights


class Rows(NamedTuple):
    blocks: WorkerParts
    shape: tuple[int, int]
    names: list[str] | None
    census: list[Census]

    @property
    def weight(self) -> float:
        return sum(own.weight for own in self.census)

    @property
    def weighty(self) -> WorkerParts:
        """The blocks in which some row has weight."""
        return self.blocks.only(own.weight > 0 for own in self.census)

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*{own.dtype for own in self.census})

    def classes(self, output: int = 0) -> Array:
        seen = [own.classes[output] for own in self.census]
        for own in seen:
            targets.check_same_kind(seen[0], own)
        return targets.encode_labels(np.concatenate(seen))[0]

    def class_totals(self, classes: Array) -> Array:
        """Return the weight of each class in each block."""
        totals = np.zeros((len(self.census), len(classes)))
        for row, own in zip(totals, self.census, strict=True):
            row[targets.known_codes(own.classes[0], classes)] = own.totals[0]
        return totals


def read_rows(
    given: Partitions, check_X: Callable, check_y: Callable | None = None, labelled: bool = False
) -> Rows:
    """The checks are called as `check_X(X)` and `check_y(y, n_rows)`."""
    blocks = given.parts.derive(_checked, check_X, check_y)
    rows = Rows(blocks, given.shape, given.names, blocks.each(_census, labelled))
    if not rows.weight:
        targets.check_weights(0, 1)  # which says that all are zero
    return rows


def read_labelled(given: Partitions, check_X: Callable, model: Any) -> Rows:
    """Read rows that have one label each."""
    return read_rows(given, check_X, functools.partial(_labels, type(model).__name__), True)


def _labels(owner: str, y: Any, n_rows: int) -> Array:
    return targets.single_output(targets.check_labels(y, n_rows, owner))


def _checked(part: Partition, check_X: Callable, check_y: Callable | None) -> Block:
    with part.naming_errors():
        X, y = check_X(part.X), check_y(part.y, part.n_rows) if check_y else None
        is_weighted = part.sample_weight is not None
        weights = as_numbers(part.sample_weight, "sample_weight") if is_weighted else None
        if weights is not None and weights.ndim < 2 and not weights.any():
            return Block(part.start, X, y, np.zeros(part.n_rows), True, part)
        return Block(
            part.start, X, y, targets.check_weights(weights, part.n_rows), is_weighted, part
        )


def _census(block: Block, labelled: bool) -> Census:
    coded = list(map(targets.encode_labels, as_columns(block.y).T)) if labelled else []
    return Census(
        float(block.weights.sum()),
        getattr(block.X, "dtype", None),
        np.shape(block.y)[1:],
        [classes for classes, _ in coded],
        [np.bincount(codes, block.weights) for _, codes in coded],
    )


def refuse(model: Any, **is_set: Any) -> None:
    """Refuse the parameters that a fit on a cluster cannot honour."""
    for name in filter(is_set.get, is_set):
        raise ValueError(
            f"{type(model).__name__} cannot be fitted on a cluster with "
            f"{name}={getattr(model, name)!r}. Leave {name} at its default."
        )
