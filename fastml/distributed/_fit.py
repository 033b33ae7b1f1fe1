"""The choice of how an estimator is fitted over partitions."""

from collections.abc import Callable
from typing import Any, TypeVar

from fastml.distributed._partitions import read_partitions

Model = TypeVar("Model")


def fit(
    estimator: Model, X: Any, y: Any = None, sample_weight: Any = None, *, offset: Any = None
) -> Model:
    """Fit an estimator on the current Dask client's workers, and return it.

    Parameters
    ----------
    estimator
        Least squares, ridge, a generalised linear model, naive Bayes, KMeans, GaussianMixture, PCA
        or LinearDiscriminantAnalysis, which are fitted to all the rows as on one machine. Or a
        random forest, each of whose trees is grown on one random share of the rows.
    X : Dask array or frame
    y, sample_weight : Dask collection, array, series or list
        They go with the rows of X by position, and may be partitioned otherwise.
    offset : the same, for the estimators whose own `fit` takes one
    """
    import inspect

    from fastml._core.roles import Classifier, Regressor

    routes = _routes()
    model: Any = estimator
    if (route := routes.get(type(model))) is None:
        raise TypeError(
            f"{type(model).__name__} cannot be fitted on a cluster. These classes of fastml can: "
            f"{', '.join(sorted(kind.__name__ for kind in routes))}."
        )
    takes = inspect.signature(model.fit).parameters
    if offset is not None and "offset" not in takes:
        raise TypeError(f"{type(model).__name__} takes no offset.")
    is_supervised = isinstance(model, Classifier | Regressor)
    if is_supervised and y is None:
        raise ValueError(
            f"{type(model).__name__} requires y to be passed, but the target y is None."
        )
    model._check_params()
    y = y if is_supervised else None
    return route(model, read_partitions(X, y=y, sample_weight=sample_weight, offset=offset))


def _routes() -> dict[type, Callable]:
    """Subclasses are left out, since their own `fit` would be passed over."""
    from fastml import cluster, decomposition, ensemble, mixture
    from fastml import linear_model as linear
    from fastml import naive_bayes as bayes
    from fastml.discriminant_analysis import LinearDiscriminantAnalysis
    from fastml.distributed import _kmeans, _linear, _mixture, _projections, _tables

    generalized = linear.GeneralizedLinearModel, linear.PoissonRegressor, linear.GammaRegressor
    forests = ensemble.RandomForestClassifier, ensemble.RandomForestRegressor
    return {
        linear.LinearRegression: _linear.fit_least_squares,
        linear.Ridge: _linear.fit_least_squares,
        linear.LogisticRegression: _linear.fit_logistic,
        **dict.fromkeys(generalized, _linear.fit_generalized),
        **{getattr(bayes, name): _tables.fit_naive_bayes for name in bayes.__all__},
        **dict.fromkeys(forests, _tables.fit_forest),
        cluster.KMeans: _kmeans.fit_kmeans,
        mixture.GaussianMixture: _mixture.fit_mixture,
        decomposition.PCA: _projections.fit_pca,
        LinearDiscriminantAnalysis: _projections.fit_discriminants,
    }
