"""Least squares and generalised linear models over partitions."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastml._core import targets
from fastml._core.matrices import check_matrix
from fastml._core.roles import as_columns
from fastml._drivers.glm_problem import Model, Objective, Problem, Sample
from fastml._drivers.least_squares_rows import Data, SplitData
from fastml._drivers.moments import Moments, moments, shifted
from fastml._drivers.normal_equations import Totals
from fastml._drivers.parts import Parts
from fastml._runtime import blas
from fastml._runtime.kinds import Array
from fastml.distributed._cluster import WorkerParts
from fastml.distributed._partitions import Partitions
from fastml.distributed._rows import Block, read_labelled, read_rows
from fastml.linear_model._glm import _holds_labels, _resolved
from fastml.linear_model._least_squares import _target_sets


def fit_least_squares(model: Any, given: Partitions) -> Any:
    check_y = functools.partial(targets.check_values, owner=type(model).__name__)
    rows, centred = read_rows(given, check_matrix, check_y), bool(model.fit_intercept)
    y, width = np.empty((1, *rows.census[0].y_shape)), rows.shape[1]
    alphas, found = model._alphas(y.size), []
    precision = max(float(np.finfo(own.dtype).eps) for own in rows.census)
    for own in _target_sets(width, y.size):
        data = SplitData(rows.weighty.derive(_data, own, centred), rows.shape, centred)
        totals = Totals(data.parts.merged(Moments.merge, _moments), None, width, precision)
        if not np.isfinite(totals.squares()).all():
            raise ValueError("The squares of X or y overflow. Rescale them.")
        with blas.one_thread():
            found.append(model._from_totals(data, totals, alphas[own]))
    return model._keep(rows.names, found, alphas, (model._is_flat(y), y.ndim == 1), False)


def _data(block: Block, own: slice, centred: bool) -> Data:
    Y = np.ascontiguousarray(as_columns(block.y)[:, own], float)
    return Data(block.X, Y, block.weights_if_any, centred)


def _moments(data: Data) -> Moments:
    return moments(data.X, data.weights, extra=data.Y)


def fit_logistic(model: Any, given: Partitions) -> Any:
    rows = read_labelled(given, check_matrix, model)
    model._check_several(classes := rows.classes())
    totals = rows.class_totals(classes)
    factors = targets.class_weights(
        model.class_weight, classes, np.arange(len(classes)), totals.sum(axis=0)
    )
    blocks = rows.blocks.only(totals @ factors > 0)
    samples = blocks.derive(_class_sample, model._marks, classes, factors)
    return model._fit_classes(rows.names, classes, functools.partial(SplitProblem, samples))


def _class_sample(block: Block, marks: Callable, classes: Array, factors: Array) -> Sample:
    codes = targets.known_codes(block.y, classes)
    return Sample(block.X, marks(codes, len(classes)), block.weights * factors[codes], None)


def fit_generalized(model: Any, given: Partitions) -> Any:
    family, classes = _resolved(model.family, model.link)[0], None
    if any(given.parts.each(lambda part: _holds_labels(part.y, family))):
        rows = read_labelled(given, check_matrix, model)
        classes = rows.classes()
    else:
        rows = read_rows(given, check_matrix)
    samples = rows.blocks.derive(_family_sample, model.__sklearn_clone__(), classes)
    weights, n_scores = zip(*samples.each(_weight_and_scores), strict=True)
    pose = functools.partial(SplitProblem, samples.only(weights))
    return model._fit_family(rows.names, classes, sum(weights), n_scores[0], pose)


def _family_sample(block: Block, model: Any, classes: Array | None) -> Sample:
    with (given := block.given).naming_errors():
        return Sample(*model._sample(block.X, given.y, block.weights, given.offset, classes)[0])


def _weight_and_scores(sample: Sample) -> tuple[float, int]:
    return float(sample.weights.sum()), as_columns(sample.y).shape[1]


class SplitProblem(Objective):
    """The objective over samples that each have some weight."""

    def __init__(self, samples: WorkerParts, model: Model) -> None:
        self._samples, first = samples, samples.only(np.arange(len(samples)) == 0)
        self.model, (self.origin,) = model, first.each(_origin, model)
        self._problems = samples.derive(_Piece, model, self.origin)
        shapes, sizes, row_costs, product_costs = zip(*self._problems.each(_measure), strict=True)
        self.shape, self.n_rows, self.n_columns = shapes[0], sum(sizes), len(self.origin)
        self.row_cost = float(np.average(row_costs, weights=sizes))
        self.product_cost = float(np.average(product_costs, weights=sizes))
        self._params: Array | None = None

    @property
    def pieces(self) -> Parts:
        return _At(self._problems, self.model, self._params)

    def loss_sums(self, params: Array) -> tuple[float, Array, Array]:
        self._params = params
        return _At(self._problems, self.model, None).total(_Piece.loss_sums, params)

    def without_columns(self) -> "SplitProblem":
        return SplitProblem(self._samples.derive(Sample.without_columns), self.model)

    def null_fit(self) -> tuple[float, None]:
        return self.loss_sums(self.null_params())[0], None


def _weighty(sample: Sample) -> Sample:
    kept = np.flatnonzero(sample.weights)
    return sample if len(kept) == len(sample.weights) else sample.take(kept, sample.weights[kept])


def _origin(sample: Sample, model: Model) -> Array:
    return Problem(_weighty(sample), model).origin


class _Piece(Problem):
    """One partition's problem, which knows the point that its state belongs to."""

    def __init__(self, sample: Sample, model: Model, origin: Array) -> None:
        sample = _weighty(sample)
        if not isinstance(sample.X, np.ndarray):
            sample = sample._replace(X=shifted(sample.X, origin))
        super().__init__(sample, model, origin)
        self.params = np.empty(0)

    def loss_sums(self, params: Array) -> tuple[float, Array, Array]:
        self.params = params
        return super().loss_sums(params)


def _measure(piece: _Piece) -> tuple:
    return piece.shape, piece.n_rows, piece.row_cost, piece.product_cost


def _work_at(piece: _Piece, model: Model, params: Array | None, work: Callable, *args: Any) -> Any:
    piece.model = model  # whose family may have another precision by now
    if params is not None and not np.array_equal(piece.params, params):
        piece.loss_sums(params)
    return work(piece, *args)


class _At(Parts):
    """Pieces that are brought to a point before any work, in case they have been made anew."""

    def __init__(self, pieces: WorkerParts, model: Model, params: Array | None) -> None:
        self._pieces, self._point = pieces, (model, params)

    def each(self, work: Callable, *args: Any) -> list:
        return self._pieces.each(_work_at, *self._point, work, *args)

    def merged(self, merge: Callable, work: Callable, *args: Any) -> Any:
        return self._pieces.merged(merge, _work_at, *self._point, work, *args)
