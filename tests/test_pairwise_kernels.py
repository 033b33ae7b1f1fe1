"""The kernel functions, held to their formulas."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise as theirs

from fastml.metrics import pairwise

pytestmark = pytest.mark.filterwarnings("error")
NAMES = ["linear", "polynomial", "rbf", "sigmoid"]


@pytest.mark.kernels
@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=15)
@given(
    shape=st.tuples(st.integers(1, 120), st.integers(1, 70), st.sampled_from([1, 5, 40, 300])),
    density=st.sampled_from([0.03, 0.3, 1]),
    wraps=st.tuples(*[st.sampled_from([np.asarray, sp.csr_array])] * 2),
    dtype=st.sampled_from(["f4", "f8"]),
)
def test_values_are_scikit_learns(name, shape, density, wraps, dtype):
    rng = np.random.default_rng(shape)
    X, Y = (rng.normal(size=(n, shape[2])).astype(dtype) for n in shape[:2])
    X, Y = (each * (rng.random(each.shape) < density) for each in (X, Y))
    found = getattr(pairwise, f"{name}_kernel")(wraps[0](X), wraps[1](Y))
    wanted = getattr(theirs, f"{name}_kernel")(X.astype(float), Y.astype(float))
    assert found.dtype == dtype
    assert_allclose(found, wanted, 0, 100 * np.finfo(dtype).eps * abs(wanted).max())


@pytest.mark.parametrize("wrap", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("dtype", "offset"), [("f4", 1e4), ("f8", 1.7e9)])
def test_gaussians_of_distant_clumps(wrap, dtype, offset, rng):
    X = rng.normal(size=(300, 3))
    X[:, 0] += offset * rng.integers(1, 4, 300)
    X[:30, 1], X[30:, 1] = X[:30, 1] + offset, 0
    X = X.astype(dtype)
    wanted = np.exp(-0.5 * cdist(X, X, "sqeuclidean"))
    assert_allclose(pairwise.rbf_kernel(wrap(X), gamma=0.5), wanted, atol=1e-6)


def test_large_matrices_and_tiny_arguments(rng):
    X, Y = rng.normal(size=(900, 9)), rng.normal(size=(1100, 9))
    assert_allclose(pairwise.rbf_kernel(X, Y), theirs.rbf_kernel(X, Y), 1e-12)
    for A, B in (np.asfortranarray(X), Y), (Y, pd.DataFrame(X)), (sp.csr_array(X), Y):
        assert_allclose(pairwise.linear_kernel(A, B), A @ np.array(B).T, atol=1e-12)
    assert_allclose(pairwise.rbf_kernel(Y, X), theirs.rbf_kernel(Y, X), 1e-12)
    for gamma in 1e-18, 1e-3, 1e6:
        wanted = np.tanh(gamma * abs(X) @ abs(Y.T))
        assert_allclose(pairwise.sigmoid_kernel(abs(X), abs(Y), gamma, 0), wanted, 1e-13)


def test_options(rng):
    X = rng.random((9, 4))
    assert_allclose(pairwise.polynomial_kernel(X, degree=2.5), (X @ X.T / 4 + 1) ** 2.5)
    assert sp.issparse(pairwise.linear_kernel(sp.csr_array(X), dense_output=False))
    named = pairwise.pairwise_kernels(X, metric="rbf", filter_params=True, gamma=2, degree=5)
    assert_array_equal(named, pairwise.rbf_kernel(X, gamma=2))
    assert_allclose(pairwise.pairwise_kernels(X, X[:3], np.dot), X @ X[:3].T)
    assert_array_equal(pairwise.pairwise_kernels(named, metric="precomputed"), named)


def test_bad_arguments_are_named():
    X = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
    for arguments, message in [
        ({"Y": [[1, 2, 3]]}, "2 columns and Y 3"),
        ({"Y": X[["b", "a"]]}, "same order"),
        ({"Y": [[1, np.nan]]}, "Y contains NaN"),
        ({"gamma": -1}, "gamma must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            pairwise.rbf_kernel(X, **arguments)
    with pytest.raises(ValueError, match=r"NaN .* row 1, column 'a'"):
        pairwise.linear_kernel(X.where(X != 2))
    with pytest.raises(MemoryError, match="kernel matrix"):
        pairwise.rbf_kernel(np.zeros((2_000_000, 1)))


@pytest.mark.kernels
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_gaussians_over_their_whole_range(dtype):
    info = np.finfo(dtype)
    Y = np.sqrt(np.linspace(0, 5 - np.log(info.tiny), 5000)).astype(dtype)[:, None]
    exponents = Y.T.astype(float) ** 2
    errors = abs(pairwise.rbf_kernel(Y[:1], Y) - np.exp(-exponents))
    assert (errors <= 3 * info.eps * (1 + exponents) * np.exp(-exponents) + info.tiny).all()
