"""Rows in parts, and statistics that are merged over them.

A driver that reads its rows only through `Parts` runs unchanged on a cluster. Here there is one
part; fastml.distributed has the kind whose parts lie on workers. `work` is called as
`work(part, *args)`. It may keep things in the part to save time, but its result must follow from
its arguments, since a part that was lost is made anew.
"""

import operator
from collections.abc import Callable
from typing import Any


class Parts:
    def __init__(self, whole: Any) -> None:
        self._whole = whole

    def each(self, work: Callable, *args: Any) -> list:
        """Return the result for each part, in the order of the rows."""
        return [work(self._whole, *args)]

    def merged(self, merge: Callable, work: Callable, *args: Any) -> Any:
        """Return the results as one, by `merge(earlier, later)`."""
        return work(self._whole, *args)

    def total(self, work: Callable, *args: Any) -> Any:
        """Add up results that are tuples, place by place."""
        return self.merged(add_places, work, *args)


def add_places(first: tuple, second: tuple) -> tuple:
    return tuple(map(operator.add, first, second))
