"""`python -m fastml compile`: run scenes in several processes that share one cache."""

import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import fastml
from fastml._deploy.inputs import Form
from fastml._deploy.library import library_scenes
from fastml._deploy.models import Scene, saved_model_scenes
from fastml._deploy.report import describe
from fastml._runtime import blas, cache, kernel, target
from fastml._runtime.progress import progress_bar


def build(what: list[str], forms: list[Form], target_name: str | None, n_jobs: int) -> str:
    """Fill the cache for saved models, modules and classes, and say what it then holds."""
    if kernel.DEBUG:
        raise ValueError("Nothing is cached under FASTML_DEBUG. Unset it.")
    if n_jobs < 1:
        raise ValueError(f"--jobs must be at least 1; got {n_jobs}.")
    target_name = target_name or os.environ.get("FASTML_TARGET") or "host"
    generation = _destination(target.named(target_name))
    # For this process and the workers, so that a kernel in some other folder is not skipped.
    os.environ.update(FASTML_TARGET=target_name, FASTML_CACHE_DIR=str(generation.parent))

    files = [name for name in what if os.path.isfile(name)]
    names = [name.removeprefix("fastml.") for name in what if name not in files]
    scenes = list(library_scenes(names, forms)) if names or not files else []
    scenes += [scene for path in files for scene in saved_model_scenes(path, forms)]
    _run_all(scenes, n_jobs)

    cache.store(generation, cache.PREBUILT, b"")
    cache.prune(generation.parent)
    return f"{generation}: {describe(generation)} for the target {target_name}"


def _destination(cpu: target.Target) -> Path:
    """Return the generation in the first folder that can be written."""
    for folder in cache.folders():
        generation = cache.generation_in(folder, cpu)
        try:
            cache.create(generation)
        except OSError:
            continue
        if os.access(generation, os.W_OK) and cache.is_private(generation):
            return generation
    raise ValueError(
        f"{folder} cannot be written, or other users can write there. "
        "Set FASTML_CACHE_DIR to a folder of your own."
    )


def _run_all(scenes: list[Scene], n_jobs: int) -> None:
    pool = ProcessPoolExecutor(n_jobs, multiprocessing.get_context("spawn"))
    try:
        with progress_bar("compile", len(scenes), verbose=True) as advance:
            for future in as_completed([pool.submit(_run_strictly, scene) for scene in scenes]):
                future.result()
                advance(1)
    finally:
        pool.shutdown(cancel_futures=True)


def _run_strictly(scene: Scene) -> None:
    cache.failed_writes.clear()
    run(scene)
    if cache.failed_writes:
        raise cache.failed_writes[0]


def run(scene: Scene) -> None:
    # Some kernels only merge the work of threads, so there are two, even on one core.
    with (
        warnings.catch_warnings(action="ignore"),
        fastml.config_context(n_threads=2),
        blas.one_thread(),
    ):
        scene()
