"""Build an index into its file one segment at a time, so that memory stays bounded."""

import itertools
import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastml._core import archive, frames, state
from fastml._core.matrices import MOST_ROWS
from fastml._drivers import scratch
from fastml._drivers.saved_arrays import ROW_TYPES
from fastml._runtime import pool
from fastml._runtime.kinds import Array
from fastml.index._base import Index, Snapshot
from fastml.index._ids import check_ids, check_new_ids
from fastml.index._segments import Segment, make_segment

# A build holds about 70 private bytes for each row of a segment, and a search visits all segments.
SEGMENT_ROWS = 1 << 24
_CHUNK_VALUES = 1 << 22


class _Written(NamedTuple):
    """Stands in for a structure whose arrays are in the file already."""

    encoded: state.Encoded

    def arrays(self) -> state.Encoded:
        return self.encoded


def build_file(path: Any, X: Any, ids: Any, kind: Callable[[Any], Index]) -> None:
    is_in_place = isinstance(X, np.ndarray) and X.dtype in ROW_TYPES and X.flags.c_contiguous
    chunks = _chunks(X, is_in_place)
    if (first := next(chunks, None)) is None:
        raise ValueError("X gave no chunks. An iterator can be read only once.")
    frame = frames.as_frame(first)
    index = kind(first[:1] if frame is None else frame[:1].to_native())  # fixes the columns
    if ids is not None:
        ids = check_ids(ids, "ids")
        check_new_ids(ids, X.shape[0] if hasattr(X, "shape") else len(ids))
    checked = _checked(index, itertools.chain([first], chunks))
    with scratch.kept_in(os.path.dirname(os.path.realpath(path))):
        runs = checked if is_in_place else _spooled(checked)
        archive.write(path, partial(_write_segments, index, runs, ids))


def _chunks(X: Any, is_in_place: bool) -> Iterator[Any]:
    if not hasattr(X, "shape"):
        is_table = isinstance(X, list | tuple) and len(X) > 0 and np.ndim(X[0]) < 2
        return iter([X] if is_table else X)
    if len(X.shape) != 2 or 0 in X.shape:
        return iter([X])
    n_rows, n_columns = X.shape
    even_size = -(-n_rows // -(-n_rows // SEGMENT_ROWS))
    size = even_size if is_in_place else _CHUNK_VALUES // n_columns + 1
    return (X[rows] for rows in pool.slices(0, n_rows, size))


def _checked(index: Index, chunks: Iterator[Any]) -> Iterator[Array]:
    n_rows = 0
    for chunk in chunks:
        rows = index._read(chunk, f"X[{n_rows}:]" if n_rows else "X").matrix
        if (n_rows := n_rows + len(rows)) > MOST_ROWS:
            raise ValueError(f"An index holds at most {MOST_ROWS:,} rows.")
        if len(rows):
            yield rows


def _spooled(chunks: Iterator[Array]) -> Iterator[Array]:
    """Gather chunks into segments on disk. A chunk of a wider type starts a new one."""
    chunk = next(chunks, None)
    dtype: Any = bool
    while chunk is not None:
        dtype, n_rows, n_columns = np.promote_types(dtype, chunk.dtype), 0, chunk.shape[1]
        dtype = dtype if dtype in ROW_TYPES else np.float32
        with scratch.new_file() as file:
            while chunk is not None and n_rows < SEGMENT_ROWS and np.can_cast(chunk.dtype, dtype):
                file.write(chunk.astype(dtype, copy=False).data)
                n_rows, chunk = n_rows + len(chunk), next(chunks, None)
            yield scratch.mapped(file, (n_rows, n_columns), dtype)


def _write_segments(index: Index, runs: Iterator[Array], ids: Any, members: Any) -> Any:
    def build(rows: Array) -> Any:
        return _Written(state.Encoded(state.encode(index._build(rows).arrays(), members)))

    segments: list[Segment] = []
    n_rows, dtype = 0, index._snapshot.dtype
    for rows in runs:
        start, n_rows = n_rows, n_rows + len(rows)
        if ids is not None and len(ids) < n_rows:
            raise ValueError(f"There are {len(ids)} ids for {n_rows} rows or more.")
        own = range(start, n_rows) if ids is None else ids[start:n_rows]
        segments.append(make_segment(rows, own, build))
        dtype = np.promote_types(dtype, rows.dtype)
    if ids is not None and len(ids) != n_rows:
        raise ValueError(f"There are {len(ids)} ids for {n_rows} rows.")
    next_id = max([0, *(int(segment.ids[-1]) + 1 for segment in segments)])
    index._snapshot = Snapshot(tuple(segments), next_id, dtype, {})
    return state.encode(index, members)
