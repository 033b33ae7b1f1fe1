"""What asv tracks of fastml.distributed, on a local cluster of two workers."""

import importlib

import numpy as np

from . import data
from .cluster_race import labelled, local_cluster, persisted
from .measuring import skipped_if_absent


class _OnACluster:
    timeout, rounds, repeat, number = 300, 1, (3, 5, 10.0), 1

    client = None

    def start(self):
        with skipped_if_absent():
            importlib.import_module("fastml.distributed")
        self.client = local_cluster(2)

    def teardown(self, *_):
        if self.client:
            self.client.close()


class ClusterFits(_OnACluster):
    params = (["Ridge", "LogisticRegression", "GaussianNB", "KMeans", "PCA"],)
    param_names = ("model",)

    def setup(self, name):
        from fastml import cluster, decomposition, linear_model, naive_bayes

        self.model = {
            "Ridge": linear_model.Ridge(),
            "LogisticRegression": linear_model.LogisticRegression(),
            "GaussianNB": naive_bayes.GaussianNB(),
            "KMeans": cluster.KMeans(32, max_iter=10, random_state=0),
            "PCA": decomposition.PCA(10),
        }[name]
        self.start()
        self.X, self.y = (persisted(self.client, own) for own in labelled(400_000))
        self.time_fit(name)  # compile

    def time_fit(self, name):
        from fastml.distributed import fit

        fit(self.model, self.X, self.y)

    def time_predict(self, name):
        from fastml.distributed import predict

        predict(self.model, self.X, "transform" if name == "PCA" else "predict").compute()


class Shards(_OnACluster):
    params = ([1.0, 0.95],)
    param_names = ("recall",)

    def setup(self, recall):
        self.start()
        rows = data.blobs(201_000, 64, 1000)
        self.Q, self.X = rows[:1000], persisted(self.client, rows[1000:])
        self.time_build(recall)
        self.time_search(recall)

    def time_build(self, recall):
        from fastml.distributed import ShardedIndex

        self.index = ShardedIndex(self.X, recall=recall)

    def time_search(self, recall):
        self.index.search(self.Q)

    def track_recall(self, recall):
        limits = self.index.search(self.Q, recall=1.0)[0][:, -1:]
        return float(np.mean(self.index.search(self.Q)[0] <= limits))

    track_recall.unit = "share"
