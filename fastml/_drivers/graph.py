"""Approximate search of dense rows by a walk through a graph."""

import copy
import functools
from typing import Any, Self

import numpy as np

from fastml._drivers.approximate import (
    Approximate,
    Candidates,
    empty_shortlist,
    prepare_training,
)
from fastml._drivers.calibration import Exam
from fastml._drivers.flat import Flat
from fastml._drivers.projection import Projection
from fastml._drivers.saved_arrays import check_arrays
from fastml._drivers.screening import INNER_PRODUCT
from fastml._kernels import graph_walk
from fastml._kernels.collect import Visibility
from fastml._kernels.graph_walk import DEGREE, Graph
from fastml._kernels.nibbles import TAIL, Codes
from fastml._runtime import pool
from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros
from fastml._runtime.vector import LINE

# A walk gives way to an exact search after this many nodes, or an eighth of all if that is more.
_MOST_SEEN = 4096


class GraphSearch(Approximate):
    """The effort is the margin (see graph_walk.py), in 25ths of the leading squared distance."""

    keeping_cost = 20.0

    def __init__(self, flat: Flat, held_out: Array, project: Projection, graph: Graph) -> None:
        super().__init__(flat, held_out)
        self.project, self.graph = project, graph
        self._project_probes = project.for_probes(flat.measure)

    @classmethod
    def build(cls, flat: Flat, queries: Array | None) -> Self:
        from fastml._drivers import graph_building

        flat, rng = flat.narrowed(), np.random.default_rng(0)
        held_out, exam, others, axes = prepare_training(flat, rng)
        project, graph = graph_building.build(flat, axes, others, rng)
        return cls(flat, held_out, project, graph).calibrated(queries, exam)

    def _most_depth(self, k: int, effort: int) -> int:
        return 4 * k + 15 + min(effort // 2, 20 * k)

    def _exact_cost(self, probes: Any) -> float:
        return self.exact.single_cost()

    @functools.cached_property
    def _nodes_of_rows(self) -> Array:
        """Copies share the first of their nodes, which alone has edges."""
        nodes = np.arange(len(self))
        nodes[1:][self.graph.codes.floats[:-1, -2] < 0] = 0
        return np.maximum.accumulate(nodes)[np.argsort(self.graph.node_rows)]

    def _for_exam(self, exam: Exam) -> Self:
        _, own_rows, shown = exam.queries
        if own_rows is None or len(shown.hidden_from) == 0:
            return self
        other, edges = copy.copy(self), self.graph.edges
        is_shown = (shown.hidden_from > shown.version).take(self.graph.node_rows, mode="clip")
        nodes = np.arange(len(edges), dtype=np.int32)[:, None]
        edges = np.where(is_shown.take(edges, mode="clip") & is_shown[:, None], edges, nodes)
        other.graph = self.graph._replace(edges=edges)
        return other

    def _walk(self, k: int, effort: int, shown: Visibility) -> graph_walk.Walk:
        graph, room = self.graph, max(_MOST_SEEN, len(self) // 8)
        scratch = graph_walk.Scratch(
            aligned_zeros((2 * graph.codes.bytes.shape[1],), np.int8),
            np.zeros(len(self) // 32 + 1, np.uint32),
            np.empty(room, np.int32),
            np.empty(max(DEGREE, len(graph.group_starts)), np.float32),
            np.empty(room),
        )
        rule = graph_walk.Rule(k, effort / 25, int(self.exact.measure is INNER_PRODUCT))
        return graph_walk.Walk(graph, shown, rule, scratch)

    def _filler(self, k: int, effort: int, depth: int, shown: Visibility) -> graph_walk.Walker:
        return graph_walk.Walker(self._project_probes.projector(), self._walk(k, effort, shown))

    def shortlist(
        self, probes: Array, k: int, effort: int, depth: int, shown: Visibility, own: Any = None
    ) -> Candidates:
        blocked, counts = np.full(len(probes), -1), np.empty(len(probes), np.int64)
        if own is not None:  # a row's own edges would lead straight to its neighbours
            blocked, k = self._nodes_of_rows[own], k - 1
            if len(shown.hidden_from) == 0:  # then its copies are among the true neighbours
                blocked[self.graph.codes.floats[blocked, -2] < 0] = -1
        job, best = self._walk(k, effort, shown), empty_shortlist(len(probes), max(depth, k))
        for block in pool.slices(0, len(probes), 192):
            part = best._replace(keys=best.keys[block])
            points, squares = self._project_probes(probes[block])
            graph_walk.walk_all(job, points, squares, blocked[block], part, counts[block])
            pool.checkpoint()
        failed = counts == 0
        cost = counts.sum() * (10 + self.graph.codes.bytes.shape[1] / 12) + 5000 * len(probes)
        return Candidates(best.keys, cost + failed.sum() * self._exact_cost(probes), failed)

    def arrays(self) -> dict[str, Array]:
        own = self.graph._asdict() | {"codes": self.graph.codes.bytes}
        return super().arrays() | self.project.arrays() | own

    @classmethod
    def restore(cls, flat: Flat, arrays: dict[str, Array]) -> Self:
        project, n_rows = Projection.restore(flat, arrays), len(flat)
        packed, edges, rows, entries, starts = (arrays[name] for name in Graph._fields)
        width = LINE * (len(project.axes) // (2 * LINE) + 1)
        check_arrays(
            (project.axes, (2 * (width - TAIL), flat.X.shape[1]), np.float32),
            (packed, (n_rows, width), np.uint8),
            (edges, (n_rows, DEGREE), np.int32),
            (rows, (n_rows,), np.int32),
            (entries, (starts[-1],), np.int32),
            (starts, (len(starts),), np.int64),
        )
        if starts[0] or (starts[1:] <= starts[:-1]).any():
            raise ValueError("its entry nodes are out of order")
        graph = Graph(Codes(packed, packed.view(np.float32)), edges, rows, entries, starts)
        return cls(flat, arrays["held_out"], project, graph).restore_curves(arrays)
