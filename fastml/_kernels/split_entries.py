"""Turn a node's rows into entries: their targets once, and then their keys for each column."""

from typing import NamedTuple

from fastml._kernels.ranks import BYTE
from fastml._kernels.split_gains import (
    COUNT,
    FALL,
    FIRST_SLOT,
    MEAN,
    RISE,
    WEIGHT,
    Node,
    information,
)
from fastml._kernels.split_thresholds import Entries, Span, add_entries
from fastml._runtime.kernel import helper
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import (
    lanes,
    load,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    splat,
    store,
    unsigned,
    zeros,
)

_NO_KEY = 2**31 - 1


class Labels(NamedTuple):
    codes: Array  # outputs x rows; no two outputs share a code
    totals: Output  # 1 x slots x 5: four sums, zero between uses, and the node's own slot

    @helper
    def describe(
        self, rows: Array, weights: Array, uses_logs: int, entries: Entries, terms: Output
    ) -> tuple[int, float, float]:
        """Return the number of terms, the weight and the weighted impurity."""
        totals, n_outputs = self.totals[0], len(self.codes)
        for output in range(n_outputs):
            codes, slots, amounts = (
                self.codes[output],
                entries.slots[output],
                entries.amounts[output],
            )
            for i in range(len(rows)):
                row = unsigned(rows[i])
                slots[i], amounts[i] = FIRST_SLOT + codes[row], weights[row]
                entries.keys[i] = i & 3  # four sums of each class do not wait for each other
        add_entries(entries, n_outputs, len(rows), 0, 0, 1, self.totals)

        # Only the classes that occur get terms.
        n_terms, weight, impurity = 0, 0.0, 0.0
        for slot in range(FIRST_SLOT, len(totals)):
            own = totals[slot]
            terms[n_terms, MEAN] = total = (own[0] + own[1]) + (own[2] + own[3])
            own[0], own[1], own[2], own[3], own[4] = 0.0, 0.0, 0.0, 0.0, FIRST_SLOT + n_terms
            n_terms, weight = n_terms + (total > 0), weight + total
        weight /= n_outputs
        if n_terms == n_outputs:
            return 0, weight, 0.0
        for term in range(n_terms):
            share = terms[term, MEAN] / weight
            terms[term, MEAN], terms[term, RISE], terms[term, FALL] = share, 1 - share, share
            impurity += information(share) if uses_logs else share * (1 - share)
        for output in range(n_outputs if FIRST_SLOT + n_terms < len(totals) else 0):
            slots = entries.slots[output]
            for i in range(len(rows)):
                slots[i] = int(totals[unsigned(slots[i]), 4])
        return n_terms, weight, impurity * weight

    @helper
    def layout(self, n_terms: int) -> tuple[int, int, int, int]:
        """Return whether there are classes, and the numbers of outputs, channels and slots."""
        return 1, len(self.codes), len(self.codes), FIRST_SLOT + n_terms


class Values(NamedTuple):
    values: Array  # outputs x rows

    @helper
    def describe(
        self, rows: Array, weights: Array, uses_logs: int, entries: Entries, terms: Output
    ) -> tuple[int, float, float]:
        n_outputs = len(self.values)
        own_weights, weight = entries.amounts[n_outputs], 0.0
        for i in range(len(rows)):
            entries.slots[n_outputs, i], own_weights[i] = WEIGHT, weights[unsigned(rows[i])]
            weight += own_weights[i]
        impurity = 0.0
        for output in range(n_outputs):
            values, amounts = self.values[output], entries.amounts[output]
            origin = values[rows[0]]
            total = low = high = 0.0
            for i in range(len(rows)):
                amounts[i] = value = values[unsigned(rows[i])] - origin
                total += own_weights[i] * value
                low, high = minimum(low, value), maximum(high, value)
            mean, squares = total / weight, 0.0
            for i in range(len(rows)):
                deviation = amounts[i] - mean
                entries.slots[output, i] = FIRST_SLOT + 2 * output + (deviation < 0)
                amounts[i] = own_weights[i] * deviation
                squares += amounts[i] * deviation
            terms[output, MEAN] = origin + mean
            terms[output, RISE], terms[output, FALL] = high - mean, mean - low
            # Pearson's statistic is no less than half the deviance, and a bound is enough here.
            impurity += squares / (origin + mean) if uses_logs and squares else squares
        return (n_outputs if impurity > 0 else 0), weight, impurity

    @helper
    def layout(self, n_terms: int) -> tuple[int, int, int, int]:
        return 0, n_terms, n_terms + 1, FIRST_SLOT + 2 * n_terms


@helper
def add_count_channel(entries: Entries, channel: int, size: int) -> None:
    for i in range(size):
        entries.slots[channel, i], entries.amounts[channel, i] = COUNT, 1.0


@helper
def _span(keys: Output, count: int) -> Span:
    store(keys, count, splat(keys, 0))
    lows = highs = zeros(keys)
    lows = present_lows = lows + _NO_KEY
    for at in range(0, count, lanes(keys)):
        some = load(keys, at)
        lows, highs = minimum(lows, some), maximum(highs, some)
        present_lows = minimum(present_lows, (some - 1) & _NO_KEY)  # 0 wraps round to the top
    return Span(count, reduce_min(present_lows) + 1, reduce_max(highs) + 0, reduce_min(lows) == 0)


class DenseColumns(NamedTuple):
    """Its entries are the node's own."""

    narrow: Array
    wide: Array
    lowest: Array
    n_keys: Array

    @helper
    def enter(self, rows: Array, entries: Entries, node: Node, share: float) -> None:
        pass

    @helper
    def gather(self, column: int, rows: Array, entries: Entries, node: Node, out: Entries) -> Span:
        if self.n_keys[column] <= BYTE:
            _take(self.narrow[column], self.lowest[column], rows, out.keys)
        else:
            _take(self.wide[column], self.lowest[column], rows, out.keys)
        return _span(out.keys, len(rows))

    @helper
    def spread(self, size: int, gathered: Array, keys: Output) -> None:
        pass


@helper
def _take(column: Array, lowest: int, rows: Array, keys: Output) -> None:
    for i in range(len(rows)):
        keys[i] = column[unsigned(rows[i])] + lowest


class SparseKeys(NamedTuple):
    starts: Array
    indices: Array
    keys: Array


# The places in SparseColumns.state.
_BY_ROWS, _N_LINKS, _N_STORED = 0, 1, 2
# The columns of SparseColumns.links.
_COLUMN, _NEXT, _PLACE, _KEY = 0, 1, 2, 3


class SparseColumns(NamedTuple):
    """Its entries are the stored values, and then one for each slot that sums up the zeros.

    Where a node's rows hold fewer values than the columns that it will try, those values are
    chained by column first.
    """

    by_row: SparseKeys
    by_column: SparseKeys
    zero_key: int
    state: Output
    places: Output  # of each row among the node's rows, where it is one of them
    heads: Output
    links: Output
    stored: Output  # the places of the gathered values
    totals: Output  # channels x slots

    @helper
    def enter(self, rows: Array, entries: Entries, node: Node, share: float) -> None:
        """Prepare to gather a share of the columns."""
        starts, heads, links, n_values = self.by_row.starts, self.heads, self.links, 0
        for slot in range(node.n_slots):
            for channel in range(node.n_channels):
                self.totals[channel, slot] = 0.0
        for i in range(len(rows)):
            row = unsigned(rows[i])
            self.places[row] = i
            n_values += starts[rows[i] + 1] - starts[row]
            for channel in range(node.n_channels):
                slot = unsigned(entries.slots[channel, i])
                self.totals[channel, slot] += entries.amounts[channel, i]
        self.state[_BY_ROWS] = 3 * n_values < share * len(self.by_row.keys)
        n_links = 0
        for i in range(len(rows) if self.state[_BY_ROWS] else 0):
            for at in range(starts[rows[i]], starts[rows[i] + 1]):
                column = self.by_row.indices[unsigned(at)]
                link = links[unsigned(n_links)]
                link[_NEXT] = self._head(column, n_links)
                link[_COLUMN], link[_PLACE], link[_KEY] = column, i, self.by_row.keys[unsigned(at)]
                heads[unsigned(column)] = n_links
                n_links += 1
        self.state[_N_LINKS] = n_links

    @helper
    def _head(self, column: int, n_links: int) -> int:
        """Heads are never cleared: one that is left over points at no link of its column."""
        head = self.heads[unsigned(column)]
        return head + 0 if head < n_links and self.links[unsigned(head), _COLUMN] == column else -1

    @helper
    def gather(self, column: int, rows: Array, entries: Entries, node: Node, out: Entries) -> Span:
        stored, count = self.stored, 0
        if self.state[_BY_ROWS]:
            at = self._head(column, self.state[_N_LINKS])
            while at >= 0:
                link = self.links[unsigned(at)]
                stored[count], out.keys[count] = link[_PLACE], link[_KEY]
                at, count = link[_NEXT], count + 1
        else:
            source = self.by_column
            for at in range(source.starts[column], source.starts[column + 1]):
                row = source.indices[unsigned(at)]
                place = self.places[unsigned(row)]
                if rows[unsigned(minimum(place + 0, len(rows) - 1))] == row and place < len(rows):
                    stored[count], out.keys[count] = place, source.keys[unsigned(at)]
                    count += 1
        self.state[_N_STORED] = count
        if count == 0:
            return Span(0, self.zero_key, self.zero_key, False)

        n_zero_entries = node.n_slots if count < len(rows) else 0
        for slot in range(n_zero_entries):
            out.keys[count + slot] = self.zero_key
            for channel in range(node.n_channels):
                out.slots[channel, count + slot] = slot
                out.amounts[channel, count + slot] = self.totals[channel, slot]
        for channel in range(node.n_channels):
            for i in range(count):
                place = unsigned(stored[i])
                slot, amount = entries.slots[channel, place], entries.amounts[channel, place]
                out.slots[channel, i], out.amounts[channel, i] = slot, amount
                if n_zero_entries:
                    out.amounts[channel, unsigned(count + slot)] -= amount
        return _span(out.keys, count + n_zero_entries)

    @helper
    def spread(self, size: int, gathered: Array, keys: Output) -> None:
        """Give each of the node's rows its key in the column that was gathered last."""
        for i in range(size):
            keys[i] = self.zero_key
        for i in range(self.state[_N_STORED]):
            keys[unsigned(self.stored[i])] = gathered[i]
