"""Approximate search of dense rows: an inverted file over byte codes."""

from typing import Any, Self

import numpy as np

from fastml._drivers import list_training
from fastml._drivers.approximate import Approximate, Candidates, empty_shortlist, prepare_training
from fastml._drivers.flat import Flat
from fastml._drivers.projection import Projection, byte_codes, point_encoder
from fastml._drivers.saved_arrays import check_arrays, named, unnamed
from fastml._drivers.screening import INNER_PRODUCT
from fastml._kernels import lists
from fastml._kernels.collect import Visibility
from fastml._kernels.lists import Lists, Panels
from fastml._runtime import pool
from fastml._runtime.kinds import Array
from fastml._runtime.vector import MOST_LANES


class InvertedFile(Approximate):
    """The effort is a probe's margin (see lists.py), in 25ths of its nearest squared distance."""

    keeping_cost = 60.0

    def __init__(self, flat: Flat, held_out: Array, project: Projection, file: Lists) -> None:
        super().__init__(flat, held_out)
        self.project, self.file = project, file
        self._project_probes = project.for_probes(flat.measure)

    @classmethod
    def build(cls, flat: Flat, queries: Array | None, is_compact: bool = False) -> Self:
        flat, rng = flat.narrowed(), np.random.default_rng(0)
        held_out, exam, others, axes = prepare_training(flat, rng)
        project, file, _ = list_training.train(flat, axes, others, rng, is_compact)
        return cls(flat, held_out, project, file).calibrated(queries, exam)

    def _most_depth(self, k: int, effort: int) -> int:
        depth = 3 * k + 15 + min(effort // 2, 20 * k)
        is_compact = self.file.sizes.sum() == len(self)  # no row is in two lists
        return 8 * depth if is_compact else depth

    def _job(self, n_probes: int, shown: Visibility) -> lists.Search:
        wanted = np.zeros((len(self.file.sizes), -(-n_probes // 32)), np.uint32)
        scratch = list_training.scratch(self.file.centres, n_probes)
        return lists.Search(self.file, shown, wanted, scratch)

    def _margins(self, k: int, effort: int) -> lists.Margins:
        return lists.Margins(k, effort / 25, int(self.exact.measure is INNER_PRODUCT))

    def _filler(self, k: int, effort: int, depth: int, shown: Visibility) -> lists.Prober:
        projector, encoder = self._project_probes.projector(), point_encoder(len(self.project.axes))
        head = self.file.centres.codes.shape[1]
        heads = encoder.coded._replace(codes=encoder.coded.codes[:, :head])
        margins, limits = self._margins(k, effort), np.empty(1, np.float32)
        return lists.Prober(projector, encoder, heads, margins, self._job(1, shown), limits)

    def shortlist(
        self, probes: Array, k: int, effort: int, depth: int, shown: Visibility, own: Any = None
    ) -> Candidates:
        n_probes, n_lists = len(probes), len(self.file.sizes)
        job, margins = self._job(n_probes, shown), self._margins(k, effort)
        codes = np.empty((n_probes, self.file.entries.codes.shape[1]), np.int32)
        steps, squares = np.empty((2, n_probes), np.float32)
        head, entries = self.file.centres.codes.shape[1], 0
        for block in pool.slices(0, n_probes, 24 * lists.GROUP):
            points, squares[block] = self._project_probes(probes[block])
            coded = byte_codes(points, signed=False)
            codes[block], steps[block] = coded.codes, coded.steps
            heads = coded._replace(codes=np.ascontiguousarray(coded.codes[:, :head]))
            entries += lists.choose_lists(job, heads, squares[block], margins, block.start)
            pool.checkpoint()

        best, entry_cost = empty_shortlist(n_probes, depth), 0.3 + codes.shape[1] / 25
        coded_probes = lists.Probes(codes, steps, np.full(n_probes, np.inf, np.float32), best)
        for block in pool.blocks(n_lists, entries / n_lists * entry_cost / 4):
            lists.scan_lists(job, coded_probes, block.start, block.stop)
            pool.checkpoint()
        cost = entries * entry_cost + n_probes * (3000 + n_lists * (0.5 + head / 30))
        return Candidates(best.keys, cost, squares == np.inf)

    def arrays(self) -> dict[str, Array]:
        file = self.file
        panels = named("centre", file.centres) | named("entry", file.entries)
        parts = {"entry_rows": file.rows, "sizes": file.sizes}
        return super().arrays() | self.project.arrays() | panels | parts

    @classmethod
    def restore(cls, flat: Flat, arrays: dict[str, Array]) -> Self:
        project = Projection.restore(flat, arrays)
        centres, entries = (unnamed(prefix, Panels, arrays) for prefix in ("centre", "entry"))
        rows, sizes, depth = arrays["entry_rows"], arrays["sizes"], -(-len(project.axes) // 4)
        if not 0 <= sizes.min() <= sizes.max() <= len(rows):
            raise ValueError("its lists have impossible sizes")
        starts = np.append(0, np.cumsum(-(-sizes // MOST_LANES)))
        check_arrays((sizes, (len(sizes),), np.int64), (rows, (starts[-1] * MOST_LANES,), np.int32))
        head = min(centres.codes.shape[1], depth) or 1
        shapes = (-(-len(sizes) // MOST_LANES), head), (starts[-1], depth)
        for panels, (count, words) in zip((centres, entries), shapes, strict=True):
            check_arrays((panels.codes, (count, words, MOST_LANES), np.int32))
            check_arrays(*((part, (count * MOST_LANES,), np.float32) for part in panels[1:]))
        file = Lists(centres, entries, rows, starts, sizes)
        return cls(flat, arrays["held_out"], project, file).restore_curves(arrays)
