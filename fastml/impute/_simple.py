import numbers
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import columns, frames, params
from fastml._core.matrices import check_matrix
from fastml._core.roles import Preprocessor
from fastml._drivers import columnwise, fills
from fastml._kernels.checks import LARGEST_VALUE
from fastml._kernels.columnwise import FILL, fill_gaps
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified
from fastml.impute._gaps import Coded, gaps_of, is_plainly_numeric, read_coded, read_numbers

_FOR_ANY_VALUES = ("most_frequent", "constant")
_ONE_VALUE = params.Rule(
    "a number, a string or a missing value",
    lambda value: isinstance(value, numbers.Real | np.bool_ | str) or frames.is_missing(value),
)


class SimpleImputer(Preprocessor):
    """Replace each missing value with a statistic of its column.

    Parameters
    ----------
    missing_values : number, str, NaN, None or pandas.NA
        What marks a gap. NaN, None, NA and null always do.
    strategy : "mean", "median", "most_frequent", "constant" or callable
        A callable gets the values that are present in one column. "most_frequent" takes the least
        of those that tie. It and "constant" also take text, and then return an array of objects.
    fill_value : number, str or None
        The constant. None means 0, or "missing_value" in a column of text.
    copy : bool
        A hint. X is never changed.
    add_indicator : bool
        Whether to add, for each column that had gaps in `fit`, one that is 1 at its gaps.
    keep_empty_features : bool
        Whether a column that had no values in `fit` is filled with the constant or 0, or dropped.

    Attributes
    ----------
    statistics_ : array of shape (n_features,)
        The fill of each column; NaN for one that is dropped.
    indicated_features_ : array of int
        The columns that get an indicator.
    n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        "missing_values": _ONE_VALUE,
        "strategy": params.one_of("mean", "median", *_FOR_ANY_VALUES) | params.CALLABLE,
        "fill_value": _ONE_VALUE,
        "copy": params.BOOLEAN,
        "add_indicator": params.BOOLEAN,
        "keep_empty_features": params.BOOLEAN,
    }
    statistics_: Array
    indicated_features_: Array
    _dropped: list[int]

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        strategy: Any = "mean",
        fill_value: Any = None,
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
    ) -> None:
        self.missing_values = missing_values
        self.strategy = strategy
        self.fill_value = fill_value
        self.copy = copy
        self.add_indicator = add_indicator
        self.keep_empty_features = keep_empty_features

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the fill of each column."""
        self._check_params()
        names = frames.column_names(X)
        may_be_text = self.strategy in _FOR_ANY_VALUES and not is_plainly_numeric(X)
        coded = read_coded(X, self.missing_values) if may_be_text else []
        fills_text = self.strategy == "constant" and isinstance(self.fill_value, str)
        if all(column.is_numeric and not fills_text for column in coded):
            statistics, shares = self._fit_numbers(X)
        else:
            statistics = np.fromiter(map(self._fill_of, coded), object, len(coded))
            shares = np.array([np.mean(column.places >= 0) for column in coded])
        dropped = [] if self.keep_empty_features else np.flatnonzero(shares == 0).tolist()
        statistics[dropped] = np.nan
        if dropped:
            warnings.warn(
                "Skipping features without any observed values: "
                f"{[names[j] for j in dropped] if names else dropped}. To keep them, pass "
                "keep_empty_features=True.",
                stacklevel=2,
            )
        self._set_fitted(
            names,
            len(statistics),
            statistics_=statistics,
            indicated_features_=np.flatnonzero((shares < 1) & self.add_indicator),
            _dropped=dropped,
        )
        return self

    def _fit_numbers(self, X: Any) -> tuple[Array, Array]:
        """Return the fills, and the share of each column that is present."""
        matrix = read_numbers(X, self.missing_values, scan=False)
        found = columnwise.present_moments(matrix)
        if not found.is_within(LARGEST_VALUE):
            read_numbers(X, self.missing_values, scan=True)  # which names the cell
        shares = found.weights / matrix.shape[0]
        if self.strategy == "constant":
            if isinstance(self.fill_value, str):
                raise ValueError(f"X holds numbers, and fill_value={self.fill_value!r} is text.")
            fill = 0.0 if self.fill_value is None else self.fill_value
            return np.full(len(shares), np.nan if frames.is_missing(fill) else float(fill)), shares
        if self.strategy == "mean":
            return found.means, shares
        if callable(self.strategy):
            return fills.of_columns(self._call_strategy, matrix, threads=False), shares
        if self.strategy == "median":
            return fills.medians(matrix), shares
        return fills.of_columns(fills.most_frequent, matrix), shares

    def _call_strategy(self, values: Array, n_zeros: int) -> float:
        return self.strategy(fills.with_zeros(values, n_zeros))

    def _fill_of(self, column: Coded) -> Any:
        if self.strategy == "most_frequent":
            return column.most_frequent() if column.values else 0
        if self.fill_value is None:
            return 0 if column.values and column.is_numeric else "missing_value"
        return self.fill_value

    def transform(self, X: Any) -> Any:
        """Return X with its gaps filled."""
        self._check_fitted()
        given = frames.column_names(X)
        columns.check_names(getattr(self, "feature_names_in_", None), given)
        fill = self._fill_objects if self.statistics_.dtype == object else self._fill_numbers
        filled, gaps = fill(X)
        if self._dropped:
            filled = filled[:, self._kept()]
        if gaps is not None and frames.is_sparse(filled):
            import scipy.sparse as sp

            filled = sp.hstack([filled, gaps], "csr")
        elif gaps is not None:
            filled = np.hstack([filled, gaps])
        return self._like_input(filled, X)

    def _fill_numbers(self, X: Any) -> tuple[Any, Any]:
        matrix = read_numbers(X, self.missing_values, scan=False)
        columns.check_count(self.statistics_.size, matrix.shape[1], type(self).__name__)
        values, indicated = self.statistics_.astype(matrix.dtype).ravel(), self.indicated_features_
        gaps = gaps_of(matrix[:, indicated]) if len(indicated) else None
        if frames.is_sparse(matrix):
            return columnwise.mapped_sparse(matrix, FILL, values), gaps
        filled, n_bad = columnwise.mapped(fill_gaps, matrix, values, LARGEST_VALUE)
        if n_bad:
            read_numbers(X, self.missing_values, scan=True)  # which names the cell
        return filled, gaps

    def _fill_objects(self, X: Any) -> tuple[Array, Array | None]:
        coded = read_coded(X, self.missing_values)
        columns.check_count(len(self.statistics_), len(coded), type(self).__name__)
        gaps = [(coded[j].places < 0) * 1 for j in self.indicated_features_]
        filled = np.array(list(map(Coded.filled, coded, self.statistics_))).T
        return filled, np.column_stack(gaps) if gaps else None

    def inverse_transform(self, X: Any) -> Array:
        """Put the gaps back where the indicators say. It needs `add_indicator=True`."""
        self._check_fitted()
        if not self.add_indicator:
            raise ValueError("inverse_transform needs an imputer with add_indicator=True.")
        kept, indicated, marker = self._kept(), self.indicated_features_, self.missing_values
        is_numeric = self.statistics_.dtype != object and not isinstance(marker, str)
        X = (
            densified(check_matrix(X, if_missing=None))
            if is_numeric
            else np.array(X, object, ndmin=2)
        )
        columns.check_count(len(kept) + len(indicated), X.shape[1], "inverse_transform")
        marker = np.nan if frames.is_missing(marker) else marker
        result = np.full((len(X), self.n_features_in_), marker, X.dtype)
        result[:, kept] = X[:, : len(kept)]
        result[:, indicated] = np.where(X[:, len(kept) :] != 0, marker, result[:, indicated])
        return result

    def _kept(self) -> Array:
        return np.delete(np.arange(self.n_features_in_), self._dropped)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns that are kept, and then those of the indicators."""
        names = self._names_in(input_features)
        indicators = [f"missingindicator_{name}" for name in names[self.indicated_features_]]
        return np.array([*names[self._kept()], *indicators], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
