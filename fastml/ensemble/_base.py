"""What the two forests share."""

import functools
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fastml._core import params
from fastml._core.matrices import MOST_ROWS
from fastml._core.tables import Table, learn_table
from fastml._core.targets import check_weights
from fastml._runtime.config import jobs_context
from fastml._runtime.kinds import Array
from fastml.tree._base import GROWTH_RULES, TreeModel
from fastml.tree._classes import SingleTree

if TYPE_CHECKING:
    from fastml._drivers.forests import Sampling
    from fastml._drivers.growing import Targets

FOREST_RULES = GROWTH_RULES | {
    "n_estimators": params.integer(1),
    "bootstrap": params.BOOLEAN,
    "oob_score": params.BOOLEAN | params.CALLABLE,
    "oob_importances": params.BOOLEAN,
    "n_jobs": params.N_JOBS,
    "verbose": params.VERBOSE,
    "warm_start": params.BOOLEAN,
    "max_samples": params.FINITE_POSITIVE | params.NONE,
    "monotonic_cst": params.NONE,
}
_SHARED_WITH_TREES = ("_books", "_kinds", "classes_", "n_classes_", "n_outputs_")
_OF_COLUMNS = ("n_features_in_", "feature_names_in_")


class Forest(TreeModel):
    n_estimators: int
    bootstrap: bool
    oob_score: Any
    oob_importances: bool
    n_jobs: int | None
    verbose: int
    warm_start: bool
    max_samples: float | None
    _seeds: Array
    _sampling: tuple

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the trees. With `bootstrap`, a row's weight is its odds of being drawn."""
        self._check_params()
        self._check_combination()
        return self._fit_table(self._table(X, not self._is_warm), y, sample_weight)

    @property
    def _is_warm(self) -> bool:
        return self.warm_start and self.__sklearn_is_fitted__()

    def _table(self, X: Any, is_first: bool) -> Table:
        return (learn_table if is_first else self._read_more)(X, self.categorical_features)

    def _fit_table(self, table: Table, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        from fastml._drivers import forests
        from fastml._drivers.trees import Trees

        is_warm = self._is_warm
        parts, n_old = ([self._trees], len(self._trees)) if is_warm else ([], 0)
        given = check_weights(sample_weight, table.X.shape[0])
        targets, weights, attributes = self._learn_targets(y, given, classes)
        if is_warm:
            self._check_continuation(targets, attributes)
        sampling = self._choose_sampling(weights)
        seeds = params.make_rng(self.random_state).integers(2**62, size=self.n_estimators)
        seeds[:n_old] = self._seeds if is_warm else []

        with jobs_context(self.n_jobs):
            grower = self._grower(table, targets, is_multiway=self._is_multiway)
            options = float(self.ccp_alpha), self._keeps_targets, bool(self.verbose)
            parts += forests.grow_forest(grower, sampling, seeds[n_old:], *options)
            del grower  # its ranks take as much memory as X
            trees = Trees.join(parts)
            attributes |= {"_trees": trees, "_seeds": seeds, "n_outputs_": len(targets.values)}
            # A draft, so that a scoring function that fails leaves this forest as it was.
            draft = type(self)(**self.get_params())
            draft._set_table(table, _sampling=tuple(sampling), **attributes)
            draft._add_out_of_bag(table.X, targets, given)
        return self._become(draft)

    def _become(self, draft: "Forest") -> Self:
        self._forget_derived()
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        vars(self).update(vars(draft) | self.get_params())
        return self

    @property
    def _is_multiway(self) -> bool:
        return False

    @property
    def _is_balanced(self) -> bool:
        return False

    @property
    def _keeps_targets(self) -> bool | None:
        return False

    @property
    def _votes(self) -> bool:
        return False

    def _new_tree(self) -> SingleTree:
        raise NotImplementedError

    def _set_out_of_bag(self, means: Array) -> None:
        raise NotImplementedError

    def _score_of(self, targets: "Targets", means: Array, weights: Array) -> float:
        raise NotImplementedError

    def _check_combination(self) -> None:
        for name in ("max_samples", "oob_score", "oob_importances"):
            if getattr(self, name) and not self.bootstrap:
                raise ValueError(f"{name} is only available if bootstrap=True.")

    def _check_continuation(self, targets: "Targets", attributes: dict[str, Any]) -> None:
        if not self._sampling:
            raise ValueError("warm_start cannot go on from a forest that was grown on a cluster.")
        if self.n_estimators < len(self._trees):
            raise ValueError(
                f"n_estimators={self.n_estimators} must be at least the {len(self._trees)} trees "
                "that are there, when warm_start=True."
            )
        old, new = (own.get("classes_", []) for own in (vars(self), attributes))
        is_alike = len(old) == len(new) and all(map(np.array_equal, old, new))
        if len(targets.values) != self.n_outputs_ or not is_alike:
            raise ValueError("With warm_start=True, y must have the same outputs and classes.")
        if self.n_estimators == len(self._trees):
            warnings.warn("warm_start grows no trees unless n_estimators rises.", stacklevel=4)

    def _choose_sampling(self, weights: Array) -> "Sampling":
        from fastml._drivers.forests import Sampling

        n_draws = len(weights) if self.max_samples is None else self.max_samples
        if isinstance(n_draws, float | np.floating):
            n_draws = max(n_draws * weights.sum(), 1)
            if n_draws < 10 <= float(self.max_samples or 0) * len(weights):
                warnings.warn(
                    f"A float max_samples is a share of the total weight, so each tree draws only "
                    f"{int(n_draws)} rows. Scale the weights up, or pass an int.",
                    stacklevel=3,
                )
        if n_draws > MOST_ROWS:
            raise ValueError(
                f"max_samples asks for {n_draws:.3g} rows, and the limit is {MOST_ROWS:,}. A float "
                "is a share of the total weight."
            )
        own = None if (weights == 1).all() else weights
        return Sampling(len(weights), int(n_draws) * bool(self.bootstrap), own, self._is_balanced)

    def _add_out_of_bag(self, X: Any, targets: "Targets", weights: Array) -> None:
        from fastml._drivers import forests

        trees, seeds, sampling = self._trees, self._seeds, forests.Sampling(*self._sampling)
        if self.oob_score:
            means = forests.out_of_bag(trees, X, sampling, seeds, self._votes)
            if (is_unseen := np.isnan(means[:, 0])).any():
                warnings.warn(
                    f"{is_unseen.sum()} rows were in the sample of every tree, and the out-of-bag "
                    "score leaves them out. More trees would cover them.",
                    stacklevel=4,
                )
            is_scored = ~is_unseen & (weights > 0)
            scored = targets._replace(values=targets.values[:, is_scored])
            self._set_out_of_bag(means)
            self.oob_score_ = np.nan
            if is_scored.any():
                self.oob_score_ = self._score_of(scored, means[is_scored], weights[is_scored])
        if self.oob_importances:
            self.oob_importances_ = forests.permutation_importances(
                trees, X, targets, sampling, seeds
            )

    def _means(self, X: Any) -> Array:
        with jobs_context(self.n_jobs):
            rows = self._read(X)
            totals = self._trees.totals(rows, self._votes)
        totals /= len(self._trees)
        return totals

    def apply(self, X: Any) -> Array:
        """Return the node at which each row ends in each tree, as rows x trees."""
        with jobs_context(self.n_jobs):
            rows = self._read(X)
            return self._trees.ends(rows).T.astype(np.intp)

    def decision_path(self, X: Any) -> tuple[Any, Array]:
        """Return a CSR matrix of the nodes that each row passes, and where each tree's begin."""
        import scipy.sparse as sp

        from fastml._drivers.tree_summary import paths

        ends = np.ascontiguousarray(self.apply(X).T)
        parts = list(map(paths, self._trees.each(), ends))
        return sp.hstack(parts, "csr"), np.cumsum([0, *(part.shape[1] for part in parts)])

    def __len__(self) -> int:
        self._check_fitted()
        return len(self._trees)

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[SingleTree]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        """Otherwise Python would ask for the length, which an unfitted forest lacks."""
        return True

    @property
    def estimator_(self) -> SingleTree:
        self._check_fitted()
        return self._new_tree()

    @functools.cached_property
    def estimators_(self) -> list[SingleTree]:
        self._check_fitted()
        shared = {n: vars(self)[n] for n in (*_SHARED_WITH_TREES, *_OF_COLUMNS) if n in vars(self)}
        shared |= {name: getattr(self, name) for name in (*GROWTH_RULES, "criterion")}
        shared["max_features_"] = self._n_draws(self.n_features_in_)
        found = [self._new_tree() for _ in self._seeds]
        for model, tree, seed in zip(found, self._trees.each(), self._seeds.tolist(), strict=True):
            vars(model).update(shared, _trees=self._trees.like([tree]), random_state=seed)
        return found

    @property
    def estimators_samples_(self) -> list[Array]:
        from fastml._drivers.forests import Sampling

        self._check_fitted()
        if not self._sampling:
            raise AttributeError("A forest grown on a cluster keeps no estimators_samples_.")
        sampling, seeds = Sampling(*self._sampling), self._seeds.astype(np.int64).reshape(-1, 1)
        if not (sampling.n_rows > 0 and 0 <= sampling.n_draws <= MOST_ROWS):
            raise ValueError("This forest's sampling is impossible. Its file was damaged.")
        counts = (sampling.counts(seed)[0] for seed in seeds)
        return [np.repeat(np.arange(len(own)), own.astype(np.intp)) for own in counts]

    @functools.cached_property
    def feature_importances_(self) -> Array:
        from fastml._drivers.tree_summary import importances

        self._check_fitted()
        totals = np.sum([importances(self._trees, k) for k in range(len(self._trees))], axis=0)
        return totals / (totals.sum() or 1)
