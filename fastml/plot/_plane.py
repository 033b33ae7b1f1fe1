"""A model and its rows, in the plane of two columns."""

from typing import Any

import numpy as np

from fastml._core import frames, params, targets
from fastml._core.matrices import check_matrix
from fastml._core.raw_columns import DATES, DURATIONS, NUMBERS, Column, each_column
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified
from fastml._runtime.pool import slices
from fastml.plot._canvas import Axes, axes, first_attribute, palette, plain

_MOST_POINTS, _MOST_IN_LEGEND = 5000, 20
_GRID_VALUES = 1 << 22


class _Sample:
    """Some of the rows of X, with the least and the greatest in each of the two columns.

    A frame stays a frame, since a model may pick its columns by name, or take text in them.
    """

    def __init__(self, X: Any, features: Any) -> None:
        self.frame = frames.as_frame(X)
        self.names = frames.column_names(self.frame)
        X = check_matrix(X, if_missing=None) if self.frame is None else self.frame
        self.n_rows, self.columns = X.shape[0], _two_columns(features, self.names, X.shape[1])
        pair = X[:, self.columns]
        pair = densified(pair) if self.frame is None else check_matrix(pair, if_missing=None)
        count = min(self.n_rows, _MOST_POINTS)
        self.chosen = np.random.default_rng(0).choice(self.n_rows, count, replace=False)
        for values in pair.T:
            if np.isnan(values).all():
                raise ValueError(f"One of the columns {features} of X has no values to draw.")
            self.chosen = np.union1d(self.chosen, [np.nanargmin(values), np.nanargmax(values)])
        self.rows: Any = densified(X[self.chosen]) if self.frame is None else X[self.chosen]
        self.points = pair[self.chosen].astype(float)

    def predict(self, model: Any, rows: Any) -> Array:
        return np.asarray(model.predict(rows if self.frame is None else rows.to_native())).ravel()

    def predict_at(self, model: Any, points: Array) -> Array:
        """Predict for rows that have these points in the two columns, and are typical elsewhere."""
        typical, found = self._typical_row(), []
        for part in slices(0, len(points), _GRID_VALUES // typical.shape[1] + 1):
            rows = typical[np.zeros(part.stop - part.start, np.intp)]
            found.append(self.predict(model, self._with_points(rows, points[part])))
        return np.concatenate(found)

    def _typical_row(self) -> Any:
        places = map(_typical_place, each_column(self.rows, "X"))
        if self.frame is None:
            return self.rows[list(places), np.arange(self.rows.shape[1])][None]
        import narwhals as nw

        pairs = zip(self.rows.iter_columns(), places, strict=True)
        cells = [nw.maybe_reset_index(series[[place]].to_frame()) for series, place in pairs]
        return nw.concat(cells, how="horizontal")

    def _with_points(self, rows: Any, points: Array) -> Any:
        if self.frame is None:
            rows = rows.astype(float, copy=False)
            rows[:, self.columns] = points
            return rows
        import narwhals as nw

        return nw.maybe_reset_index(rows).with_columns(
            nw.new_series(rows.columns[j], values, backend=rows.implementation)
            for j, values in zip(self.columns, points.T.copy(), strict=True)
        )

    def scatter(self, ax: Axes, **colours: Any) -> None:
        size = np.clip(6000 / len(self.points), 4, 24)
        ax.scatter(*self.points.T, size, linewidths=0.3, **colours)


def _typical_place(column: Column) -> int:
    """Return a row that has the median of numbers or times, or else the most frequent value."""
    if column.kind in (NUMBERS, DATES, DURATIONS):
        values = column.numbers()
        return int(values.argsort()[np.count_nonzero(values == values) // 2])  # NaN goes last
    places = column.factorised()[1]
    return int((places == np.bincount(places[places >= 0], minlength=1).argmax()).argmax())


def _two_columns(features: Any, names: list[str] | None, width: int) -> list[int]:
    places = {name: j for j, name in enumerate(names or ())} | {j: j for j in range(width)}
    found = [places.get(each, -1) for each in np.array(features, object).ravel()]
    if len(found) != 2 or found[0] == found[1] or -1 in found:
        raise ValueError(f"features must be two of the {width} columns; got {features!r}.")
    return found


def _name_axes(ax: Axes, names: Any, columns: list[int]) -> None:
    x, y = (f"x{j}" if names is None else plain(names[j]) for j in columns)
    ax.set(xlabel=x, ylabel=y)


def decision_boundary(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    features: Any = (0, 1),
    resolution: int = 300,
    ax: Axes | None = None,
) -> Axes:
    """Colour the plane by what a classifier, clusterer or regressor predicts, and draw the rows.

    `features` names or numbers two columns of numbers. Any others are held at their medians, or at
    their most frequent categories. Rows are coloured by `y`, or else by their prediction. At most
    about 5,000 are drawn, chosen at random.
    """
    params.integer(2).check("resolution", resolution)
    sample = _Sample(X, features)
    lows, highs = np.nanmin(sample.points, 0), np.nanmax(sample.points, 0)
    margins = np.where(highs > lows, highs - lows, 10 * np.maximum(abs(lows), 1)) / 20
    ticks = np.linspace(lows - margins, highs + margins, resolution).T
    field = sample.predict_at(model, np.column_stack([a.ravel() for a in np.meshgrid(*ticks)]))
    is_continuous = field.dtype.kind == "f" and not hasattr(model, "classes_")
    if y is None:
        own = sample.predict(model, sample.rows)
    else:
        check = targets.check_values if is_continuous else targets.check_labels
        own = check(y, sample.n_rows, "decision_boundary")[sample.chosen].ravel()
    if len(field) != resolution**2 or len(own) != len(sample.chosen):
        raise ValueError("A decision boundary is of one output, and the model or y has several.")

    ax, shape = axes(ax), (resolution, resolution)
    place = {"extent": ticks[:, [0, -1]].ravel(), "origin": "lower", "aspect": "auto"}
    if is_continuous:
        scale = {"vmin": min(field.min(), own.min()), "vmax": max(field.max(), own.max())}
        ax.figure.colorbar(ax.imshow(field.reshape(shape), **place, **scale), label="prediction")
        sample.scatter(ax, c=own, edgecolors="black", **scale)
    else:
        targets.check_same_kind(field, own)
        classes, codes = targets.encode_labels(np.concatenate([field, own]))
        colours = palette(len(classes))
        ax.imshow(colours[codes[: len(field)].reshape(shape)], alpha=0.25, **place)
        sample.scatter(ax, c=colours[codes[len(field) :]])
        if len(classes) <= _MOST_IN_LEGEND:
            for name, colour in zip(classes, colours, strict=True):
                ax.plot([], [], "o", color=colour, label=plain(name, 30))
            ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    _name_axes(ax, sample.names, sample.columns)
    return ax


def ellipses(model: Any, X: Any = None, *, features: Any = (0, 1), ax: Axes | None = None) -> Axes:
    """Draw each Gaussian of a mixture at one and two standard deviations, over the rows of X.

    `features` names or numbers the two columns. At most about 5,000 rows are drawn, in the colour
    of their likeliest component.
    """
    if hasattr(model, "named_steps"):
        raise TypeError(
            "Pass the mixture and the rows that it sees: model[-1], model[:-1].transform(X)."
        )
    covariances = first_attribute(model, ["covariances_"], "a Gaussian mixture")[1]
    names, (count, width) = getattr(model, "feature_names_in_", None), model.means_.shape
    sample = None if X is None else _Sample(X, features)
    names = (sample and sample.names) or (None if names is None else list(names))
    columns = _two_columns(features, names, width)
    labels = None if sample is None else sample.predict(model, sample.rows)

    ax, angles = axes(ax), np.linspace(0, 2 * np.pi, 121)
    colours, circle = palette(count), np.array([np.cos(angles), np.sin(angles)])
    if sample is not None:
        sample.scatter(ax, c=colours[labels], alpha=0.5)
    for k, (mean, colour) in enumerate(zip(model.means_[:, columns], colours, strict=True)):
        outline = _root(_marginal(covariances, model.covariance_type, k, columns)) @ circle
        for reach in 1, 2:
            ring = mean[:, None] + reach * outline
            ax.fill(*ring, facecolor=(*colour[:3], 0.1), edgecolor=0.7 * colour[:3], linewidth=1.2)
        ax.plot(*mean, "+", color="black")
    _name_axes(ax, names, columns)
    return ax


def _marginal(covariances: Array, kind: str, k: int, columns: list[int]) -> Array:
    if kind in ("full", "tied"):
        return (covariances[k] if kind == "full" else covariances)[np.ix_(columns, columns)]
    return np.eye(2) * (covariances[k, columns] if kind == "diag" else covariances[k])


def _root(covariance: Array) -> Array:
    """Return the Cholesky factor, also of columns that are collinear or of very unequal scale."""
    deviations = np.sqrt(covariance.diagonal(), dtype=float)
    correlation = np.clip(covariance[0, 1] / deviations.prod(), -1, 1)
    return deviations[:, None] * [[1, 0], [correlation, np.sqrt(1 - correlation**2)]]
