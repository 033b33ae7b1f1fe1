"""The shapes and parameters in which estimators are rehearsed.

Every word and flag that a parameter takes is tried without being listed here. SPECIAL has what
else leads to a kernel. A test fails when some kernel is not reached through it.
"""

from typing import Any

# Rows, columns and classes.
SHAPES = [(96, 4, 2), (720, 40, 4), (4800, 4, 3), (48, 120, 2)]
_QUICK = {"max_iter": 20, "n_estimators": 2, "random_state": 0, "bandwidth": 20.0}

_TREES = [{"ccp_alpha": 0.01}, {"max_leaf_nodes": 5}]
_FORESTS = [*_TREES, {"oob_score": True, "oob_importances": True}]
_KERNEL_MACHINES = [
    {"max_iter": -1, "C": 100.0},
    {"kernel": "linear", "max_iter": 1000},
    {"gamma": 100.0},
]
_CENTRES = [{"n_clusters": 100, "shape": (1200, 40, 2)}, {"n_clusters": 100, "shape": (1200, 8, 2)}]
_WIDE = [{"shape": (300, 200, 2)}, {"shape": (120, 1300, 2), "max_iter": 3}]
_TALL = {"shape": (30_000, 120, 2), "max_iter": 2}
_LONG = {"shape": (200_000, 60, 2), "max_iter": 1}
_FEW_AXES = [{"n_components": 3}, {"n_components": 3, "shape": (600, 600, 2)}]

# Parameters by class. "shape" replaces the first two of SHAPES.
SPECIAL: dict[str, Any] = {
    "AgglomerativeClustering": [
        {"linkage": linkage, "shape": shape}
        for linkage in ("single", "average", "centroid")
        for shape in ((1200, 4, 2), (600, 40, 2))
    ],
    "DecisionTreeClassifier": _TREES,
    "DecisionTreeRegressor": _TREES,
    "FactorAnalysis": _FEW_AXES,
    "GaussianMixture": [{"n_components": 3}],
    "KMeans": _CENTRES,
    "KNeighborsClassifier": [{"tie_break": "prior"}],
    "LinearRegression": [{"positive": True}, {"solver": "gd"}, {"solver": "lsqr"}],
    "LinearSVC": [{"penalty": "l1"}, {"loss": "hinge"}, *_WIDE],
    "LinearSVR": _WIDE,
    "LogisticRegression": [{"l1_ratio": 0.5}, {"solver": "lbfgs"}, {"inference": True}, _TALL],
    "MiniBatchKMeans": _CENTRES,
    "PCA": [*_FEW_AXES, {"n_components": 3, "shape": (8000, 40, 2)}],
    "RandomForestClassifier": _FORESTS,
    "RandomForestRegressor": _FORESTS,
    "SGDClassifier": [{"penalty": "elasticnet"}, {"average": True}, _LONG],
    "SGDRegressor": [_LONG],
    "SVC": [*_KERNEL_MACHINES, {"probability": True}],
    "SVR": _KERNEL_MACHINES,
    "StandardScaler": [{"with_mean": False}],
    "TruncatedSVD": _FEW_AXES,
}


def quick(cls: Any, params: dict[str, Any]) -> Any:
    """Return an estimator that stops early, since its answers do not matter."""
    return cls(**{name: value for name, value in _QUICK.items() if name in cls._rules} | params)
