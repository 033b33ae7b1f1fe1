"""Deal rows out to the lists of an inverted file."""

from fastml._runtime.kernel import kernel
from fastml._runtime.kinds import Array, Output


@kernel
def deal_rows(homes: Array, first_row: int, next_free: Output, entries: Output) -> None:
    """Append each row to its lists, of which -1 is none."""
    for i in range(len(homes)):
        for home in homes[i]:
            if home >= 0:
                entries[next_free[home]] = first_row + i
                next_free[home] += 1
