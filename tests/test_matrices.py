import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastml._core.matrices import check_matrix
from fastml._kernels.checks import count_outside

pytestmark = pytest.mark.kernels


@given(
    st.integers(0, 40),
    st.dictionaries(st.integers(0, 39), st.sampled_from([np.nan, np.inf, -np.inf, -3.0, 2.0])),
    st.sampled_from(["f4", "f8"]),
    st.sampled_from([2.0, np.inf]),
    st.booleans(),
)
def test_values_outside_are_counted_wherever_they_stand(count, odd, dtype, limit, nan_counts):
    values = np.array([odd.get(at, 1.0) for at in range(count)], dtype)
    expected = (np.abs(values) > limit) | (np.isnan(values) & nan_counts)
    assert count_outside(values, limit, nan_counts) == expected.sum()


@pytest.mark.parametrize("shape", [(60_001, 2), (8191, 19), (1024, 512), (3, 40_001)])
def test_columns_become_the_same_rows(shape, rng):
    X = rng.random(shape)
    rows = check_matrix(np.asfortranarray(X))
    assert rows.flags.c_contiguous
    np.testing.assert_array_equal(rows, X)
