"""What SVC and SVR share: the kernel's parameters, the fitted expansion, and its evaluation."""

import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fastml._core import frames, params, sklearn_bridge
from fastml._core.estimator import Estimator
from fastml._core.matrices import check_matrix, contiguous
from fastml._runtime.kinds import Array
from fastml._runtime.memory import densified, require_memory
from fastml.exceptions import ConvergenceWarning

if TYPE_CHECKING:
    from fastml._drivers.kernel_values import Kernel
    from fastml._drivers.svm_dual import Settings
    from fastml._drivers.svm_machine import Machine
    from fastml._drivers.svm_training import Trained


class KernelMachine(Estimator):
    _rules: ClassVar[Mapping[str, params.Rule]] = {
        "C": params.POSITIVE,
        "kernel": params.one_of("linear", "poly", "rbf", "sigmoid", "precomputed")
        | params.CALLABLE,
        "degree": params.integer(0),
        "gamma": params.one_of("scale", "auto") | params.finite(0),
        "coef0": params.finite(),
        "shrinking": params.BOOLEAN,
        "tol": params.FINITE_POSITIVE,
        "cache_size": params.FINITE_POSITIVE,
        "verbose": params.VERBOSE,
        "max_iter": params.integer(-1),
    }
    C: float
    kernel: Any
    degree: int
    gamma: Any
    coef0: float
    shrinking: bool
    tol: float
    cache_size: float
    verbose: int
    max_iter: int

    support_: Array
    support_vectors_: Any
    n_support_: Array
    dual_coef_: Array
    intercept_: Array
    fit_status_: int
    shape_fit_: tuple[int, int]
    _gamma: float
    # The kernel's name or callable, coef0 and degree, as they were in `fit`.
    _function: tuple[Any, float, int]
    # The size of a decision that matters: the margin, or the spread of the targets.
    _unit: float
    # The weights, for the linear kernel alone.
    _coef: Array | None
    # The machine, once it has been needed. It is never saved.
    _machines: list["Machine"]

    @property
    def coef_(self) -> Array:
        """The weights of the columns, with a row for each intercept. Linear kernel only."""
        self._check_fitted()
        if self._coef is None:
            raise AttributeError("coef_ is only available when using a linear kernel")
        return self._coef

    def _training_input(self, X: Any, weights: Array) -> tuple[Any, "Kernel"]:
        """Return the matrix that the solver reads, and its kernel."""
        from fastml._drivers.kernel_values import Kernel
        from fastml._drivers.svm_training import scaled_gamma

        if callable(self.kernel):
            require_memory(8 * X.shape[0] ** 2, f"A callable kernel on {X.shape[0]:,} rows")
            return _call(self.kernel, X, X), Kernel("precomputed")
        if self.kernel == "precomputed":
            if X.shape[0] != X.shape[1]:
                raise ValueError(
                    f"Precomputed matrix must be a square matrix. Input is a {X.shape[0]}x"
                    f"{X.shape[1]} matrix. Pass the kernel's values among the training rows."
                )
            return densified(X), Kernel("precomputed")
        if frames.is_sparse(X) and 3 * X.nnz >= X.shape[0] * X.shape[1]:
            X = densified(X)
        gamma = 1 / X.shape[1] if isinstance(self.gamma, str) else float(self.gamma)
        if self.gamma == "scale" and self.kernel != "linear":
            gamma = scaled_gamma(X, weights)
        return X, Kernel(self.kernel, gamma, float(self.coef0), int(self.degree))

    def _settings(self, unit: float) -> "Settings":
        from fastml._drivers.svm_dual import Settings

        tol, cache_bytes = self.tol * max(min(unit, 1), unit / 1e7), self.cache_size * 2.0**20
        return Settings(float(tol), int(self.max_iter), bool(self.shrinking), cache_bytes)

    def _results(self, X: Any, kernel: "Kernel", trained: "Trained", unit: float) -> dict[str, Any]:
        """Name what both classes keep, and warn if it falls short of `tol`."""
        gaps, settings = trained.outcomes.gap, self._settings(unit)
        has_converged = bool((gaps <= settings.tol).all())
        if not np.isfinite(trained.outcomes.intercept + trained.outcomes.norm_square).all():
            raise ValueError("The coefficients are too large for float64. Scale X, or lower C.")
        if not has_converged:
            is_cut = 0 <= self.max_iter <= trained.outcomes.n_steps.max()
            remedy = "The problem is ill-conditioned: scale the columns of X, or lower C."
            warnings.warn(
                f"Solver terminated early, with optimality violated by up to {gaps.max():.2g}. "
                + (f"Raise max_iter={self.max_iter}." if is_cut else remedy),
                sklearn_bridge.shared_class(ConvergenceWarning),
                stacklevel=3,
            )
        return {
            "support_": trained.support.astype(np.int32),
            "support_vectors_": np.empty((0, 0))
            if self.kernel == "precomputed"
            else X[trained.support],
            "n_support_": trained.counts.astype(np.int32),
            "dual_coef_": trained.coefs,
            "intercept_": trained.outcomes.intercept,
            "fit_status_": int(not has_converged),
            "shape_fit_": X.shape,
            "_gamma": kernel.gamma,
            "_function": (self.kernel, kernel.coef0, kernel.degree),
            "_unit": unit,
            "_coef": trained.weights,
            "_machines": [],
        }

    def _apply(
        self, X: Any, finish: Callable[[Array], Array], width: int = 1, by_signs: bool = False
    ) -> Array:
        """Return `finish(decisions[intercept, row])`, which has `width` values for each row."""
        X = self._check_like_fit(X)
        if not self._machines:
            self._machines.append(self._checked_machine())
        kernel = self._function[0]
        if callable(kernel):
            X = (
                _call(kernel, X, self.support_vectors_)
                if len(self.support_)
                else np.empty((X.shape[0], 0))
            )
        elif kernel == "precomputed":
            X = densified(X[:, self.support_])
        return self._machines[0].apply(X, finish, width, by_signs)

    def _checked_machine(self) -> "Machine":
        """Kernels trust these shapes, and a file or the user may have changed them."""
        from fastml._drivers.kernel_values import Kernel
        from fastml._drivers.svm_machine import Machine

        name, coef0, degree = self._function[0], float(self._function[1]), int(self._function[2])
        kernel = Kernel("precomputed" if callable(name) else name, self._gamma, coef0, degree)
        coefs, counts = contiguous(self.dual_coef_, np.float64), self.n_support_.astype(np.int64)
        k, n_columns = len(counts), self.n_features_in_
        n_pairs, n_vectors = max(1, k * (k - 1) // 2), int(counts.sum())
        shapes = [
            (coefs, (max(1, k - 1), n_vectors)),
            (self.intercept_, (n_pairs,)),
            (counts, (k,)),
        ]
        vectors = self._coef
        if name == "linear":
            vectors = check_matrix(vectors, "coef_")
            shapes.append((vectors, (n_pairs, n_columns)))
        elif kernel.name != "precomputed":
            vectors = check_matrix(self.support_vectors_, "support_vectors_", least_rows=0)
            shapes.append((vectors, (n_vectors, n_columns)))
        is_sound = degree >= 0 and 0 <= counts.min() <= counts.max() <= n_vectors
        if not is_sound or any(array.shape != shape for array, shape in shapes):
            raise ValueError(f"The fitted attributes of this {type(self).__name__} do not match.")
        return Machine(vectors, kernel, coefs, counts, self.intercept_, self._unit)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_machines", None)
        if frames.is_sparse(state.get("support_vectors_")):  # a file would hold it dense
            vectors = self.support_vectors_
            state["support_vectors_"] = (
                (vectors.data, vectors.indices, vectors.indptr),
                vectors.shape,
            )
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(vectors := state.get("support_vectors_"), tuple):
            import scipy.sparse as sp

            self.support_vectors_ = check_matrix(
                sp.csr_array(*vectors), "support_vectors_", least_rows=0
            )
        if vectors is not None:
            self._machines = []

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.pairwise = True, self.kernel == "precomputed"
        return tags


def _call(kernel: Callable[[Any, Any], Any], X: Any, Y: Any) -> Array:
    values = densified(check_matrix(kernel(X, Y), "kernel(X, Y)"))
    if values.shape != (X.shape[0], Y.shape[0]):
        raise ValueError(
            f"kernel(X, Y) has shape {values.shape}, for {X.shape[0]} rows of X and {Y.shape[0]} "
            "of Y. It must give one value for each pair of rows."
        )
    return values
