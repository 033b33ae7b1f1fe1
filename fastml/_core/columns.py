"""Hold later input to the columns that were seen first."""

from collections.abc import Sequence


def check_names(seen: Sequence[str] | None, given: Sequence[str] | None) -> None:
    """The wording is scikit-learn's, which its checks and its users' handlers look for."""
    if seen is None or given is None or list(seen) == list(given):
        return
    message = "The feature names should match those that were passed during fit.\n"
    unseen, missing = sorted(set(given) - set(seen)), sorted(set(seen) - set(given))
    if unseen:
        message += f"Feature names unseen at fit time:\n{_listed(unseen)}"
    if missing:
        message += f"Feature names seen at fit time, yet now missing:\n{_listed(missing)}"
    if not (unseen or missing):
        moved = [f"{b}, where {a} was" for a, b in zip(seen, given, strict=False) if a != b]
        message += f"Feature names must be in the same order as they were in fit.\n{_listed(moved)}"
    raise ValueError(message)


def _listed(names: Sequence[str]) -> str:
    return "".join(f"- {name}\n" for name in names[:5]) + "- ...\n" * (len(names) > 5)


def check_count(seen: int, given: int, owner: str, name: str = "X") -> None:
    if seen != given:
        raise ValueError(
            f"{name} has {given} features, but {owner} is expecting {seen} features as input."
        )
