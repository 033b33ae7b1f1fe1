"""Recode a matrix of small whole numbers by table, all columns at once."""

from typing import Any, Self

import numpy as np

from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_blocks

_VALUE_COST = 5


class SmallIntegers:
    """`occurs` says, as columns x values, which of the numbers from 0 each column holds."""

    def __init__(self, X: Array, span: int) -> None:
        self.X, self.occurs = X, np.zeros((X.shape[1], span), bool)
        self._offsets = np.arange(X.shape[1]) * span

    @classmethod
    def of(cls, table: Any) -> Self | None:
        """Return None for any other table, such as one with gaps or with columns of two types."""
        if not isinstance(table, np.ndarray):
            dtype, *others = set(table.schema.values())
            return cls.of(table.to_numpy()) if dtype.is_numeric() and not others else None
        if type(table) is not np.ndarray or table.dtype.kind not in "iuf":
            return None
        if not (table.min() >= 0 and (high := table.max().item()) < max(len(table), 256)):
            return None
        found = cls(table, int(high) + 1)
        return found if all(found._each_block(found._note)) else None

    def values(self, column: int) -> list:
        """Return those that a column holds, ascending and in its own type."""
        return self.occurs[column].nonzero()[0].astype(self.X.dtype).tolist()

    def recoded(self, codes: list[int]) -> Array:
        """`codes` has one for each of the values of each column in turn."""
        book, out = np.zeros(self.occurs.size), np.empty(self.X.shape)
        book[self.occurs.reshape(-1)] = codes
        self._each_block(lambda rows: book.take(self._places(rows), out=out[rows], mode="clip"))
        return out

    def _note(self, rows: slice) -> bool:
        self.occurs.reshape(-1)[self._places(rows)] = True
        return self.X.dtype.kind != "f" or np.array_equal(np.trunc(self.X[rows]), self.X[rows])

    def _places(self, rows: slice) -> Array:
        places = self.X[rows].astype(np.intp, order="C")
        places += self._offsets
        return places

    def _each_block(self, work: Any) -> list:
        return run_blocks(work, len(self.X), _VALUE_COST * self.X.shape[1])
