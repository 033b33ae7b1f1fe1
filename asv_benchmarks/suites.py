"""What asv tracks. A benchmark's unit tells compare.py how to judge it.

asv gives each benchmark a process, and calls `setup` before every sample: hence the caches.
"""

import importlib
import os
import pickle
import tempfile
from functools import cache, partial
from pathlib import Path

import fastml

from . import data, losses, startup
from .catalogue import CATALOGUE, FAMILIES, MODULES
from .entry import find
from .measuring import peak_memory, skipped_if_absent
from .workloads import WORKLOADS

if not Path(fastml.__file__).is_relative_to(os.environ.get("ASV_ENV_DIR", fastml.__file__)):
    raise RuntimeError(f"{fastml.__file__} shadows the commit that asv installed.")


def _unit(unit):
    def mark(benchmark):
        benchmark.unit = unit
        return benchmark

    return mark


def _names(condition):
    return ([name for name, entry in CATALOGUE.items() if condition(entry)],)


class _Suite:
    param_names = ("name",)
    timeout, rounds, warmup_time = 300, 1, 0
    repeat = (3, 1000, 0.2)  # the fewest samples, the most, and the seconds after which to stop


@cache
def _fitted(name):
    with skipped_if_absent():
        job = CATALOGUE[name].prepare()
    return job, job.fit()


@cache
def _answering(name, rows=None):
    job, fitted = _fitted(name)
    call = partial(getattr(fitted, job.method), job.batch[:rows])
    call()  # compile
    return call


class Fit(_Suite):
    """Fit a model, build an index or compute a metric.

    On one thread, since a busy machine can double the time of two and so hide a slower kernel.
    """

    params = (list(CATALOGUE),)

    def setup(self, name):
        fastml.set_config(n_threads=1)
        self.call = _fitted(name)[0].fit

    def time_call(self, name):
        self.call()

    @_unit("bytes")
    def track_peak_memory(self, name):
        return peak_memory(self.call)


class Batch(Fit):
    params = _names(lambda entry: entry.method)

    def setup(self, name):
        fastml.set_config(n_threads=1)
        self.call = _answering(name)


class AllCores(_Suite):
    params = (list(FAMILIES),)

    def setup(self, name):
        self.call = _fitted(name)[0].fit if FAMILIES[name] == "Fit" else _answering(name)

    def time_call(self, name):
        self.call()


class OneRow(_Suite):
    params = Batch.params

    def setup(self, name):
        self.call = _answering(name, 1)

    def time_call(self, name):
        self.call()


class Quality(_Suite):
    def setup(self, name):
        self.job, self.fitted = _fitted(name)

    @_unit("loss")
    def track_loss(self, name):
        return float(CATALOGUE[name].loss(self.fitted, self.job.sample))

    @_unit("checksum")
    def track_checksum(self, name):
        return self.track_loss(name)

    track_loss.params = _names(lambda entry: entry.loss is not losses.checksum)
    track_checksum.params = _names(lambda entry: entry.loss is losses.checksum)


class Imports(_Suite):
    params = (list(MODULES),)

    def setup(self, module):
        with skipped_if_absent():
            importlib.import_module(module)

    @_unit("seconds")
    def track_import(self, module):
        return startup.importing(module, 5)


class Start(_Suite):
    def setup(self, name):
        with skipped_if_absent():
            find("fastml", CATALOGUE[name].path)

    @_unit("seconds")
    def track_cold_compile(self, name):
        return startup.first_fit(name)

    @_unit("seconds")
    def track_warm_start(self, name):
        return startup.load_and_answer(name)

    track_cold_compile.params = (list(FAMILIES),)
    track_warm_start.params = ([name for name in FAMILIES if CATALOGUE[name].method],)


@cache
def _workload(name):
    with skipped_if_absent():
        call, loss = WORKLOADS[name].prepare("fastml")
    return call, loss, call()


class Workloads(_Suite):
    """The large jobs of race.py."""

    params, repeat = (list(WORKLOADS),), (2, 1000, 0.5)

    def setup(self, name):
        self.call, self.loss, self.result = _workload(name)

    def time_call(self, name):
        self.call()

    @_unit("loss")
    def track_loss(self, name):
        return float(self.loss(self.result))

    @_unit("bytes")
    def track_peak_memory(self, name):
        return peak_memory(self.call)


@cache
def _index(kind):
    X = data.documents(50_000) if kind == "InvertedIndex" else data.noise(200_000, 4)
    with skipped_if_absent():
        return find("fastml", f"index.{kind}")(X), X[:200]


class IndexChanges(_Suite):
    params, warmup_time = (["FlatIndex", "KDTreeIndex", "InvertedIndex"],), 0.1

    def setup(self, kind):
        self.index, self.rows = _index(kind)

    def time_add_and_remove_one_by_one(self, kind):
        for ids in [self.index.add(self.rows[i : i + 1]) for i in range(200)]:
            self.index.remove(ids)

    def time_filtered_search(self, kind):
        self.index.search(self.rows, allow=range(0, len(self.index), 100))


@cache
def _vectors():
    return data.noise(102_000, 14) @ data.noise(14, 128) + data.noise(102_000, 128)


@cache
def _approximate(kind):
    rows = _vectors()
    with skipped_if_absent():
        build = partial(find("fastml", f"index.{kind}"), rows[2000:])
    return build, build(), rows[:2000]


class IndexInAFile(_Suite):
    params = (["default", "compact"],)

    def setup(self, setting):
        from fastml.index import IVFIndex

        if not hasattr(IVFIndex, "build_file"):
            raise NotImplementedError  # asv's way to skip an older commit
        rows = _vectors()
        self.folder, self.Q = tempfile.TemporaryDirectory(), rows[:2000]
        path = Path(self.folder.name, "index")
        self.build = partial(IVFIndex.build_file, path, rows[2000:], compact=setting == "compact")
        self.index = self.build()
        self.index.search(self.Q)

    def teardown(self, setting):
        if hasattr(self, "folder"):
            self.folder.cleanup()

    def time_build(self, setting):
        self.build()

    def time_batch(self, setting):
        self.index.search(self.Q)

    @_unit("bytes")
    def track_peak_memory(self, setting):
        return peak_memory(self.build)


class ApproximateSearch(_Suite):
    """At a size where the approximate structure, not the re-ranking, takes the time."""

    params, warmup_time = (["IVFIndex", "LSHIndex", "GraphIndex"],), 0.1

    def setup(self, kind):
        self.build, self.index, self.Q = _approximate(kind)

    def time_build(self, kind):
        self.build()

    def time_batch(self, kind):
        self.index.search(self.Q)

    def time_one_query(self, kind):
        self.index.search(self.Q[0])

    @_unit("loss")
    def track_missed_share(self, kind):
        kth = self.index.search(self.Q, recall=1)[0][:, -1:]
        return float((self.index.search(self.Q)[0] > kth).mean())

    @_unit("bytes")
    def track_size(self, kind):
        return len(pickle.dumps(self.index))
