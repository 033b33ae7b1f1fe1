"""Progress bars."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from fastml._runtime.config import config_context, get_config

Advance = Callable[[int], object]


@contextlib.contextmanager
def progress_bar(label: str, total: int, verbose: bool = False) -> Iterator[Advance]:
    """Yield a function that any thread can call with the amount of work that it has finished."""
    if not (verbose or get_config()["progress"]):
        yield lambda _: None
        return
    from tqdm import tqdm

    lock = threading.Lock()

    def advance(amount: int) -> None:
        with lock:
            bar.update(amount)

    # The steps of a piece of work show no bars of their own.
    with (
        tqdm(desc=label, total=total, unit_scale=total > 9999) as bar,
        config_context(progress=False),
    ):
        yield advance
