"""Support vector machines."""

from fastml.svm._linear import LinearSVC, LinearSVR
from fastml.svm._svc import SVC, Margins
from fastml.svm._svr import SVR

__all__ = ["SVC", "SVR", "LinearSVC", "LinearSVR", "Margins"]
