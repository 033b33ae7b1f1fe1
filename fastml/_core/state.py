"""Describe an object as JSON and a list of plain arrays, and build it again from those."""

import datetime
import importlib
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastml._core.saving import MODEL_MODULES, Saveable
from fastml._runtime.kinds import Array

_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple}
_TIMES: dict[str, Any] = {
    "datetime": datetime.datetime,
    "date": datetime.date,
    "time": datetime.time,
}
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class Encoded(NamedTuple):
    """What `encode` has returned for a part that was written ahead of the whole."""

    description: Any


def encode(value: Any, arrays: list[Array]) -> Any:
    """Return the value itself if JSON has it, and else [tag, content]. Arrays join the list."""
    if isinstance(value, np.generic):
        plain = value.dtype.kind in "biufSU"
        return (
            encode(value.item(), arrays) if plain else ["scalar", encode(np.array(value), arrays)]
        )
    if isinstance(value, float) and not math.isfinite(value):
        return ["float", repr(value)]
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return ["objects", [value.shape, [encode(item, arrays) for item in value.flat]]]
        arrays.append(value)
        return ["array", len(arrays) - 1]
    if type(value) in _CONTAINERS.values():
        return [type(value).__name__, [encode(item, arrays) for item in value]]
    if isinstance(value, dict):
        return ["dict", [[encode(part, arrays) for part in item] for item in value.items()]]
    if isinstance(value, Encoded):
        return value.description
    if isinstance(value, Saveable):
        return [_public_name(type(value)), encode(value.__getstate__(), arrays)]
    return _encode_rare(value, arrays)


def _encode_rare(value: Any, arrays: list[Array]) -> Any:
    """Labels and categories of less usual types, and parameters that are not plain values."""
    if isinstance(value, bytes):
        return ["bytes", value.hex()]
    for tag, kind in _TIMES.items():
        if isinstance(value, kind):
            return [tag, value.isoformat()]
    if isinstance(value, datetime.timedelta):
        return ["timedelta", [value.days, value.seconds, value.microseconds]]
    if "decimal" in sys.modules and isinstance(value, sys.modules["decimal"].Decimal):
        return ["decimal", str(value)]
    if pandas := sys.modules.get("pandas"):
        if isinstance(value, pandas.Interval):
            return ["Interval", encode([value.left, value.right, value.closed], arrays)]
        if isinstance(value, pandas.Period):
            return ["Period", encode([str(value), value.freqstr], arrays)]
    if hasattr(value, "toarray"):
        return encode(value.toarray(), arrays)
    if isinstance(value, np.random.RandomState):
        return ["RandomState", encode(value.get_state(legacy=False), arrays)]
    if isinstance(value, np.random.Generator):
        return ["Generator", encode(value.bit_generator.state, arrays)]
    if hasattr(value, "__array__"):
        return encode(np.asarray(value), arrays)
    raise TypeError(
        f"{value!r} cannot be saved, because a saved file holds data and no code. "
        "Replace it with a plain value, or use pickle."
    )


def _public_name(cls: type) -> str:
    module = ".".join(cls.__module__.split(".")[:2])
    is_ours = module.removeprefix("fastml.") in MODEL_MODULES and module.startswith("fastml.")
    if not (is_ours and getattr(sys.modules[module], cls.__name__, None) is cls):
        raise TypeError(f"{cls.__qualname__} is not one of fastml's own classes. Use pickle.")
    return f"{module}.{cls.__name__}"


def decode(description: Any, read_array: Callable[[int], Array]) -> Any:
    if not isinstance(description, list):
        return description
    tag, content = description

    def each(items: list) -> list:
        return [decode(item, read_array) for item in items]

    if tag in _CONTAINERS:
        return _CONTAINERS[tag](each(content))
    if tag in _TIMES:
        return _TIMES[tag].fromisoformat(content)
    match tag:
        case "array":
            return read_array(content)
        case "dict":
            return dict(map(each, content))
        case "objects":
            return np.fromiter(each(content[1]), object, len(content[1])).reshape(content[0])
        case "scalar":
            return decode(content, read_array)[()]
        case "float":
            return float(content)
        case "bytes":
            return bytes.fromhex(content)
        case "timedelta":
            return datetime.timedelta(*content)
        case "decimal":
            return importlib.import_module("decimal").Decimal(content)
        case "Interval" | "Period":
            return _pandas_value(tag, decode(content, read_array))
        case "RandomState" | "Generator":
            return getattr(np.random, tag)(_bit_generator(decode(content, read_array)))
    return _rebuild(tag, decode(content, read_array))


def _pandas_value(tag: str, parts: list) -> Any:
    import pandas

    ends = [pandas.Timestamp(p) if isinstance(p, datetime.datetime) else p for p in parts]
    return getattr(pandas, tag)(*ends)


def _bit_generator(state: dict[str, Any]) -> Any:
    # NumPy reads its buffers at these positions without checking them.
    positions = (state["state"].get("pos", 0), 156 * state.get("buffer_pos", 0))
    if state["bit_generator"] not in _BIT_GENERATORS or not all(0 <= p <= 624 for p in positions):
        raise ValueError("its random state is not one of NumPy's")
    generator = getattr(np.random, state["bit_generator"])()
    generator.state = state
    return generator


def _rebuild(name: str, state: dict[str, Any]) -> Saveable:
    module, _, class_name = name.removeprefix("fastml.").partition(".")
    cls = None
    if module in MODEL_MODULES:
        cls = getattr(importlib.import_module(f"fastml.{module}"), class_name, None)
    if not (isinstance(cls, type) and issubclass(cls, Saveable)):
        raise ValueError(f"it holds a {name}, which this version does not have")
    model = cls.__new__(cls)
    model.__setstate__(state)
    return model
