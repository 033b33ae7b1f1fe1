import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from fastml._core import params, targets
from fastml._core.roles import Regressor, as_columns, check_outputs
from fastml._drivers import linear
from fastml._drivers.families import (
    FAMILIES,
    LINKS,
    Bernoulli,
    Dirichlet,
    Family,
    Link,
    Multinomial,
)
from fastml._runtime.kinds import Array
from fastml._runtime.pool import run_rows
from fastml.linear_model._base import UNIT_INTERVAL
from fastml.linear_model._likelihood import RULES, LikelihoodModel, check_rows, one_hot


class _Generalized(LikelihoodModel, Regressor):
    family: Any
    link: Any
    alpha: float
    l1_ratio: float
    _fitted_as: tuple[Any, Any]

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Fit the mean of y. A weight counts as so many rows. `offset` is added to the score."""
        self._check_params()
        rows, names = check_rows(X)
        weights = targets.check_weights(sample_weight, rows.shape[0])
        sample, classes = self._sample(rows, y, weights, offset)
        pose = partial(self._problem, X, sample)
        return self._fit_family(
            names, classes, sample[2].sum(), as_columns(sample[1]).shape[1], pose
        )

    def _sample(
        self, rows: Any, y: Any, weights: Array, offset: Any, classes: Array | None = None
    ) -> tuple[tuple, Array | None]:
        """Return the rows, targets, weights and offsets, and the classes if y has labels."""
        family, link = _resolved(self.family, self.link)
        y, totals, classes = self._targets(y, len(weights), family, link, classes)
        offsets = self._offsets(offset, len(y), as_columns(y).shape[1])
        return (rows, y, weights * totals, offsets), classes

    def _fit_family(
        self, names: list[str] | None, classes: Any, weight: float, n_scores: int, pose: Callable
    ) -> Self:
        if not weight:
            raise ValueError("y has no counts in any row of positive weight.")
        (family, link), strength = _resolved(self.family, self.link), self.alpha * weight
        penalties = strength * (1 - self.l1_ratio), strength * self.l1_ratio
        labels = () if link else range(n_scores) if classes is None else classes
        found = self._maximise(pose, family, link, penalties, labels)
        width = found["coef_"].shape[1]
        if link:
            found |= {"coef_": found["coef_"][0], "intercept_": found["intercept_"][0]}
        extras = {"classes_": classes, "precision_": getattr(family, "precision", None)}
        for name, value in extras.items():
            vars(self).pop(name, None)
            found |= {} if value is None else {name: value}
        self._set_fitted(names, width, _fitted_as=(self.family, self.link), **found)
        return self

    def _targets(
        self, y: Any, n_rows: int, family: Family, link: Link | None, classes: Array | None = None
    ) -> tuple[Array, Any, Array | None]:
        """Return the targets, a factor for the rows' weights, and the classes if y has labels."""
        owner = type(self).__name__
        name = type(family).__name__.lower()
        if _holds_labels(y, family):
            labels = targets.single_output(targets.check_labels(y, n_rows, owner))
            classes = targets.encode_labels(labels)[0] if classes is None else classes
            if len(classes) < 2 or (link and len(classes) > 2):
                wanted = "2 classes" if link else "at least 2 classes"
                raise ValueError(f"The {name} family needs {wanted}, and y has {len(classes)}.")
            codes = targets.known_codes(labels, classes)
            return codes.astype(float) if link else one_hot(codes, len(classes)), 1.0, classes
        y, totals = targets.check_values(y, n_rows, owner).astype(float), 1.0
        if link:
            y = targets.single_output(y)
        elif as_columns(y).shape[1] < 2:
            raise ValueError(f"The {name} family needs y with a column for each of several shares.")
        _check_range(y, family, (0, np.inf) if isinstance(family, Multinomial) else family.bounds)
        if not link:
            totals = y.sum(axis=1)
            if isinstance(family, Dirichlet) and (is_off := abs(totals - 1) > 1e-3).any():
                row = is_off.argmax()
                raise ValueError(
                    f"The {name} family needs rows of y that add up to 1, but row {row} adds up to "
                    f"{totals[row]:g}. Divide each row by its sum."
                )
            y = y / np.where(totals > 0, totals, 1)[:, None]
        return y, totals if isinstance(family, Multinomial) else 1.0, None

    def _offsets(self, offset: Any, n_rows: int, n_scores: int) -> Array | None:
        if offset is None:
            return None
        offset = np.full(n_rows, offset) if np.ndim(offset) == 0 else offset
        offsets = targets.check_values(offset, n_rows, type(self).__name__, "offset")
        return check_outputs(offsets, n_scores, "offset").astype(float)

    def _means(self, X: Any, offset: Any) -> tuple[Array, Any]:
        scores, dtype = self._scores(X, exact=True)
        if offset is not None:
            scores += self._offsets(offset, *scores.shape)
        link = _resolved(*self._fitted_as)[1]
        if not link:
            return linear.softmax(scores), dtype
        means = scores.reshape(-1)
        if link is LINKS["log"]:
            linear.exp_in_place(means)
        else:
            run_rows(lambda part: np.copyto(part, link.mean(part)), 6, means)
        return means, dtype

    def predict(self, X: Any, offset: Any = None) -> Array:
        """Return the mean of the target at each row. An offset counts only if it is given here."""
        means, dtype = self._means(X, offset)
        return means.astype(dtype, copy=False)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """Return D^2: the share of the deviance about the mean target that the model explains."""
        means, (family, link) = self._means(X, offset)[0], _resolved(*self._fitted_as)
        if isinstance(family, Dirichlet):
            family.precision = vars(self)["precision_"]
        y, totals, _ = self._targets(y, len(means), family, link, getattr(self, "classes_", None))
        check_outputs(y, as_columns(means).shape[1])
        weights = targets.check_weights(sample_weight, len(y)) * totals
        level = np.broadcast_to(np.average(y, 0, weights), y.shape)
        left, whole = (np.average(family.deviance(y, m), weights=weights) for m in (means, level))
        return float(1 - left / whole if whole > 0 else left < 1e-12)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        family = FAMILIES.get(self.family, Family) if isinstance(self.family, str) else self.family
        tags.target_tags.positive_only = getattr(family, "bounds", (-1,))[0] >= 0
        return tags


def _resolved(family: Any, link: Any) -> tuple[Family, Link | None]:
    """Return a family of our own to fit, and the link. The softmax is None."""
    family = FAMILIES[family]() if isinstance(family, str) else copy.copy(family)
    link = family.default_link if link == "auto" else link
    if (link == "softmax") != (family.default_link == "softmax"):
        raise ValueError(
            f"link={link!r} does not suit the {type(family).__name__.lower()} family: the "
            'multinomial and dirichlet families take "softmax", and no others do.'
        )
    return family, LINKS.get(link) if isinstance(link, str) else link


def _holds_labels(y: Any, family: Family) -> bool:
    if not isinstance(family, Bernoulli | Multinomial) or np.shape(y)[1:] not in ((), (1,)):
        return False
    return isinstance(family, Multinomial) or any(
        isinstance(first, str | bytes) for first in np.asarray(y).flat[:1]
    )


def _check_range(y: Array, family: Family, bounds: tuple[float, float]) -> None:
    low, high = bounds
    is_outside = (y < low) | (y > high) if family.includes_bounds else (y <= low) | (y >= high)
    if is_outside.any():
        at, sign = tuple(np.argwhere(is_outside)[0]), "<=" if family.includes_bounds else "<"
        wanted = f"{low:g} {sign} y" + f" {sign} {high:g}" * (high < np.inf)
        raise ValueError(
            f"y is {y[at]:g} in row {at[0]}, which is out of the valid range of the "
            f"{type(family).__name__.lower()} family: {wanted}. Drop such rows."
        )


class GeneralizedLinearModel(_Generalized):
    """A target from an exponential family, whose mean is linear in X after a link.

    It minimises half the mean deviance, plus alpha times
    l1_ratio |coef|_1 + (1 - l1_ratio) |coef|^2 / 2.

    Parameters
    ----------
    family : str or Family
        "gaussian", "bernoulli", "poisson", "gamma", "exponential" or "beta" for one target.
        "multinomial" takes labels, or rows of counts. "dirichlet" takes rows of shares.
    link : str or Link
        "identity", "log", "logit", "probit", "cloglog", "inverse", "sqrt" or "softmax". "auto" is
        the identity for "gaussian", the logit for "bernoulli" and "beta", the softmax for rows of
        classes, and else the logarithm.
    alpha : float
    l1_ratio : float from 0 to 1
    fit_intercept, solver, max_iter, tol, warm_start, verbose
        As in `LogisticRegression`.
    inference : bool
        Whether `fit` also works out what `summary` shows. It needs `alpha=0`.

    Attributes
    ----------
    coef_ : array of shape (n_features,), or (n_classes, n_features) under the softmax
    intercept_ : float, or array of shape (n_classes,)
    classes_ : array, if y had labels. The mean of a bernoulli y is the chance of the second.
    precision_ : float, for the beta and dirichlet families
    cost_history_ : array
        The objective times the total weight, from the first point at which all rows were used.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : array of str, if X had named columns
    """

    _rules: ClassVar[Mapping[str, params.Rule]] = RULES | {
        "family": params.one_of(*FAMILIES)
        | params.Rule("a Family", lambda v: isinstance(v, Family)),
        "link": params.one_of("auto", "softmax", *LINKS)
        | params.Rule("a Link", lambda v: isinstance(v, Link)),
        "alpha": params.finite(0),
        "l1_ratio": UNIT_INTERVAL,
    }

    def __init__(
        self,
        family: str | Family = "gaussian",
        link: str | Link = "auto",
        *,
        alpha: float = 0.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        solver: str = "auto",
        max_iter: int = 100,
        tol: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
        inference: bool = False,
    ) -> None:
        self.family = family
        self.link = link
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.verbose = verbose
        self.inference = inference


class _LogLinear(_Generalized):
    _rules: ClassVar[Mapping[str, params.Rule]] = RULES | {"alpha": params.finite(0)}
    link, l1_ratio = "log", 0.0

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        fit_intercept: bool = True,
        solver: str = "auto",
        max_iter: int = 100,
        tol: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
        inference: bool = False,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.verbose = verbose
        self.inference = inference


class PoissonRegressor(_LogLinear):
    """`GeneralizedLinearModel("poisson", "log")`, with an L2 penalty of `alpha=1` by default."""

    family = "poisson"


class GammaRegressor(_LogLinear):
    """`GeneralizedLinearModel("gamma", "log")`, with an L2 penalty of `alpha=1` by default."""

    family = "gamma"
