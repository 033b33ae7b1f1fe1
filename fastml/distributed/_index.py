"""An index in shards, one for each partition, that lie on Dask's workers."""

import os
import zlib
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from fastml._core import frames, params
from fastml._runtime.kinds import Array
from fastml.distributed._cluster import Sealed, WorkerParts, current_client
from fastml.distributed._partitions import Partition, read_partitions

if TYPE_CHECKING:
    from fastml._kernels.collect import Nearest


class Shard(NamedTuple):
    part: Any  # an Index
    checksum: int  # of the rows and ids that it was built from


class Outline(NamedTuple):
    metric: str
    n_features: int
    recall: float
    sizes: list[int]
    checksums: list[int]


class ShardedIndex:
    """An index over a Dask array or frame, built partition by partition where the rows lie.

    Each shard is the kind that `fastml.index.build_index` picks, and the parameters are its too.
    By default, ids number the rows of the whole of X. The rows cannot be changed afterwards.
    """

    def __init__(
        self,
        X: Any,
        metric: str = "euclidean",
        recall: float = 1.0,
        ids: Any = None,
        *,
        p: float | None = None,
    ) -> None:
        from fastml.index._ids import check_new_ids
        from fastml.index._metrics import find_metric

        params.SHARE.check("recall", recall)
        metric_name = find_metric(metric, p).name
        given = read_partitions(X, ids=ids)
        if ids is not None:
            check_new_ids(np.concatenate(given.parts.each(_own_ids)), given.shape[0])
        self._shards = given.parts.convert(_build, metric, recall, p)
        sizes, checksums = map(list, zip(*self._shards.each(_measure), strict=True))
        self._outline = Outline(metric_name, given.shape[1], float(recall), sizes, checksums)

    @property
    def metric(self) -> str:
        return self._outline.metric

    @property
    def n_features(self) -> int:
        return self._outline.n_features

    @property
    def recall(self) -> float:
        """The share of the true neighbours that a search finds by default."""
        return self._outline.recall

    def __len__(self) -> int:
        return sum(self._outline.sizes)

    def __repr__(self) -> str:
        shape = f"{len(self):,} x {self.n_features:,}"
        return f"<ShardedIndex: {shape}, {self.metric}, {len(self._shards):,} shards>"

    def search(
        self,
        Q: Any,
        k: int = 10,
        *,
        allow: Any = None,
        recall: float | None = None,
        effort: int | None = None,
    ) -> tuple[Array, Array]:
        """Find the k nearest rows to each query in all the shards, as `Index.search` does."""
        import dask

        from fastml._drivers.results import sort_nearest
        from fastml._kernels.collect import NO_ROW
        from fastml.index._base import _goal
        from fastml.index._ids import PADDING, check_ids
        from fastml.index._input import as_rows

        params.integer(1).check("k", k)
        Q, allow = (own.compute() if dask.is_dask_collection(own) else own for own in (Q, allow))
        (Q, is_vector), goal = as_rows(Q), _goal(recall, effort)
        allow = None if allow is None else check_ids(allow, "allow")
        found = self._shards.merged(_merge, _search, Q, int(k), allow, goal)
        self._check_unchanged(found.checksums)
        nearest = found.nearest
        sort_nearest(nearest)
        nearest.rows[nearest.rows == NO_ROW] = PADDING
        distances = nearest.distances.astype(found.dtype, copy=False)
        return (distances[0], nearest.rows[0]) if is_vector else (distances, nearest.rows)

    def _check_unchanged(self, checksums: list[int]) -> None:
        if checksums != self._outline.checksums:
            raise RuntimeError(
                "A lost shard was built again, and its source now gives other rows. "
                "Build a new index."
            )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the index to a folder that this process and all workers share.

        An index that was saved there is replaced in a single step.
        """
        from fastml.distributed import _shard_files

        _shard_files.save(self._shards, self._outline._asdict(), folder)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, mmap: bool = False) -> Self:
        """Have the workers read what `save` wrote. `mmap` is as for `fastml.load`."""
        from fastml.distributed import _shard_files

        index, client = cls.__new__(cls), current_client()
        outline, files = _shard_files.listed(folder)
        index._outline = Outline(**outline)
        calls = [Sealed((file, mmap)) for file in files]
        index._shards = WorkerParts(client, client.map(_load, calls, pure=False))
        index._check_unchanged([checksum for _, checksum in index._shards.each(_measure)])
        return index


def _own_ids(part: Partition) -> Array:
    from fastml.index._ids import check_ids

    if part.ids is None:
        return np.arange(part.start, part.start + part.n_rows)
    return check_ids(part.ids, "ids")


def _build(part: Partition, metric: str, recall: float, p: float | None) -> Shard:
    from fastml.index._choice import build_kind, choose_kind
    from fastml.index._input import read_source
    from fastml.index._metrics import find_metric

    with part.naming_errors():
        source, ids = read_source(part.X, find_metric(metric, p)), _own_ids(part)
        X, checksum = source.X, 0
        for values in (ids, X.indptr, X.indices, X.data) if frames.is_sparse(X) else (ids, X):
            checksum = zlib.crc32(values.data, checksum)
        return Shard(build_kind(choose_kind(source, recall, False), source, ids, recall), checksum)


def _load(call: Sealed) -> Sealed:
    from fastml.distributed import _shard_files

    file, mmap = call.value
    return Sealed(Shard(*_shard_files.read(file, mmap)), os.path.getsize(file.path))


def _measure(shard: Shard) -> tuple[int, int]:
    return len(shard.part), shard.checksum


class _Found(NamedTuple):
    nearest: "Nearest"  # as a collector holds them, in float64 so that ties are true ones
    dtype: Any
    checksums: list[int]


def _collected(*parts: "Nearest") -> "Nearest":
    from fastml._drivers import results

    best = results.empty_nearest(*parts[0].rows.shape)
    for part in parts:
        results.merge_nearest(best, part)
    return best


def _search(shard: Shard, Q: Any, k: int, allow: Any, goal: Any) -> _Found:
    from fastml._kernels.collect import NO_ROW, Nearest
    from fastml.index._ids import PADDING

    queries = shard.part._read(Q, "Q", owner="ShardedIndex")
    distances, ids = shard.part._nearest(queries.matrix, k, allow, goal)
    nearest = _collected(Nearest(distances, np.where(ids == PADDING, NO_ROW, ids)))
    return _Found(nearest, shard.part._result_type(queries.dtype), [shard.checksum])


def _merge(first: _Found, second: _Found) -> _Found:
    dtype = np.promote_types(first.dtype, second.dtype)
    return _Found(
        _collected(first.nearest, second.nearest), dtype, first.checksums + second.checksums
    )
