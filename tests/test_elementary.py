"""The vector exp and log against NumPy's, and the limits on BLAS."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

import fastml
from fastml._kernels.elementary import exp, log, log1p
from fastml._runtime import blas
from fastml._runtime import vector as v
from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output


@kernel
def apply_all(x: Array, out: Output):
    n = len(x)
    for step in range(n // v.lanes(x)):
        at = step * v.lanes(x)
        values = v.load(x, at)
        v.store(out, at, exp(values))
        v.store(out, n + at, log(values))
        v.store(out, 2 * n + at, log1p(values))
    for i in range(n):
        out[3, i], out[4, i], out[5, i] = exp(x[i]), log(x[i]), log1p(x[i])


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_within_three_ulp_over_the_whole_range(dtype, rng):
    info = np.finfo(dtype)
    edge = np.log(float(info.max))
    special = [0, 1, -1, np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal, edge - 1e-3]
    sizes = np.exp(rng.uniform(-1.03 * edge, edge, 3000))
    spread = [sizes, -sizes, rng.uniform(-edge - 9, edge + 9, 3000), rng.normal(size=3000)]
    x = np.concatenate([special, *spread]).astype(dtype)[:12_000]
    out = np.empty((6, len(x)), dtype)
    apply_all(x, out)
    with np.errstate(all="ignore"):
        wanted = [f(x.astype(np.longdouble)).astype(dtype) for f in (np.exp, np.log, np.log1p)]
    assert_allclose(out, wanted * 2, 3 * info.eps, 3 * info.tiny)


def test_the_least_blas_limit_holds_until_its_caller_leaves():
    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    with threadpool_limits(2, "blas"), fastml.config_context(n_threads=2):
        before, first, second = counts(), blas.one_thread(), blas.allowed_threads()
        first.__enter__()
        with second:
            assert counts() == {1}
            first.__exit__(None, None, None)
        assert counts() == before
