"""An index is a few immutable segments, so that adding and removing never copy the whole.

New rows make a segment of their own, and the newest segments merge when they grow to a share of
the one before (Bentley and Saxe, 1980). A segment keeps its rows in the order of their ids, so a
tie that kernels break by position is broken by id.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastml._core.matrices import MOST_ROWS
from fastml._drivers.results import ALL_VISIBLE, Pairs
from fastml._drivers.scratch import large_zeros
from fastml._kernels.collect import Nearest, Visibility
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_blocks

# A segment is merged into the one before unless that is this many times its size.
_GROWTH = 4
_ALWAYS_MERGED = 64
# A segment is rebuilt when this share of its rows has been removed.
_MOST_REMOVED = 0.3
_NEVER_HIDDEN = 2**32 - 1


class Structure(Protocol):
    """Rows arranged for one method of search."""

    def __len__(self) -> int: ...
    def take(self, positions: Any) -> Any: ...
    def arrays(self) -> dict[str, Array]: ...
    def nearest(self, probes: Any, k: int, visibility: Visibility) -> Nearest: ...
    def within(self, probes: Any, limit: float, visibility: Visibility) -> Pairs: ...
    def prefers_copy(self, n_allowed: int, n_results: int) -> bool: ...

    def finder(self, k: int, visibility: Visibility) -> Any:
        """Return the means to answer one query in one call (see one_query.py), or None."""


class Layout(Protocol):
    """Makes exact structures of one type."""

    is_dense: bool

    def arrange(self, X: Any, name: str) -> Any:
        """Return checked rows in the form that the structure takes."""

    def owned(self, rows: Any) -> Any:
        """Return rows that `build` may keep, though the caller can still change these."""

    def build(self, rows: Any) -> Structure: ...

    def restore(self, arrays: dict[str, Array], n_columns: int) -> Structure:
        """Rebuild a structure from a file, checking all that its kernels will trust."""


Build = Callable[[Any], Structure]


class Segment(NamedTuple):
    structure: Structure
    ids: Array | range
    size: int  # the rows that are visible
    visibility: Visibility = ALL_VISIBLE
    allowed_share: float = 1.0  # below 1 only under a filter

    def ids_at(self, positions: Array) -> Array:
        """Empty places give ids that mean nothing."""
        if isinstance(self.ids, range):
            return np.add(positions, self.ids.start, dtype=np.int64)
        return self.ids.take(positions, mode="clip")

    def find(self, ids: Array) -> Array:
        """Return the positions of the visible rows among these ids, which ascend."""
        ids = ids[ids.searchsorted(self.ids[0]) : ids.searchsorted(self.ids[-1], "right")]
        if isinstance(self.ids, range):
            return self._visible(ids - self.ids.start)
        positions = self.ids.searchsorted(ids)
        return self._visible(positions[self.ids[positions] == ids])

    def positions(self) -> Array:
        return self._visible(np.arange(len(self.ids)))

    def _visible(self, positions: Array) -> Array:
        hidden_from, version = self.visibility
        return positions[hidden_from[positions] > version] if len(hidden_from) else positions

    def copy_of(self, positions: Array, build: Build) -> "Segment":
        return make_segment(self.structure.take(positions), self.ids_at(positions), build)

    def compacted(self, build: Build) -> "Segment":
        return self if self.size == len(self.ids) else self.copy_of(self.positions(), build)


def make_segment(rows: Any, ids: Array | range, build: Build) -> Segment:
    if not isinstance(ids, range):
        if (ids[1:] < ids[:-1]).any():
            order = np.argsort(ids, kind="stable")
            rows, ids = _in_order(rows, order), ids[order]
        if int(ids[-1]) - int(ids[0]) == len(ids) - 1:
            ids = range(ids[0], ids[-1] + 1)
    return Segment(build(rows), ids, len(ids))


def _in_order(rows: Any, order: Array) -> Any:
    if not isinstance(rows, np.ndarray):
        return rows[order]
    ordered = large_zeros(rows.shape, rows.dtype)
    run_blocks(lambda part: np.copyto(ordered[part], rows[order[part]]), len(rows), rows.shape[1])
    return ordered


def restored(structure: Structure, ids: Array | int) -> Segment:
    """Check a segment from a file, which has its ids or the first of a run."""
    size = len(structure)
    if not 0 < size <= MOST_ROWS:
        raise ValueError(f"it has a segment of {size} rows")
    if isinstance(ids, int):
        return Segment(structure, range(ids, ids + size), size)
    if ids.shape != (size,) or ids.dtype != np.int64:
        raise ValueError("its ids do not match its rows")
    return Segment(structure, np.require(ids, None, ["C", "A"]), size)


def ids_of(segments: Sequence[Segment], found: Sequence[Array]) -> Array:
    parts = map(Segment.ids_at, segments, found)
    return np.concatenate([np.empty(0, np.int64), *parts])


def with_rows(
    segments: Sequence[Segment], rows: Any, ids: Array | range, build: Build
) -> tuple[Segment, ...]:
    kept, size = len(segments), len(ids)
    while kept and segments[kept - 1].size < max(_GROWTH * size, _ALWAYS_MERGED):
        kept -= 1
        size += segments[kept].size
    if kept < len(segments):
        merged = [(segment, segment.positions()) for segment in segments[kept:]]
        rows = stack([*(segment.structure.take(at) for segment, at in merged), rows])
        new_ids = np.arange(ids.start, ids.stop) if isinstance(ids, range) else ids
        ids = np.concatenate([*(segment.ids_at(at) for segment, at in merged), new_ids])
    return (*segments[:kept], make_segment(rows, ids, build))


def stack(parts: list) -> Any:
    if isinstance(parts[0], np.ndarray):
        dtypes = {part.dtype for part in parts}
        is_narrow = all(dtype.itemsize == 1 for dtype in dtypes) and len(dtypes) > 1
        return np.concatenate(parts, dtype=np.float32 if is_narrow else None)
    import scipy.sparse

    return scipy.sparse.vstack(parts, "csr")


def without_rows(
    segments: Sequence[Segment], found: Sequence[Array], build: Build
) -> tuple[Segment, ...]:
    """Remove the rows at the positions found in each segment."""
    remaining, marks = [], []
    for segment, positions in zip(segments, found, strict=True):
        size = segment.size - len(positions)
        if size == segment.size:
            remaining.append(segment)
        elif size > (1 - _MOST_REMOVED) * len(segment.ids):
            hidden_from, version = segment.visibility
            if len(hidden_from) == 0:
                hidden_from = np.full(len(segment.ids), _NEVER_HIDDEN, np.uint32)
            marks.append((hidden_from, positions, version + 1))
            visibility = Visibility(hidden_from, version + 1)
            remaining.append(segment._replace(size=size, visibility=visibility))
        elif size:
            survivors = np.setdiff1d(segment.positions(), positions, assume_unique=True)
            remaining.append(segment.copy_of(survivors, build))
    # Searches under way share these arrays, but hold an earlier version and see no change.
    for hidden_from, positions, version in marks:
        hidden_from[positions] = version
    return tuple(remaining)


def restricted(
    segments: Sequence[Segment], ids: Array, n_results: int, build: Build
) -> list[Segment]:
    """Return segments that show only these ids, for a search that wants so many results."""
    narrowed = []
    for segment in segments:
        positions = segment.find(ids)
        if len(positions) == 0:
            continue
        if segment.structure.prefers_copy(len(positions), n_results):
            narrowed.append(segment.copy_of(positions, build))
        else:
            hidden_from = np.zeros(len(segment.ids), np.uint32)
            hidden_from[positions] = _NEVER_HIDDEN
            shown, share = Visibility(hidden_from, 0), len(positions) / len(segment.ids)
            narrowed.append(Segment(segment.structure, segment.ids, len(positions), shown, share))
    return narrowed
