"""k-means over partitions: Lloyd's algorithm on all the rows, from a start on a sample of them."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._core import params
from fastml._core.matrices import check_matrix
from fastml._drivers import lloyd
from fastml._drivers.gaussians import Statistics
from fastml._drivers.kmeans import Space, require_direction
from fastml._drivers.lloyd import Clustering, Clusters, Settings
from fastml._runtime.kinds import Array
from fastml.cluster._centres import require_rows
from fastml.distributed._cluster import WorkerParts
from fastml.distributed._partitions import Partitions, stacked
from fastml.distributed._rows import Block, read_rows, refuse

# The rows that a start is chosen among: at least so many, and so many for each centre.
_LEAST_SAMPLE, _SAMPLE_A_CENTRE = 20_000, 50


def fit_kmeans(model: Any, given: Partitions) -> Any:
    refuse(model, init=callable(model.init))
    require_rows(given.shape[0], k := int(model.n_clusters))
    rows = read_rows(given, functools.partial(check_matrix, keep_bytes=True))
    settings, rng = model._settings(), params.make_rng(model.random_state)
    init, n_init = model._starts(np.empty((0, rows.shape[1])), rng, 10)
    space = SplitSpace(rows.blocks, k, settings.on_sphere)
    return model._keep(rows.names, space.fit(init, n_init, settings, rng))


class _Labelling(NamedTuple):
    """All that the labels follow from."""

    number: int  # of the start
    centres: Array
    moves: tuple[Array, Array] | None = None  # rows that were given other labels, and those


class _Piece:
    """A partition's clusters, which catch up with any labelling."""

    def __init__(self, block: Block, k: int, on_sphere: bool) -> None:
        self.start, self.space = block.start, Space(block.X, k, on_sphere, narrows=False)
        self.weights, self.zero_weight = self.space.without_zero_rows(block.weights)
        self.clusters, self.number = Clusters(self.space.points, self.weights), -1
        self.centres = np.empty(0)

    def measure(self) -> tuple:
        return len(self.weights), self.weights.sum(), self.zero_weight, self.space.dtype

    def catch_up(self, labelling: _Labelling) -> int:
        """Return how many labels changed."""
        (number, centres, moves), n_changed = labelling, 0
        if number != self.number:
            self.clusters.start(centres)
            n_changed = len(self.weights)
        elif not np.array_equal(centres, self.centres):
            n_changed = self.clusters.follow(centres)
        self.number, self.centres = number, centres
        if moves is not None:
            rows = moves[0] - self.start
            is_own = (rows >= 0) & (rows < len(self.weights))
            self.clusters.relabel(rows[is_own], moves[1][is_own])
            self.centres = np.empty(0)  # the labels are no longer those of the centres
        return n_changed

    def summarise(self, labelling: _Labelling) -> tuple[int, Statistics]:
        n_changed, (masses, means, spreads) = self.catch_up(labelling), self.clusters.summarise()
        return n_changed, Statistics(0.0, masses.copy(), means, spreads)

    def offer(self, labelling: _Labelling, count: int, seed: int | None) -> tuple[Array, Array]:
        """Return rows for empty clusters, and their claims: distances, or lots if seeded."""
        self.catch_up(labelling)
        claims = self.clusters.misfits(labelling.centres)
        if seed is not None:
            lots = np.random.default_rng([seed, self.start]).exponential(size=len(claims))
            claims = self.weights * (claims > 0) / lots
        rows = lloyd.largest(claims, min(count, len(claims)))
        return rows + self.start, claims[rows]

    def finish(self, labelling: _Labelling) -> tuple[Array, float]:
        if labelling.number != self.number:
            self.catch_up(labelling)
        labels, inertia = self.clusters.finish(labelling.centres)
        self.number = -1
        return labels.copy(), inertia

    def labels(self, centres: Array) -> Array:
        return self.space.labels(centres)

    def _costs(self, centres: Array) -> Array:
        points = self.space.points
        return self.weights * points.own_squares(points.nearest(centres), centres)

    def cost(self, centres: Array) -> tuple[float]:
        return (self._costs(centres).sum(),)

    def draw(self, seed: int, rate: float, centres: Any = None, cost_rate: float = 0) -> tuple:
        """Return rows, drawn by their weights and costs, and the weights that they stand for."""
        chances = rate * self.weights + (cost_rate * self._costs(centres) if cost_rate else 0)
        lots = np.random.default_rng([seed, self.start]).random(len(chances))
        rows = np.flatnonzero(lots < chances)
        return self.space.points.X[rows], self.weights[rows] / np.minimum(chances[rows], 1)

    def everything(self) -> tuple:
        return self.space.points.X, self.weights


def _merge(first: tuple[int, Statistics], second: tuple[int, Statistics]) -> tuple[int, Statistics]:
    return first[0] + second[0], first[1].merge(second[1])


class SplitSpace:
    """The rows of blocks as lloyd.AnyClusters, and the starts for them."""

    def __init__(self, blocks: WorkerParts, k: int, on_sphere: bool) -> None:
        self.pieces, self.k, self.on_sphere = blocks.derive(_Piece, k, on_sphere), k, on_sphere
        sizes, weights, zero_weights, dtypes = zip(*self.pieces.each(_Piece.measure), strict=True)
        self.n_rows, self.weight, self.zero_weight = sum(sizes), sum(weights), sum(zero_weights)
        self.dtype, self._labelling = np.result_type(*set(dtypes)), _Labelling(0, np.empty(0))
        require_direction(self.weight)

    def fit(
        self, init: str | Callable, n_init: int, settings: Settings, rng: np.random.Generator
    ) -> Clustering:
        runs = (
            lloyd.cluster(self, self.choose_start(init, rng), settings, rng, self.dtype)
            for _ in range(n_init)
        )
        centres, labels, inertia, history = min(runs, key=lambda run: run.inertia)
        units = Space(centres, len(centres), self.on_sphere)
        if self.on_sphere:
            labels = np.concatenate(self.pieces.each(_Piece.labels, centres))
        inertia, history = (units.objective(own, self.zero_weight) for own in (inertia, history))
        return Clustering(centres.astype(self.dtype), labels, inertia, history)

    def choose_start(self, init: str | Callable, rng: np.random.Generator) -> Array:
        """A second sample favours the rows that are far from a first start, as lightweight
        coresets do (Bachem, Lucic and Krause, 2018), so that a small, far cluster is not missed."""
        if callable(init):
            return Space(centres := init(), self.k, self.on_sphere).inward(centres)

        def start_among(*call: Any) -> Array:
            X, weights = (stacked(list(own)) for own in zip(*self.pieces.each(*call), strict=True))
            return Space(X, self.k, False, narrows=False).start(weights, self.k, init, rng)

        if self.n_rows <= (size := max(_LEAST_SAMPLE, _SAMPLE_A_CENTRE * self.k)):
            return start_among(_Piece.everything)
        first, second = rng.integers(2**62, size=2).tolist()
        centres = start_among(_Piece.draw, first, size / self.weight)
        if init == "random" or not (cost := self.pieces.total(_Piece.cost, centres)[0]):
            return centres
        return start_among(_Piece.draw, second, size / self.weight, centres, size / cost)

    def _label(self, labelling: _Labelling) -> int:
        self._labelling = labelling
        n_changed, self._found = self.pieces.merged(_merge, _Piece.summarise, labelling)
        return n_changed

    def start(self, centres: Array) -> None:
        self._label(_Labelling(self._labelling.number + 1, centres))

    def follow(self, centres: Array) -> int:
        return self._label(_Labelling(self._labelling.number, centres))

    def summarise(self) -> tuple[Array, Array, Array]:
        return self._found.masses, self._found.means, self._found.scatters

    def refill(self, empty: Array, centres: Array, rule: str, rng: np.random.Generator) -> None:
        seed = int(rng.integers(2**62)) if rule == "random" else None
        offers = self.pieces.each(_Piece.offer, self._labelling, len(empty), seed)
        rows, claims = map(np.concatenate, zip(*offers, strict=True))
        if count := min(len(empty), int(np.count_nonzero(claims))):
            moves = rows[lloyd.largest(claims, count)], empty[:count]
            self._label(self._labelling._replace(moves=moves))

    def finish(self, centres: Array) -> tuple[Array, float]:
        found = self.pieces.each(_Piece.finish, _Labelling(self._labelling.number, centres))
        return np.concatenate([labels for labels, _ in found]), sum(own for _, own in found)
