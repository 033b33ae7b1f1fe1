"""Products of the values of a row, by rising degree.

The terms of a degree that begin with value j are that value times a tail of the terms of the degree
below: those that begin with j or later, or, where no value may repeat (`skip` is 1), after j.
starts[degree, j] is the number of the first of them, and term 0 is the constant 1.
"""

from fastml._kernels.sparse import Csr
from fastml._runtime.kernel import helper, kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import unsigned


@kernel
def dense_terms(
    X: Array, parents: Array, factors: Array, bias: int, terms: Output, out: Output
) -> None:
    """Term t is terms[parents[t]] * row[factors[t]]. `out` takes the constant and a tail."""
    kept = terms[len(terms) - out.shape[1] + bias :]
    terms[0] = 1
    for i in range(len(X)):
        row, result = X[i], out[i, bias:]
        for t in range(1, len(terms)):
            at = unsigned(t)
            terms[at] = terms[unsigned(parents[at])] * row[unsigned(factors[at])]
        out[i, 0] = 1
        for t in range(len(result)):
            result[t] = kept[t]


@kernel
def dense_terms_by_column(
    X: Array,
    parents: Array,
    factors: Array,
    bias: int,
    columns: Output,
    terms: Output,
    out: Output,
    first: int,
    is_transposed: int,
) -> None:
    """As `dense_terms`, for a batch of rows at a time, and into `out` from row `first`."""
    n_out, done = len(out) if is_transposed else out.shape[1], 0
    for i in range(terms.shape[1]):
        terms[0, i] = 1
    while done < len(X):
        batch = X[done : done + terms.shape[1]]
        for j in range(len(columns)):
            for i in range(len(batch)):
                columns[j, i] = batch[i, j]
        for t in range(1, len(terms)):
            term, parent, factor = terms[t], terms[parents[t]], columns[factors[t]]
            for i in range(len(batch)):
                term[i] = parent[i] * factor[i]
        for k in range(n_out):
            term = terms[0 if k < bias else len(terms) - n_out + k]
            if is_transposed:
                column = out[k, first + done :]
                for i in range(len(batch)):
                    column[i] = term[i]
            else:
                rows = out[first + done :]
                for i in range(len(batch)):
                    rows[i, k] = term[i]
        done += len(batch)


@helper
def _expand(
    X: Csr, row: int, starts: Array, skip: int, tails: Output, terms: Output, numbers: Output
) -> int:
    """Make the terms of one row's stored values, and return how many there are."""
    first, count = X.starts[row] + 0, X.starts[row + 1] - X.starts[row] + 0
    terms[0], numbers[0], at = 1, 0, 1
    for k in range(count + 1):
        tails[k] = 0
    for degree in range(1, len(starts)):
        below_stop = at
        for k in range(count):
            j, value, tail = X.columns[first + k], X.values[first + k], tails[k + skip]
            shift = starts[degree, j] - starts[degree - 1, j + skip]
            tails[k] = at
            for t in range(tail, below_stop):
                terms[unsigned(at)] = terms[unsigned(t)] * value
                numbers[unsigned(at)] = numbers[unsigned(t)] + shift
                at += 1
        tails[count] = at
    return at


@kernel
def sparse_terms(
    X: Csr,
    starts: Array,
    skip: int,
    bias: int,
    shift: int,
    tails: Output,
    terms: Output,
    numbers: Output,
    out_starts: Array,
    out_columns: Output,
    out_values: Output,
) -> None:
    """A row of the result takes the constant and a tail, whose numbers are lowered by `shift`."""
    for i in range(len(out_starts) - 1):
        count = _expand(X, i, starts, skip, tails, terms, numbers)
        at, stop = out_starts[i] + bias, out_starts[i + 1] + 0
        if bias:
            out_columns[at - 1], out_values[at - 1] = 0, 1
        for t in range(count - (stop - at), count):
            out_columns[unsigned(at)] = numbers[unsigned(t)] - shift
            out_values[unsigned(at)] = terms[unsigned(t)]
            at += 1
