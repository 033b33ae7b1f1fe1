from collections import Counter
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import frames, params
from fastml._core.matrices import check_matrix
from fastml._core.roles import Preprocessor
from fastml._drivers import monomials
from fastml._drivers.monomials import Monomials
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory

# Past this degree, the power of anything from 2 up is infinite.
_HIGHEST_DEGREE = 1024
_DEGREES = params.Rule(
    "a pair (min_degree, max_degree) of them, in that order",
    lambda pair: (
        isinstance(pair, tuple | list | np.ndarray)
        and len(pair) == 2
        and all(map(params.integer(0).accepts, pair))
        and pair[0] <= pair[1]
    ),
)


class PolynomialFeatures(Preprocessor):
    """Make every product of the columns up to a degree: [a, b] gives [1, a, b, a^2, a b, b^2].

    Up to a factor for each term, this is the feature map that a polynomial kernel stands for.

    Parameters
    ----------
    degree : int or (int, int)
        The highest degree, or the lowest and the highest.
    interaction_only : bool
        Whether to leave out the terms in which a column is multiplied by itself.
    include_bias : bool
        Whether the first term is the constant 1.
    order : "C" or "F"
        The memory order of a dense result.

    Attributes
    ----------
    powers_ : array of shape (n_output_features_, n_features_in_)
        The power of each column in each term.
    n_output_features_, n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = {
        "degree": params.integer(0) | _DEGREES,
        "interaction_only": params.BOOLEAN,
        "include_bias": params.BOOLEAN,
        "order": params.one_of("C", "F"),
    }
    n_output_features_: int

    def __init__(
        self,
        degree: Any = 2,
        *,
        interaction_only: bool = False,
        include_bias: bool = True,
        order: str = "C",
    ) -> None:
        self.degree = degree
        self.interaction_only = interaction_only
        self.include_bias = include_bias
        self.order = order

    def fit(self, X: Any, y: Any = None) -> Self:
        """Count the columns and their terms."""
        names = frames.column_names(X)
        width = check_matrix(X, keep_csc=True, keep_fortran=True).shape[1]
        self._set_fitted(names, width, n_output_features_=self._plan(width).count(width))
        return self

    def _plan(self, width: int) -> Monomials:
        self._check_params()
        least, most = (0, self.degree) if isinstance(self.degree, int | np.integer) else self.degree
        most = min(int(most), width) if self.interaction_only else int(most)
        least = min(max(int(least), 1), most + 1)
        plan = Monomials(width, least, most, int(self.interaction_only), int(self.include_bias))
        if most > _HIGHEST_DEGREE or plan.up_to(most, width) >= 2**63:
            raise ValueError(
                f"degree={self.degree} is too high for {width:,} columns: the limits are "
                f"{_HIGHEST_DEGREE} and 2**63 terms. Lower it, or use a polynomial kernel."
            )
        if not plan.count(width):
            raise ValueError(f"degree={self.degree} with include_bias=False leaves no term.")
        return plan

    def transform(self, X: Any) -> Any:
        """Return the terms of each row."""
        matrix = self._check_like_fit(X)
        plan = self._plan(matrix.shape[1])
        if frames.is_sparse(matrix):
            return self._like_input(monomials.expand_sparse(matrix, plan), X)
        return self._like_input(monomials.expand_dense(matrix, plan, self.order), X)

    @property
    def powers_(self) -> Array:
        self._check_fitted()
        require_memory(16 * self.n_output_features_ * self.n_features_in_, "powers_")
        terms = self._plan(self.n_features_in_).factors()
        return np.array([np.bincount(np.array(t, int), None, self.n_features_in_) for t in terms])

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the terms, such as "a^2 b"."""
        names = self._names_in(input_features)

        def spelt(term: tuple[int, ...]) -> str:
            powers = Counter(term).items()
            return " ".join(f"{names[j]}^{n}" if n > 1 else f"{names[j]}" for j, n in powers) or "1"

        return np.array(list(map(spelt, self._plan(len(names)).factors())), object)
