"""What asv tracks: time, peak memory and loss for each workload, and start-up."""

import pickle
import tracemalloc

from . import data, startup
from .workloads import WORKLOADS


class Workloads:
    params = (list(WORKLOADS),)
    param_names = ("workload",)
    timeout, rounds, repeat = 300, 1, (3, 7, 3.0)

    def setup(self, name):
        self.call, self.loss = WORKLOADS[name].prepare("fastml")
        self.call()  # compile

    def time_call(self, name):
        self.call()

    def track_loss(self, name):
        return float(self.loss(self.call()))

    def track_peak_memory(self, name):
        """Traced by Python, since the process's own peak would be that of making the data."""
        tracemalloc.start()
        try:
            self.call()
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    track_loss.unit = "loss"
    track_peak_memory.unit = "bytes"


class IndexChanges:
    params = (["FlatIndex", "KDTreeIndex", "InvertedIndex"],)
    param_names = ("kind",)
    timeout, rounds = 300, 1

    def setup(self, kind):
        from fastml import index

        X = data.documents(50_000) if kind == "InvertedIndex" else data.noise(200_000, 4)
        self.index, self.rows = getattr(index, kind)(X), X[:200]
        self.time_add_and_remove_one_by_one(kind)
        self.time_filtered_search(kind)

    def time_add_and_remove_one_by_one(self, kind):
        for ids in [self.index.add(self.rows[i : i + 1]) for i in range(200)]:
            self.index.remove(ids)

    def time_filtered_search(self, kind):
        self.index.search(self.rows, allow=range(0, len(self.index), 100))


class ApproximateSearch:
    params = (["IVFIndex", "LSHIndex", "GraphIndex"],)
    param_names = ("kind",)
    timeout, rounds, repeat = 300, 1, (3, 7, 3.0)

    def setup(self, kind):
        from fastml import index

        rows = data.noise(102_000, 14) @ data.noise(14, 128) + data.noise(102_000, 128)
        self.kind, self.X, self.Q = getattr(index, kind), rows[2000:], rows[:2000]
        self.index = self.kind(self.X)
        self.index.search(self.Q)
        self.index.search(self.Q[0])

    def time_build(self, kind):
        self.kind(self.X)

    def time_batch(self, kind):
        self.index.search(self.Q)

    def time_one_query(self, kind):
        self.index.search(self.Q[0])

    def track_missed_share(self, kind):
        kth = self.index.search(self.Q, recall=1)[0][:, -1:]
        return float((self.index.search(self.Q)[0] > kth).mean())

    def track_size(self, kind):
        return len(pickle.dumps(self.index))

    track_missed_share.unit, track_size.unit = "loss", "bytes"


class ChoosingK:
    params = (["KNeighborsClassifierCV", "KNeighborsRegressorCV"],)
    param_names = ("estimator",)
    timeout, rounds = 300, 1

    def setup(self, name):
        from fastml import neighbors

        self.X = data.noise(30_000, 8)
        self.y = self.X[:, :3].argmax(1)
        self.model = getattr(neighbors, name)().fit(self.X, self.y)

    def time_fit(self, name):
        self.model.fit(self.X, self.y)

    def track_loss(self, name):
        return 1 - self.model.best_score_

    track_loss.unit = "loss"


def _tracked(measure, cases):
    def track(case):
        return measure(case)

    track.params, track.unit, track.timeout = [list(cases)], "seconds", 300
    track.benchmark_name = f"suites.startup.track_{measure.__name__}"
    return track


track_importing = _tracked(startup.importing, startup.IMPORTS)
track_first_fit = _tracked(startup.first_fit, startup.MODELS)
track_load_and_answer = _tracked(startup.load_and_answer, startup.MODELS)
