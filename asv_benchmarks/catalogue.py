"""Every public estimator, index and metric. asv's suites and the sweep are made from this."""

from . import losses, tasks
from .entry import Entry, find
from .tasks import Shape

CATALOGUE: dict[str, Entry] = {}


def _add(path, rows, *, task, loss, method=None, columns=20, form="float64", **fields):
    defaults = {"params": {}, "peer": path, "peer_params": {}}
    shape = Shape(rows, columns, form=form)
    CATALOGUE[path.split(".")[-1]] = Entry(path, task, loss, method, shape, **defaults | fields)


def _kind(**shared):
    return lambda path, rows, **own: _add(path, rows, **shared | own)


def _classes(shape, library):
    return shape.classes


def _components(shape, library):
    return min(5, shape.columns - 1)


def _is_dense(shape, library):
    return shape.form != "sparse"


def _steps(shape, library):
    scaler = find(library, "preprocessing.StandardScaler")(with_mean=_is_dense(shape, library))
    return [("scale", scaler), ("ridge", find(library, "linear_model.Ridge")())]


_ALL_CORES = {"n_jobs": lambda shape, library: -1 if shape.rows > 100 else None}
_TEN = _ALL_CORES | {"n_neighbors": 10}
_SQUARE = (2, 1)

_classifier = _kind(task=tasks.CLASSES, loss=losses.error_rate, method="predict")
_regressor = _kind(task=tasks.NUMBERS, loss=losses.unexplained, method="predict")
_clusterer = _kind(
    task=tasks.CLUSTERS, loss=losses.inertia, method="predict", params={"n_clusters": _classes}
)
_reducer = _kind(
    task=tasks.ROWS,
    loss=losses.reconstruction,
    method="transform",
    params={"n_components": _components},
)
_preprocessor = _kind(task=tasks.ROWS, loss=losses.checksum, method="transform")
_searcher = _kind(
    task=tasks.ROWS, loss=losses.missed_neighbours, searches=True, peer_params=_ALL_CORES
)
_index = _kind(
    task=tasks.ROWS,
    loss=losses.missed_neighbours,
    method="search",
    searches=True,
    peer="neighbors.NearestNeighbors",
    peer_params=_TEN,
    takes_sparse=False,
)
_metric = _kind(loss=losses.checksum, columns=2)

_clusterer("cluster.KMeans", 50_000)
_clusterer("cluster.MiniBatchKMeans", 100_000)
_clusterer("cluster.HierarchicalKMeans", 20_000, peer="cluster.BisectingKMeans")
_clusterer(
    "cluster.AgglomerativeClustering",
    2000,
    loss=losses.merge_heights,
    method=None,
    params={"n_clusters": _classes, "compute_distances": True},
    growth=_SQUARE,
)
_clusterer(
    "mixture.GaussianMixture",
    5000,
    loss=losses.surprise,
    params={"n_components": _classes},
    takes_sparse=False,
)

_reducer("decomposition.PCA", 100_000)
_reducer("decomposition.TruncatedSVD", 20_000)
_reducer("decomposition.FactorAnalysis", 3000, loss=losses.surprise)
_classifier("discriminant_analysis.LinearDiscriminantAnalysis", 40_000)

_regressor("linear_model.LinearRegression", 100_000)
_regressor("linear_model.Ridge", 100_000)
_regressor("linear_model.SGDRegressor", 30_000)
_regressor("linear_model.PoissonRegressor", 100_000, task=tasks.COUNTS)
_regressor("linear_model.GammaRegressor", 100_000, task=tasks.AMOUNTS)
_regressor(
    "linear_model.GeneralizedLinearModel",
    100_000,
    task=tasks.COUNTS,
    params={"family": "poisson", "alpha": 0.0},
    peer="linear_model.PoissonRegressor",
)
_regressor(
    "linear_model.LocallyWeightedRegression",
    2000,
    columns=3,
    peer=None,
    searches=True,
    most_columns=50,
)
_classifier("linear_model.LogisticRegression", 20_000)
_classifier("linear_model.SGDClassifier", 3000)

_classifier("naive_bayes.GaussianNB", 50_000, takes_sparse=False)
_classifier("naive_bayes.MixedNB", 50_000, peer="naive_bayes.GaussianNB", takes_sparse=False)
_classifier("naive_bayes.BernoulliNB", 50_000)
_classifier("naive_bayes.MultinomialNB", 100_000, task=tasks.LEVELS)
_classifier(
    "naive_bayes.CategoricalNB",
    50_000,
    task=tasks.LEVELS,
    params={"min_categories": 4},
    takes_sparse=False,
)

_classifier("svm.SVC", 1500, growth=(2, 2))
_regressor("svm.SVR", 1000, growth=(2, 2))
_classifier("svm.LinearSVC", 10_000)
_regressor("svm.LinearSVR", 3000)

_classifier("tree.DecisionTreeClassifier", 3000)
_regressor("tree.DecisionTreeRegressor", 3000)
_classifier(
    "tree.ID3Classifier",
    15_000,
    task=tasks.LEVELS,
    params={"criterion": "entropy"},
    peer="tree.DecisionTreeClassifier",
)
_FOREST = {"params": {"n_estimators": 20}, "peer_params": _ALL_CORES}
_classifier("ensemble.RandomForestClassifier", 1500, **_FOREST)
_regressor("ensemble.RandomForestRegressor", 500, **_FOREST)

_searcher("neighbors.NearestNeighbors", 20_000, method="kneighbors")
_searcher("neighbors.KNeighborsTransformer", 20_000, method="transform")
_classifier("neighbors.KNeighborsClassifier", 20_000, searches=True, peer_params=_ALL_CORES)
_regressor("neighbors.KNeighborsRegressor", 20_000, searches=True, peer_params=_ALL_CORES)
_classifier("neighbors.KNeighborsClassifierCV", 3000, searches=True, peer=None, growth=_SQUARE)
_regressor("neighbors.KNeighborsRegressorCV", 3000, searches=True, peer=None, growth=_SQUARE)

_index("index.FlatIndex", 20_000)
_index("index.KDTreeIndex", 50_000, columns=3, peer_params=_TEN | {"algorithm": "kd_tree"})
_index("index.InvertedIndex", 3000, columns=2000, form="sparse", peer_builds=False)
_APPROXIMATE = {"task": tasks.VECTORS, "columns": 64, "fewest_rows": 5000, "peer_builds": False}
for _name in ("IVFIndex", "LSHIndex", "GraphIndex"):
    _index(f"index.{_name}", 20_000, **_APPROXIMATE)

_preprocessor("impute.SimpleImputer", 100_000, task=tasks.GAPS)
_preprocessor("preprocessing.StandardScaler", 100_000, params={"with_mean": _is_dense})
_preprocessor("preprocessing.PolynomialFeatures", 20_000, most_columns=200)
_regressor("pipeline.Pipeline", 100_000, params={"steps": _steps})

for _name in ("accuracy_score", "confusion_matrix"):
    _metric(f"metrics.{_name}", 500_000, task=tasks.GUESSES)
for _name in ("f1_score", "precision_score", "recall_score", "precision_recall_fscore_support"):
    _average = None if "support" in _name else "macro"
    _metric(f"metrics.{_name}", 300_000, task=tasks.GUESSES, params={"average": _average})
for _name in ("error_interval", "information_gain", "gain_ratio"):
    _metric(f"metrics.{_name}", 300_000, task=tasks.GUESSES, peer=None)
for _name in ("roc_auc_score", "roc_curve", "average_precision_score", "precision_recall_curve"):
    _metric(f"metrics.{_name}", 200_000, task=tasks.SCORES)
for _name in ("mean_absolute_error", "mean_squared_error", "root_mean_squared_error", "r2_score"):
    _metric(f"metrics.{_name}", 500_000, task=tasks.ESTIMATES)
for _name in ("silhouette_score", "silhouette_samples"):
    _metric(f"metrics.{_name}", 2500, task=tasks.GROUPS, columns=20, growth=_SQUARE)
for _name in ("linear_kernel", "polynomial_kernel", "rbf_kernel", "sigmoid_kernel"):
    _metric(f"metrics.pairwise.{_name}", 20_000, task=tasks.PAIRS, columns=20)
_metric("metrics.pairwise.pairwise_kernels", 20_000, task=tasks.PAIRS, columns=20)
_metric("metrics.log_loss", 200_000, task=tasks.CHANCES)
_metric("metrics.auc", 500_000, task=tasks.CURVE)
_metric("metrics.entropy", 300_000, task=tasks.LABELS, peer=None)
_metric("metrics.roc_auc_interval", 200_000, task=tasks.SCORES, peer=None)
_metric("metrics.recall_at_k", 20_000, task=tasks.FOUND_IDS, peer=None)

MODULES = (
    "fastml",
    *dict.fromkeys(f"fastml.{entry.path.rpartition('.')[0]}" for entry in CATALOGUE.values()),
    *(f"fastml.{name}" for name in ("distributed", "exceptions", "model_selection", "plot")),
)

# One of each family, and the suite in which its kernels take most of the time.
FAMILIES = {
    "KMeans": "Fit",
    "AgglomerativeClustering": "Fit",
    "GaussianMixture": "Fit",
    "PCA": "Fit",
    "LinearDiscriminantAnalysis": "Fit",
    "LogisticRegression": "Fit",
    "SGDClassifier": "Fit",
    "GaussianNB": "Batch",
    "SVC": "Fit",
    "RandomForestClassifier": "Fit",
    "KNeighborsClassifier": "Batch",
    "KDTreeIndex": "Batch",
    "InvertedIndex": "Batch",
    "IVFIndex": "Batch",
    "StandardScaler": "Fit",
    "roc_auc_score": "Fit",
}

# Patterns for asv's --bench.
QUICK = [
    *(rf"\.({suite}\.time_call|Quality\.\w+)\('{name}'\)" for name, suite in FAMILIES.items()),
    r"\.Batch\.time_call\('RandomForestClassifier'\)",
    r"\.AllCores\.time_call\('KNeighborsClassifier'\)",
    r"\.OneRow\.time_call\('LogisticRegression'\)",
    r"\.track_import\('fastml\.cluster'\)",
]
