"""Hold rows out, and choose a number of clusters or components."""

from fastml.model_selection._number import BicCurve, Scree, bic_curve, kmeans_scree
from fastml.model_selection._split import train_test_split

__all__ = ["BicCurve", "Scree", "bic_curve", "kmeans_scree", "train_test_split"]
