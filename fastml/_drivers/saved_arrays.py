"""Name the arrays of a structure for its file, and check them on the way back."""

from typing import Any

from fastml._runtime.kinds import Array

# The types in which an index keeps real rows.
ROW_TYPES = ("f4", "f8", "u1", "i1")


def named(prefix: str, group: Any) -> dict[str, Array]:
    return {f"{prefix}_{field}": array for field, array in group._asdict().items()}


def unnamed(prefix: str, group: Any, arrays: dict[str, Array]) -> Any:
    return group(*(arrays[f"{prefix}_{field}"] for field in group._fields))


def check_arrays(*expected: tuple[Array, tuple, Any]) -> None:
    """Hold arrays from a file to their shapes and types."""
    if any((array.shape, array.dtype) != (shape, dtype) for array, shape, dtype in expected):
        raise ValueError("the parts of its index do not fit together")
