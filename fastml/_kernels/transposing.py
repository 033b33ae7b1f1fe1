"""Turn columns, as frames store them, into rows."""

from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output
from fastml._runtime.vector import unsigned

# A tile uses the whole of each cache line that it touches, even where the strides make lines clash.
TILE_ROWS, _TILE_COLUMNS = 64, 8


@kernel
def rows_from_columns(columns: Array, first: int, rows: Output) -> None:
    """Fill `rows` with the rows of `columns.T` from `first` on."""
    n_rows, width = rows.shape
    for tile in range((n_rows + TILE_ROWS - 1) // TILE_ROWS):
        start, stop = tile * TILE_ROWS, min((tile + 1) * TILE_ROWS, n_rows)
        for group in range(width // _TILE_COLUMNS):
            for i in range(start, stop):
                for offset in range(_TILE_COLUMNS):
                    j = unsigned(group * _TILE_COLUMNS + offset)
                    rows[unsigned(i), j] = columns[j, unsigned(first + i)]
        for last in range(width - width % _TILE_COLUMNS, width):
            for i in range(start, stop):
                rows[unsigned(i), unsigned(last)] = columns[unsigned(last), unsigned(first + i)]
