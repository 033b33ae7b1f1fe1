"""The kinds of argument that kernels specialise on: arrays, numbers and NamedTuples of them."""

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray
# A kernel may write only to the parameters and fields that are annotated so.
Output: TypeAlias = Annotated[np.ndarray, "written"]


class ArrayKind(NamedTuple):
    dtype: np.dtype
    ndim: int
    written: bool


class TupleKind(NamedTuple):
    cls: Any
    items: tuple["Kind", ...]


Kind: TypeAlias = ArrayKind | TupleKind | type


def canonical(value: Any, annotation: Any) -> tuple[Any, Kind]:
    """Return the value in the exact form that compiled code accepts, and its kind."""
    if isinstance(value, np.ndarray):
        return _canonical_array(value, written=annotation is Output)
    if isinstance(value, int | np.integer | np.bool_):
        if not -(2**63) <= int(value) < 2**63:
            raise OverflowError(f"{value} does not fit in 64 bits")
        return int(value), int
    if isinstance(value, float | np.floating):
        return float(value), float
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        cls: Any = type(value)
        declared = next(base for base in cls.__mro__ if "_fields" in vars(base)).__annotations__
        pairs = list(map(canonical, value, declared.values()))
        return cls._make(item for item, _ in pairs), TupleKind(cls, tuple(k for _, k in pairs))
    raise TypeError(f"kernels take arrays, numbers and NamedTuples, not {type(value).__name__}")


def _canonical_array(array: Array, written: bool) -> tuple[Array, ArrayKind]:
    if array.dtype.kind not in "biuf" or not array.dtype.isnative:
        raise TypeError(f"kernels take real numbers in native byte order, not {array.dtype}")
    if not (array.flags.c_contiguous and array.flags.aligned):
        raise ValueError("kernels take aligned, C-contiguous arrays")
    if written and not array.flags.writeable:
        raise ValueError("a kernel's output must be writable")
    dtype = np.dtype(array.dtype.str)  # NumPy's one shared instance, so identity can be compared
    return np.asarray(array).view(dtype), ArrayKind(dtype, array.ndim, written)


def identities(kind: Kind) -> Iterator[object]:
    """Yield the types and dtypes that an argument of this kind must have, in reading order."""
    if isinstance(kind, ArrayKind):
        yield from (np.ndarray, kind.dtype)
    elif isinstance(kind, TupleKind):
        yield kind.cls
        for item in kind.items:
            yield from identities(item)
    else:
        yield kind
