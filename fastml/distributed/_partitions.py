"""Cut what users pass into partitions of whole rows, each with its own targets and weights."""

import contextlib
import itertools
import numbers
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastml._core import frames
from fastml._runtime.kinds import Array
from fastml.distributed._cluster import Sealed, WorkerParts, current_client


class Partition(NamedTuple):
    """Rows as the user gave them. What was not given is None."""

    start: int
    n_rows: int
    X: Any
    y: Any = None
    sample_weight: Any = None
    offset: Any = None
    ids: Any = None

    @contextlib.contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"In the partition that starts at row {self.start:,}: {error}") from error


class Partitions(NamedTuple):
    parts: WorkerParts  # each a Partition; none is empty
    shape: tuple[int, int]
    names: list[str] | None


def is_frame(data: Any) -> bool:
    return hasattr(data, "map_partitions")


def check_collection(X: Any) -> None:
    if not (is_frame(X) or hasattr(X, "map_blocks")):
        raise TypeError(
            f"X must be a Dask array or frame, not {type(X).__name__}. Rows that fit on this "
            "machine need no cluster; to spread them, use dask.array.from_array."
        )
    if X.ndim != 2:
        raise ValueError(f"X must have rows and columns, and has {X.ndim} dimension(s).")


def whole_rows(X: Any) -> Any:
    """Return a Dask array or frame that is cut between rows alone."""
    if is_frame(X) or X.ndim != 2 or X.numblocks[1] == 1:
        return X
    import dask.array as da

    width = {"j": sum(X.chunks[1])}
    return da.blockwise(
        _side_by_side, "ij", X, "ik", new_axes=width, concatenate=False, meta=X._meta
    )


def _side_by_side(blocks: list) -> Any:
    if frames.is_sparse(blocks[0]):
        import scipy.sparse as sp

        return sp.hstack(blocks, "csr")
    return np.ma.hstack(blocks) if any(map(np.ma.isMaskedArray, blocks)) else np.hstack(blocks)


def stacked(pieces: list) -> Any:
    """Join runs of rows."""
    if len(pieces) == 1:
        return pieces[0]
    if hasattr(pieces[0], "iloc"):
        import pandas

        return pandas.concat(pieces)
    if frames.is_sparse(pieces[0]):
        import scipy.sparse as sp

        return sp.vstack(pieces, "csr")
    return (np.ma if any(map(np.ma.isMaskedArray, pieces)) else np).concatenate(pieces)


def read_partitions(X: Any, **companions: Any) -> Partitions:
    """Companions go with the rows of X by position, however they are cut."""
    client = current_client()
    import dask

    check_collection(X)
    given = {name: data for name, data in companions.items() if data is not None}
    given = {name: np.asarray(data) if _is_scalar(data) else data for name, data in given.items()}
    lazy = {"X": X} | {name: data for name, data in given.items() if dask.is_dask_collection(data)}
    futures = _computed_together(client, lazy)
    forms = client.gather({name: client.map(_form, own) for name, own in futures.items()})
    edges = {name: np.cumsum([0, *(form[0] for form in own)]) for name, own in forms.items()}

    n_rows, layouts = int(edges["X"][-1]), [form[1:] for form in forms["X"] if form[0]]
    if not layouts:
        raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
    if any(layout != layouts[0] for layout in layouts):
        raise ValueError("The partitions of X differ in their columns. Give them all the same.")
    cutters: dict[str, Callable] = {
        name: _from_blocks(own, edges[name]) for name, own in futures.items()
    }
    for name, data in given.items():
        if name not in lazy:
            cutters[name] = _from_here(data)
        count = (
            edges[name][-1] if name in lazy else n_rows if _is_scalar(data) else np.shape(data)[0]
        )
        if count != n_rows:
            raise ValueError(
                f"Found input variables with inconsistent numbers of samples: {n_rows} rows, "
                f"and {count} in {name}."
            )
    spans = [(a, b) for a, b in itertools.pairwise(edges["X"].tolist()) if a < b]
    pieces = [{name: cut(*span) for name, cut in cutters.items()} for span in spans]
    parts = client.map(_assemble, spans, pieces, pure=False)
    (width,), names = layouts[0]
    return Partitions(WorkerParts(client, parts), (n_rows, width), names)


def _computed_together(client: Any, lazy: dict[str, Any]) -> dict[str, list]:
    """Return the futures of each collection's blocks.

    Optimised apart, collections would each run a source that they share. If that draws or orders
    its rows anew each time, X and y would no longer match.
    """
    futures = {}
    for wants_frames in True, False:  # Dask optimises frames and arrays in different ways
        names = [name for name, data in lazy.items() if is_frame(data) == wants_frames]
        kept = client.persist([whole_rows(lazy[name]) for name in names]) if names else []
        for name, data in zip(names, kept, strict=True):
            blocks = np.ravel(data.to_delayed(optimize_graph=False)).tolist()
            futures[name] = client.compute(blocks, optimize_graph=False)
    return futures


def _form(block: Any) -> tuple:
    names = frames.column_names(block) if block.ndim == 2 else None
    return block.shape[0], block.shape[1:], names


def _is_scalar(data: Any) -> bool:
    return isinstance(data, numbers.Number | str) or getattr(data, "ndim", 1) == 0


def _cut(data: Any, start: int, stop: int) -> Any:
    if (start, stop) == (0, data.shape[0] if hasattr(data, "shape") else len(data)):
        return data
    return getattr(data, "iloc", data)[start:stop]


def _from_here(data: Any) -> Callable[[int, int], Sealed]:
    return lambda start, stop: Sealed(data if _is_scalar(data) else _cut(data, start, stop))


def _from_blocks(futures: list, edges: Array) -> Callable[[int, int], list]:
    def cut(start: int, stop: int) -> list:
        """Return the blocks that hold some of these rows, each with its size and its share."""
        numbers = range(edges.searchsorted(start, "right") - 1, edges.searchsorted(stop))
        return [
            [futures[i], b - a, max(start - a, 0), min(stop, b) - a]
            for i in numbers
            if (a := int(edges[i])) < (b := int(edges[i + 1]))
        ]

    return cut


def _assemble(span: tuple[int, int], pieces: dict[str, Any]) -> Sealed:
    from dask.sizeof import sizeof

    def share(block: Any, n_rows: int, start: int, stop: int) -> Any:
        if block.shape[0] != n_rows:
            raise RuntimeError("A partition was computed again, and its number of rows changed.")
        return _cut(block, start, stop)

    found = {
        name: own.value if isinstance(own, Sealed) else stacked([share(*each) for each in own])
        for name, own in pieces.items()
    }
    return Sealed(Partition(span[0], span[1] - span[0], **found), sizeof(found["X"]))
