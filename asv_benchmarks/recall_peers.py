"""Approximate indexes with their good settings. Builds use all cores, and searches one thread.

Each function builds an index, and returns search(Q, k, setting) and lists of settings in which
recall rises. Cosine rows have unit length.
"""

import numpy as np

from .contestants import CORES

BEAMS = (4, 7, 10, 13, 17, 22, 29, 38, 50, 66, 86, 112, 150, 200, 270, 360, 480, 640)
PROBES = (1, 2, 3, 4, 6, 8, 11, 16, 22, 32, 45, 64, 90, 128, 180, 256, 360, 512)
RECALLS = (0.8, 0.87, 0.9, 0.93, 0.95, 0.98, 0.99, 0.995)


def _n_lists(X, factor):
    return 2 ** round(np.log2(factor * len(X) ** 0.5))


def _fastml(kind):
    def build(X, metric):
        import fastml

        fastml.set_config(n_threads=None)
        index = getattr(fastml.index, kind)(X, metric)

        fastml.set_config(n_threads=1)

        def search(Q, k, recall):
            return index.search(Q, k, recall=recall)[1]

        search.index = index
        return search, [RECALLS]

    return build


def _faiss(X, factory):
    import faiss

    index = faiss.index_factory(X.shape[1], factory)
    index.train(X)
    index.add(X)
    return faiss_search(index)


def faiss_search(index):
    import faiss

    faiss.omp_set_num_threads(1)

    def search(Q, k, setting):
        n_probes, index.k_factor = setting
        if n_probes:
            faiss.ParameterSpace().set_index_parameter(index, "nprobe", n_probes)
        return index.search(Q, k)[1]

    return search


def faiss_ivfpq(X, metric):
    search = _faiss(X, f"IVF{_n_lists(X, 2)},PQ{X.shape[1] // 2}x4fs,RFlat")
    return search, [[(probes, refine) for probes in PROBES] for refine in (2, 4, 8, 24)]


def faiss_lsh(X, metric):
    return _faiss(X, "LSH512rt,RFlat"), [[(0, 2**power) for power in range(1, 10)]]


def faiss_hnsw(X, metric):
    import faiss

    index = faiss.index_factory(X.shape[1], "HNSW16,SQ8")
    index.hnsw.efConstruction = 200
    index.train(X)
    index.add(X)
    faiss.omp_set_num_threads(1)
    beams = {beam: faiss.SearchParametersHNSW(efSearch=beam) for beam in BEAMS}
    return lambda Q, k, beam: index.search(Q, k, params=beams[beam])[1], [BEAMS]


def scann(X, metric):
    from scann import scann_ops_pybind

    is_cosine = metric == "cosine"
    builder = scann_ops_pybind.builder(X, 10, "dot_product" if is_cosine else "squared_l2")
    builder.set_n_training_threads(CORES)
    options = {"spherical": is_cosine, "soar_lambda": 1.5 if is_cosine else None}
    builder.tree(
        _n_lists(X, 2), 1, training_sample_size=250_000, quantize_centroids=True, **options
    )
    index = builder.score_ah(2, 0.2 if is_cosine else float("nan")).reorder(100).build()
    return (
        lambda Q, k, setting: index.search_batched(Q, k, k * setting[1], setting[0])[0],
        [[(probes, refine) for probes in PROBES] for refine in (3, 10)],
    )


def _rabitq(kind, **options):
    def build(X, metric):
        import rabitqlib

        is_ivf = kind == "IvfIndex"
        shape = (X.shape[1], _n_lists(X, 4)) if is_ivf else (X.shape[1],)
        index = getattr(rabitqlib, kind)(*shape, metric="l2", seed=0, **options)
        index.add(X, num_threads=CORES, **({"fast_quantization": True} if is_ivf else {}))
        return (
            lambda Q, k, effort: index.search(
                Q, k, effort if is_ivf else max(effort, k), num_threads=1
            )[0],
            [PROBES if is_ivf else BEAMS],
        )

    return build


def svs_vamana(X, metric):
    import svs

    is_bytes = X.min() >= 0 and np.array_equal(X, X.astype(np.uint8))
    parameters = svs.VamanaBuildParameters(graph_max_degree=32, window_size=128)
    distance = svs.MIP if metric == "cosine" else svs.L2
    index = svs.Vamana.build(parameters, X.astype("u1" if is_bytes else "f2"), distance, CORES)
    index.num_threads = 1

    def search(Q, k, beam):
        index.search_window_size = max(beam, k)
        return index.search(Q.astype(np.uint8) if is_bytes else Q, k)[0]

    return search, [BEAMS]


CONTESTANTS = {
    "IVFIndex": _fastml("IVFIndex"),
    "LSHIndex": _fastml("LSHIndex"),
    "faiss IVF-PQ": faiss_ivfpq,
    "faiss LSH": faiss_lsh,
    "GraphIndex": _fastml("GraphIndex"),
    "faiss HNSW": faiss_hnsw,
    "SymphonyQG": _rabitq("SymqgIndex"),
    "SymphonyQG 8-bit": _rabitq("SymqgIndex", nbits=8),
    "RaBitQ IVF": _rabitq("IvfIndex", nbits=32),
    "SVS Vamana": svs_vamana,
    "ScaNN": scann,
}
