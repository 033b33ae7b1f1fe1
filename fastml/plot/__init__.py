"""Plots of models and their results. Each draws on `ax`, or on a new figure, and returns the Axes.

They need matplotlib, which the extra `plot` installs.
"""

from fastml.plot._components import components
from fastml.plot._curves import cost, roc, scree
from fastml.plot._dendrogram import dendrogram
from fastml.plot._plane import decision_boundary, ellipses
from fastml.plot._tree import tree

__all__ = [
    "components",
    "cost",
    "decision_boundary",
    "dendrogram",
    "ellipses",
    "roc",
    "scree",
    "tree",
]
