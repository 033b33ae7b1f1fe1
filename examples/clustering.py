"""Choose a number of clusters, and look at them: python examples/clustering.py [numbers.csv]

It needs pandas and matplotlib, and writes clustering.png.
"""

import sys

import numpy as np
import pandas as pd
from matplotlib import pyplot

from fastml import plot
from fastml.cluster import AgglomerativeClustering, KMeans
from fastml.impute import SimpleImputer
from fastml.metrics import silhouette_score
from fastml.mixture import GaussianMixture
from fastml.model_selection import bic_curve, kmeans_scree
from fastml.pipeline import make_pipeline
from fastml.preprocessing import StandardScaler

if len(sys.argv) > 1:
    table = pd.read_csv(sys.argv[1])
else:
    rng = np.random.default_rng(0)
    kinds = np.array([[25, 30e3], [30, 90e3], [50, 60e3], [65, 25e3]])[rng.integers(4, size=2000)]
    table = pd.DataFrame(rng.normal(kinds, [4.5, 11e3]), columns=["age", "income in $"])

# Distances add up columns, so those must first be in one unit.
X = (
    make_pipeline(SimpleImputer(), StandardScaler())
    .set_output(transform="pandas")
    .fit_transform(table)
)
scree, bics = kmeans_scree(X, random_state=0), bic_curve(X, range(1, 9), random_state=0)
model = KMeans(scree.elbow, n_init=3, random_state=0).fit(X)
print(f"The elbow is at {scree.elbow} clusters, and the lowest BIC at {bics.best}.")
print(f"Silhouette {silhouette_score(X, model.labels_, sample_size=20_000, random_state=0):.2f}")
print(table.groupby(model.labels_).mean().round(1))

figure, axes = pyplot.subplots(2, 3, figsize=(16, 9), layout="constrained")
plot.scree(scree, ax=axes[0, 0])
plot.decision_boundary(model, X, ax=axes[0, 1])
plot.dendrogram(AgglomerativeClustering(scree.elbow).fit(X[:20_000]), ax=axes[0, 2])
mixture = GaussianMixture(bics.best, random_state=0).fit(X)
plot.scree(bics, ax=axes[1, 0])
plot.ellipses(mixture, X, ax=axes[1, 1])
plot.cost(mixture, ax=axes[1, 2])
figure.savefig("clustering.png")
