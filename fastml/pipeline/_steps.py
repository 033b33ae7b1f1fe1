"""What a pipeline needs to know of its steps, which may come from any library."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

from fastml._core import params

STEPS = params.Rule(
    "a list of (name, estimator) pairs",
    lambda steps: (
        isinstance(steps, list | tuple)
        and len(steps) > 0
        and all(
            isinstance(s, list | tuple) and len(s) == 2 and isinstance(s[0], str) for s in steps
        )
    ),
)


class NamedSteps(dict):
    """Steps by name, as keys or as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The pipeline has no step {name!r}. It has {list(self)}.")
        return self[name]


def is_skipped(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def check_steps(steps: Any, reserved: Any) -> None:
    names = [name for name, _ in steps]
    for position, (name, step) in enumerate(steps, 1):
        if names.count(name) > 1 or "__" in name or name in reserved:
            raise ValueError(
                f"The step name {name!r} cannot be used. Names must differ from each other and "
                f"from {list(reserved)}, and have no '__'."
            )
        needed = ["fit"] if position == len(steps) else ["fit", "transform"]
        is_usable = not isinstance(step, type) and all(hasattr(step, each) for each in needed)
        if not (is_usable or is_skipped(step)):
            raise TypeError(
                f"Step {name!r} must be 'passthrough' or an object with {' and '.join(needed)}; "
                f"got {step!r}."
            )
    used = [id(step) for _, step in steps if not is_skipped(step)]
    if len(set(used)) < len(used):
        raise ValueError("One object is in two steps, and its second fit would replace its first.")


def unfitted(step: Any) -> Any:
    clones_itself = hasattr(type(step), "__sklearn_clone__")
    return step.__sklearn_clone__() if clones_itself else copy.deepcopy(step)


@contextlib.contextmanager
def restored_on_failure(steps: list) -> Iterator[None]:
    """If a later step fails, the earlier ones must not be left fitted to other rows than it."""
    states = [(vars(step), dict(vars(step))) for step in _with_inner_steps(steps)]
    try:
        yield
    except BaseException:
        for state, before in states:
            state.clear()
            state.update(before)
        raise


def _with_inner_steps(steps: list) -> Iterator[Any]:
    for _, step in steps:
        if hasattr(step, "__dict__"):
            yield step
            if STEPS.accepts(inner := vars(step).get("steps")):
                yield from _with_inner_steps(inner)


def fit_transform(step: Any, X: Any, y: Any, options: dict[str, dict[str, Any]]) -> Any:
    if hasattr(step, "fit_transform"):
        return step.fit_transform(X, y, **options["fit_transform"])
    step.fit(X, y, **options["fit"])
    return step.transform(X, **options["transform"])
