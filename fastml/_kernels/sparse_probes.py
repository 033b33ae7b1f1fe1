"""Make sparse rows ready to search posting lists with."""

from typing import NamedTuple

from fastml._kernels.checks import LARGEST_VALUE
from fastml._kernels.collect import Collector, Visibility, sort_groups
from fastml._kernels.overlaps import InnerProduct
from fastml._kernels.postings import Postings, Probes, Scratch, measure_rows, search
from fastml._kernels.sparse import Csr
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import select, unsigned


class Prepared(NamedTuple):
    """The memory of `Probes`, and for each entry the negated length of its list."""

    starts: Output
    numbers: Output
    values: Output
    sizes: Output
    longest_first: Output
    keys: Output


@kernel
def prepare(
    metric: InnerProduct, columns: Array, list_starts: Array, rows: Csr, out: Prepared
) -> None:
    for p in range(len(rows.starts)):
        out.starts[p] = rows.starts[p]
    for at in range(rows.starts[-1]):
        number, size = 0, len(columns)
        while size > 1:
            middle = number + (size >> 1)
            number = select(columns[unsigned(middle)] <= rows.columns[at], middle, number)
            size -= size >> 1
        is_known = size > 0 and columns[number] == rows.columns[at]
        out.numbers[at], out.values[at] = number if is_known else -1, rows.values[at]
        out.keys[at] = list_starts[number] - list_starts[number + 1] if is_known else 0
        out.longest_first[at] = at
    sort_groups(out.starts, out.longest_first, out.keys)
    measure_rows(metric, Csr(out.starts, out.numbers, out.values), out.sizes)


class Finder(NamedTuple):
    metric: InnerProduct
    columns: Array
    inverted: Postings
    visibility: Visibility
    prepared: Prepared
    probes: Probes  # the same memory
    scratch: Scratch
    n_columns: int

    @helper
    def find(self, query: Csr, nearest: Collector) -> bool:
        count, before = len(query.values), -1
        if len(query.starts) != 2 or count > len(self.prepared.values):
            return False
        is_sound = query.starts[0] == 0 and query.starts[1] == len(query.columns) == count
        for at in range(count if is_sound else 0):
            is_sound &= before < query.columns[at] < self.n_columns
            is_sound &= abs(query.values[at] * 1.0) <= LARGEST_VALUE
            before = query.columns[at]
        if is_sound:
            prepare(self.metric, self.columns, self.inverted.lists.starts, query, self.prepared)
            search(self.metric, self.inverted, self.visibility, self.probes, self.scratch, nearest)
        return is_sound
