"""The forms of X that kernels specialise on. Frames, lists and other dtypes become one of these."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastml._runtime.kinds import Array


class Form(NamedTuple):
    dtype: str
    index_dtype: str = ""  # of a sparse matrix

    def of(self, X: Any) -> Any:
        """Convert a matrix, whose values are from 0 to 127."""
        if not self.index_dtype:
            return (X.toarray() if sp.issparse(X) else X).astype(self.dtype)
        X = sp.csr_array(X, dtype=self.dtype)
        X.indices, X.indptr = X.indices.astype(self.index_dtype), X.indptr.astype(self.index_dtype)
        return X

    def asked_in(self, forms: list["Form"]) -> list["Form"]:
        """Return those forms in which a model that was fitted in this one is likely to be asked."""
        floats = [form for form in forms if form.dtype.startswith("float")]
        dense = [form for form in floats if not form.index_dtype]
        return sorted({self, *(floats if self.index_dtype else dense)})


FORMS = {
    "float32": Form("float32"),
    "float64": Form("float64"),
    "uint8": Form("uint8"),
    "int8": Form("int8"),
    "sparse32": Form("float32", "int32"),
    "sparse64": Form("float64", "int32"),
    "long-sparse32": Form("float32", "int64"),
    "long-sparse64": Form("float64", "int64"),
}


def clumps(n_rows: int, width: int, share_set: float = 1.0) -> tuple[Array, Array]:
    """Return rows with values from 0 to 100 around twelve centres, and the number of each's."""
    rng = np.random.default_rng(0)
    labels = np.arange(n_rows) % 12
    X = 60 * rng.random((12, width))[labels] + 40 * rng.random((n_rows, width))
    is_set = rng.random(X.shape) < share_set
    is_set[:, 0] = True
    return X * is_set, labels


def ones(n_rows: int, width: int, per_row: int) -> Any:
    """Return a sparse matrix of zeros and ones, which every model and metric takes."""
    columns = np.random.default_rng(0).integers(width, size=n_rows * per_row)
    starts = np.arange(n_rows + 1) * per_row
    X = sp.csr_array((np.ones(len(columns)), columns, starts), (n_rows, width))
    X.sum_duplicates()
    return X.sign()
