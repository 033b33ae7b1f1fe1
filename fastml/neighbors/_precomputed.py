"""What stands in for an index under metric="precomputed"."""

from typing import Any

import numpy as np

from fastml._core import columns, frames, params
from fastml._core.matrices import check_matrix, check_shape, sound_csr
from fastml._core.optional_methods import OptionalMethod
from fastml._core.saving import Saveable
from fastml._drivers import results
from fastml._kernels.collect import Nearest
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_blocks
from fastml.index._input import Rows, Source
from fastml.index._metrics import Metric

PRECOMPUTED = Metric("precomputed", None)


class unless_precomputed(OptionalMethod):
    """For `partial_fit`. The metric of a fit holds until the next, whatever is set meanwhile."""

    def why_absent(self, model: Any, name: str) -> str | None:
        if PRECOMPUTED.name in (model.metric, getattr(model, "effective_metric_", None)):
            return 'rows cannot be added to a matrix of distances (metric="precomputed")'
        return None


def read_square(data: Any) -> Source:
    X = _checked(data, "X")
    if X.shape[0] != X.shape[1]:
        raise ValueError(f"A precomputed matrix of distances must be square; got {X.shape}.")
    return Source(X, PRECOMPUTED, frames.column_names(data), {}, False)


def _checked(data: Any, name: str) -> Any:
    if frames.is_sparse(data) and data.format == "csr" and data.dtype.char in "fd":
        # A graph comes in the order of its distances, which `check_matrix` would undo.
        check_shape(data.shape, name, 1)
        X = sound_csr(data, name)
        if X.data.min(initial=0) >= 0 and X.data.max(initial=0) < np.inf:
            return X
    X = check_matrix(data, name)
    if (lowest := (X if isinstance(X, np.ndarray) else X.data).min(initial=0)) < 0:
        raise ValueError(f"Negative values in data: {name} holds a distance of {lowest:g}.")
    return X


def _is_nearest_first(graph: Any) -> bool:
    distances, rows = graph.data, graph.indices
    at = np.flatnonzero(distances[1:] <= distances[:-1]) + 1
    at = at[(distances[at] < distances[at - 1]) | (rows[at] < rows[at - 1])]
    return bool(np.isin(at, graph.indptr).all())


class Precomputed(Saveable):
    """Each query is its distances to the training rows. A sparse one lists only the nearest."""

    metric, _metric = PRECOMPUTED.name, PRECOMPUTED

    def __init__(self, X: Any, names: list[str] | None) -> None:
        self._X, self._names, self.n_features = X, names, X.shape[1]

    def __len__(self) -> int:
        return self.n_features

    def _read(self, data: Any, name: str, learn: bool, owner: str) -> Rows:
        columns.check_names(self._names, frames.column_names(data))
        X = _checked(data, name)
        columns.check_count(len(self), X.shape[1], owner, name)
        return Rows(X, X.dtype)

    def _all_rows(self) -> Rows:
        return Rows(self._X, self._X.dtype)

    def _one(self, Q: Any, k: int, dtype: Any) -> None:
        """There is no short route."""

    def _nearest(self, Q: Any, k: int) -> tuple[Array, Array]:
        if not isinstance(Q, np.ndarray):
            starts, rows, distances = Q.indptr, Q.indices, Q.data
            if not _is_nearest_first(Q):
                starts, rows, distances = self._within(Q, np.inf)
            if (counts := np.diff(starts)).min() < k:
                raise ValueError(
                    f"{k} neighbors per sample are required, but row {counts.argmin()} of the "
                    f"sparse distances has only {counts.min()}. Build the graph with more."
                )
            places = starts[:-1, None] + np.arange(k)
            return distances.take(places).astype(np.float64), rows.take(places).astype(np.int64)
        nearest = results.empty_nearest(len(Q), k)

        def run(block: slice) -> None:
            own = Q[block].astype(np.float64, copy=False)
            given = Nearest(own, np.tile(np.arange(len(self)), (len(own), 1)))
            results.merge_nearest(results.nearest_of(nearest, block), given)

        run_blocks(run, len(Q), 10 * len(self))
        results.sort_nearest(nearest)
        return nearest

    def _within(self, Q: Any, radius: float) -> tuple[Array, Array, Array]:
        params.real(0).check("radius", radius)
        limit = np.float64(radius)  # or it would be rounded beside float32
        if isinstance(Q, np.ndarray):
            probes, rows = np.divmod(np.flatnonzero(limit >= Q), len(self))
            distances = Q[probes, rows]
        else:
            at = np.flatnonzero(Q.data <= limit)
            probes = np.arange(Q.shape[0]).repeat(np.diff(Q.indptr))[at]
            rows, distances = Q.indices[at].astype(np.int64), Q.data[at]
        pairs = results.Pairs(probes, rows, distances.astype(np.float64, copy=False))
        return results.sort_pairs(pairs, Q.shape[0])

    def __getstate__(self) -> dict[str, Any]:
        X = self._X
        parts = X if isinstance(X, np.ndarray) else (X.data, X.indices, X.indptr)
        return {"distances": parts, "names": self._names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if isinstance(X := state["distances"], tuple):
            from scipy.sparse import csr_array

            X = csr_array(X, (len(X[2]) - 1,) * 2)
        Precomputed.__init__(self, read_square(X).X, state["names"])
