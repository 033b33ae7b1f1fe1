"""The form in which kernels take a sparse matrix."""

from typing import Any, NamedTuple

from fastml._runtime.kinds import Array


class Csr(NamedTuple):
    """Row i has values[starts[i]:starts[i + 1]], in columns that ascend."""

    starts: Array
    columns: Array
    values: Array


def as_csr(matrix: Any) -> Csr:
    return Csr(matrix.indptr, matrix.indices, matrix.data)
