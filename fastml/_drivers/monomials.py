"""All products of the columns within a range of degrees, in scikit-learn's order."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastml._kernels import monomials
from fastml._kernels.sparse import Csr
from fastml._runtime.kinds import Array
from fastml._runtime.memory import require_memory
from fastml._runtime.pool import run_blocks

# Up to so many terms, and for a result in column order, rows are taken in batches.
_FEW_TERMS, _BATCH = 32, 128


class Monomials(NamedTuple):
    width: int
    least: int  # the lowest degree, apart from the constant; at least 1
    most: int
    skip: int  # 1 where no column is multiplied by itself
    bias: int  # 1 where the constant is kept

    def up_to(self, degree: int, n_values: int) -> int:
        """Return the number of terms of so many values, with the constant, up to a degree."""
        if self.skip:
            return sum(math.comb(n_values, each) for each in range(min(degree, n_values) + 1))
        return math.comb(n_values + degree, degree)

    def count(self, n_values: int) -> int:
        return self.bias + self.up_to(self.most, n_values) - self.up_to(self.least - 1, n_values)

    def starts(self) -> Array:
        """Return the number of the first term of each degree (down) and first column (across)."""
        starts, stop = np.zeros((self.most + 1, self.width + 1), np.int64), 1
        for degree in range(1, self.most + 1):
            sizes = stop - starts[degree - 1, self.skip :][: self.width]
            starts[degree] = stop + np.append(0, np.cumsum(sizes))
            stop = starts[degree, -1]
        return starts

    def products(self) -> tuple[Array, Array]:
        """Return, for each term, the earlier term and the column whose product it is."""
        n_terms = self.up_to(self.most, self.width)
        require_memory(32 * n_terms, f"A list of {n_terms:,} products")
        starts = self.starts()
        sizes = np.diff(starts[1:]).ravel()
        shifts = (starts[1:, :-1] - starts[:-1, self.skip :][:, : self.width]).ravel()
        factors = np.tile(np.arange(self.width), self.most).repeat(sizes)
        return np.append(0, np.arange(1, n_terms) - shifts.repeat(sizes)), np.append(0, factors)

    def factors(self) -> list[tuple[int, ...]]:
        """Return the columns that each kept term multiplies."""
        terms: list[tuple[int, ...]] = [()]
        for parent, factor in zip(*(part[1:].tolist() for part in self.products()), strict=True):
            terms.append((factor, *terms[parent]))
        return terms[: self.bias] + terms[self.up_to(self.least - 1, self.width) :]


# Listing the products takes longer than making them for one row.
_last_products = functools.lru_cache(maxsize=4)(Monomials.products)


def expand_dense(X: Array, plan: Monomials, order: Any) -> Array:
    n_out = plan.count(plan.width)
    require_memory(len(X) * n_out * X.itemsize, f"{len(X):,} rows of {n_out:,} products")
    parents, factors = _last_products(plan) if n_out < 100_000 else plan.products()
    out = np.empty((len(X), n_out), X.dtype, order)

    def by_row(rows: slice) -> None:
        terms = np.empty(len(parents))
        monomials.dense_terms(X[rows], parents, factors, plan.bias, terms, out[rows])

    def by_column(rows: slice) -> None:
        batch = min(_BATCH, rows.stop - rows.start)
        columns, terms = np.empty((plan.width, batch)), np.empty((len(parents), batch))
        place = (out.T, rows.start, 1) if order == "F" else (out, rows.start, 0)
        monomials.dense_terms_by_column(
            X[rows], parents, factors, plan.bias, columns, terms, *place
        )

    if order == "C" and len(parents) > _FEW_TERMS:
        run_blocks(by_row, len(X), len(parents))
    else:
        run_blocks(by_column, len(X), len(parents), _BATCH)
    return out


def expand_sparse(X: Any, plan: Monomials) -> Any:
    lengths, n_out = np.diff(X.indptr), plan.count(plan.width)
    how_often = np.bincount(lengths)
    counts = {length: plan.count(length) for length in np.flatnonzero(how_often).tolist()}
    n_values = sum(count * int(how_often[length]) for length, count in counts.items())
    most_terms = plan.up_to(plan.most, max(counts))
    require_memory(12 * n_values + 16 * most_terms, f"{n_values:,} products")
    by_length = np.zeros(len(how_often), np.int32 if max(n_values, n_out) < 2**31 else np.int64)
    by_length[list(counts)] = list(counts.values())
    out_starts = np.zeros(len(lengths) + 1, by_length.dtype)
    np.cumsum(by_length.take(lengths), out=out_starts[1:])
    columns, values = np.empty(n_values, by_length.dtype), np.empty(n_values, X.dtype)
    layout = plan.starts(), plan.skip, plan.bias, plan.up_to(plan.least - 1, plan.width) - plan.bias

    def fill(rows: slice) -> None:
        edges = slice(rows.start, rows.stop + 1)
        tails, numbers = np.empty(len(how_often), np.int64), np.empty(most_terms, np.int64)
        block, scratch = (
            Csr(X.indptr[edges], X.indices, X.data),
            (tails, np.empty(most_terms), numbers),
        )
        monomials.sparse_terms(block, *layout, *scratch, out_starts[edges], columns, values)

    run_blocks(fill, len(lengths), 20 + 4 * n_values / len(lengths))
    return type(X)((values, columns, out_starts), (len(lengths), n_out))
