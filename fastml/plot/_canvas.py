"""What all plots share: their Axes, their colours, and text that stays text."""

from typing import Any, TypeAlias

import numpy as np

from fastml._runtime.kinds import Array

Axes: TypeAlias = Any

GREY = "0.55"
_IN_TEX = {ord(each): f"\\char{ord(each)}{{}}" for each in "\\{}$&#^_~%<>|"}


def axes(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            'fastml.plot needs matplotlib. Install it, or fastml with its extra "plot".'
        ) from error
    return pyplot.subplots(figsize=size, layout="constrained")[1]


def plain(value: Any, most: int = 60) -> str:
    """Return a user's words on one line, in the form that matplotlib shows as they are."""
    from matplotlib import rcParams

    text = "".join(each if each.isprintable() else repr(each)[1:-1] for each in str(value))
    text = text if len(text) <= most else f"{text[: most - 1]}…"
    if rcParams["text.usetex"]:
        return text.translate(_IN_TEX)
    if text.startswith("_"):  # a legend would leave it out
        text = f"\N{ZERO WIDTH SPACE}{text}"
    return text.replace("$", r"\$") if rcParams["text.parse_math"] else text


def palette(count: int) -> Array:
    """Return a distinct RGBA colour for each of so many classes."""
    from matplotlib import colormaps

    if count <= 10:
        return colormaps["tab10"](np.arange(count))
    return colormaps["turbo"](np.arange(count) * 0.618 % 1)  # neighbours get far colours


def count_along(axis: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def last_step(model: Any) -> Any:
    return last_step(model[-1]) if hasattr(model, "named_steps") else model


def first_attribute(model: Any, names: Any, wanted: str) -> tuple[str, Any]:
    """Return the first of these attributes that a model, or a pipeline's last step, has."""
    for name in names:
        if (value := getattr(last_step(model), name, None)) is not None:
            return name, value
    raise TypeError(
        f"This plot needs {wanted}, and this {type(last_step(model)).__name__} has no "
        f"{' or '.join(names)}. Is it fitted?"
    )
