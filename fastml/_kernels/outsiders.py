"""A collector that keeps, for groups of rows, the cheapest link to a row of another group."""

from typing import NamedTuple

from fastml._kernels.kd_build import LEAF, middle
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import UP, unsigned


class Outsiders(NamedTuple):
    """A link between rows a and b costs their reduced distance / (shares[a] + shares[b]).

    A KD-tree asks about a node by naming its lowest row, so shares must not rise with the row.
    `groups` and `shares` hold n more entries, in which row n + i stands for a node whose lowest row
    is i and whose rows are of several groups.
    """

    groups: Array
    shares: Array
    largest_share: float
    probes: Array  # the row of each probe
    slots: Array  # where each probe keeps its best link; probes of one group may share a slot
    costs: Output
    links: Output

    @helper
    def limit(self, probe: int) -> float:
        return self.reach(probe, self.largest_share) * UP

    @helper
    def row_limit(self, row: int) -> float:
        return 0.0

    @helper
    def wants(self, probe: int, row: int, distance: float) -> bool:
        is_outside = self.groups[unsigned(row)] != self.groups[self.row_of(probe)]
        is_near = distance < self.reach(probe, self.shares[unsigned(row)])
        return is_near & (is_outside | (row == 0))  # a tree calls its root row 0

    @helper
    def keep(self, probe: int, row: int, distance: float) -> None:
        if self.groups[unsigned(row)] == self.groups[self.row_of(probe)]:
            return
        slot = unsigned(self.slots[unsigned(probe)])
        self.costs[slot] = distance / (self.shares[self.row_of(probe)] + self.shares[unsigned(row)])
        self.links[slot, 0], self.links[slot, 1] = self.probes[unsigned(probe)], row

    @helper
    def row_of(self, probe: int) -> int:
        return unsigned(self.probes[unsigned(probe)])

    @helper
    def reach(self, probe: int, share: float) -> float:
        cost = self.costs[unsigned(self.slots[unsigned(probe)])]
        return cost * (self.shares[self.row_of(probe)] + share)


@kernel
def mark_mixed(nodes: Array, rows: Array, groups: Array, own: Output, first_rows: Output) -> None:
    """Add n to the first row of each child that holds several groups. Nodes come from below."""
    for node in range(len(nodes)):
        at = middle(nodes[node, 0], nodes[node, 1])
        for child in range(2):
            low, high = (at, nodes[node, 1] + 0) if child else (nodes[node, 0] + 0, at)
            group = groups[rows[low * LEAF]]
            if high - low > 1:
                below = own[middle(low, high)]
                is_mixed = below[0] != group or below[1] != group
            else:
                is_mixed = False
                for row in rows[low * LEAF : high * LEAF]:
                    is_mixed |= groups[unsigned(row)] != group
            own[at, child] = -1 if is_mixed else group
            first_rows[at, child] += is_mixed * len(rows)
