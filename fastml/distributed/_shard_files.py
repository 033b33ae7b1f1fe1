"""A saved ShardedIndex: a folder with a file for each shard, and a manifest that names them.

Each save writes shards under a new tag. Replacing the manifest is the single step.
"""

import contextlib
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from fastml._core import archive, state
from fastml._core.saving import content_of
from fastml.distributed._cluster import WorkerParts
from fastml.index._base import Index

_MANIFEST = "manifest.fastml"


class ShardFile(NamedTuple):
    folder: Path
    tag: str
    number: int

    @property
    def path(self) -> Path:
        return self.folder / f"shard-{self.tag}-{self.number}.fastml"


def save(shards: WorkerParts, outline: dict[str, Any], folder: Any) -> None:
    folder, tag = Path(folder).resolve(), os.urandom(8).hex()
    folder.mkdir(parents=True, exist_ok=True)
    files, replaced = [ShardFile(folder, tag, i) for i in range(len(shards))], []
    try:
        shards.each_with(_write_shard, zip(files, outline["checksums"], strict=True))
        if not all(file.path.exists() for file in files):
            raise FileNotFoundError(f"The workers wrote to another {folder}. Use a shared folder.")
        with contextlib.suppress(FileNotFoundError, ValueError):
            replaced = listed(folder)[1]
        _write(folder / _MANIFEST, {"tag": tag, "outline": outline})
    except Exception:
        _remove(files)
        raise
    _remove(replaced)


def _remove(files: list[ShardFile]) -> None:
    for file in files:
        file.path.unlink(missing_ok=True)


def _write(path: Path, content: Any) -> None:
    archive.write(path, lambda arrays: state.encode(content, arrays))


def _write_shard(shard: tuple[Index, int], file: ShardFile, checksum: int) -> None:
    if shard[1] != checksum:
        raise RuntimeError("A lost shard was built again from other rows. Build a new index.")
    _write(file.path, (file.tag, file.number, *shard))


def listed(folder: Any) -> tuple[dict[str, Any], list[ShardFile]]:
    """Return the outline of the saved index, and its shards."""
    folder = Path(folder).resolve()
    with content_of(folder / _MANIFEST, False) as content:
        tag, outline = content["tag"], content["outline"]
        if not (re.fullmatch("[0-9a-f]{16}", tag) and outline["sizes"]):
            raise ValueError("it names no shards")
        return outline, [ShardFile(folder, tag, i) for i in range(len(outline["sizes"]))]


def read(file: ShardFile, mmap: bool) -> tuple[Index, int]:
    if not file.path.exists():
        raise FileNotFoundError(
            f"The shard {file.path} is missing. Every worker must see the folder, and an index "
            "that has been saved over must be loaded again."
        )
    with content_of(file.path, mmap) as content:
        tag, number, index, checksum = content
        if (tag, number) != (file.tag, file.number) or not isinstance(index, Index):
            raise ValueError("it is not the shard that the manifest names, and may be a stale one")
        return index, checksum
