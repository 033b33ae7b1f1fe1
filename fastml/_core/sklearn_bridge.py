"""What scikit-learn needs from us, without ever being the first to import it."""

import functools
import sys
from typing import Any


def shared_class(ours: Any) -> Any:
    """Return our error or warning class, joined with scikit-learn's if that is loaded."""
    theirs = getattr(sys.modules.get("sklearn.exceptions"), ours.__name__, None)
    return ours if theirs is None else _joined(ours, theirs)


@functools.cache
def _joined(ours: type, theirs: type) -> type:
    members = {"__module__": ours.__module__, "__reduce__": lambda e: (_rebuild, (ours, e.args))}
    return type(ours.__name__, (ours, theirs), members)


def _rebuild(ours: type, args: tuple) -> BaseException:
    return shared_class(ours)(*args)


def setting(name: str, default: str) -> str:
    """Return one of scikit-learn's global settings, if it is loaded."""
    get_config: Any = getattr(sys.modules.get("sklearn"), "get_config", dict)
    return get_config().get(name, default)


def metadata_request(owner: Any, requests: dict[str, dict[str, Any]]) -> Any:
    from sklearn.utils.metadata_routing import MetadataRequest

    request = MetadataRequest(owner=type(owner).__name__)
    for method, aliases in requests.items():
        for parameter, alias in aliases.items():
            getattr(request, method).add_request(param=parameter, alias=alias)
    return request
