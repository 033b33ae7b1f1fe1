"""Measures of how good predictions are, and of how sure that is."""

import importlib
from types import ModuleType

from fastml.metrics._classification import accuracy_score, confusion_matrix
from fastml.metrics._information import entropy, gain_ratio, information_gain
from fastml.metrics._intervals import error_interval, roc_auc_interval
from fastml.metrics._log_loss import log_loss
from fastml.metrics._precision_recall import (
    f1_score,
    precision_recall_fscore_support,
    precision_score,
    recall_score,
)
from fastml.metrics._ranking import (
    auc,
    average_precision_score,
    precision_recall_curve,
    roc_auc_score,
    roc_curve,
)
from fastml.metrics._regression import (
    mean_absolute_error,
    mean_squared_error,
    r2_score,
    root_mean_squared_error,
)
from fastml.metrics._search import recall_at_k
from fastml.metrics._silhouette import silhouette_samples, silhouette_score

__all__ = [
    "accuracy_score",
    "auc",
    "average_precision_score",
    "confusion_matrix",
    "entropy",
    "error_interval",
    "f1_score",
    "gain_ratio",
    "information_gain",
    "log_loss",
    "mean_absolute_error",
    "mean_squared_error",
    "precision_recall_curve",
    "precision_recall_fscore_support",
    "precision_score",
    "r2_score",
    "recall_at_k",
    "recall_score",
    "roc_auc_interval",
    "roc_auc_score",
    "roc_curve",
    "root_mean_squared_error",
    "silhouette_samples",
    "silhouette_score",
]


def __getattr__(name: str) -> ModuleType:
    if name == "pairwise":
        return importlib.import_module("fastml.metrics.pairwise")
    raise AttributeError(f"module 'fastml.metrics' has no attribute {name!r}")
