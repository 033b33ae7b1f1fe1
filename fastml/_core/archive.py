"""The container of a saved file: an uncompressed ZIP of a JSON manifest and aligned .npy arrays."""

import contextlib
import json
import math
import os
import shutil
import struct
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

from fastml._runtime.kinds import Array
from fastml._runtime.memory import aligned_zeros, require_memory

FORMAT_VERSION = 1
_MANIFEST = "fastml.json"
_MAPPED_FROM = 1 << 20
_ALIGNMENT = 64
# From the ZIP specification: a local header ends with the lengths of its name and its extra field.
_LOCAL_HEADER = struct.Struct("<26xHH")
_ZIP64_FIELD_SIZE = 20
_PADDING_FIELD_ID = 0xD935
# What a damaged file can make zipfile, json, NumPy or a class's own checks raise.
_DAMAGE = (
    zipfile.BadZipFile,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
)


class Members:
    """Like a list of arrays, but each goes to the file as it is appended."""

    def __init__(self, archive: zipfile.ZipFile, file: IO[bytes]) -> None:
        self.archive, self.file = archive, file

    def __len__(self) -> int:
        return len(self.archive.infolist())

    def append(self, array: Array) -> None:
        member = _aligned(f"{len(self)}.npy", self.file)
        with self.archive.open(member, "w", force_zip64=True) as out:
            np.lib.format.write_array(out, np.require(array, None, "C"), (1, 0), False)


def write(path: Any, describe: Callable[[Any], Any]) -> None:
    """`describe` appends arrays to the Members that it is given, and returns the description."""
    path = os.path.realpath(path)  # a link stays a link
    partial = f"{path}.{os.urandom(4).hex()}.partial"
    try:
        with open(partial, "xb") as file:
            if os.path.exists(path):
                shutil.copymode(path, partial)
            with zipfile.ZipFile(file, "w") as archive:
                description = describe(Members(archive, file))
                manifest = {"format_version": FORMAT_VERSION, "model": description}
                archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest))
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


def _aligned(name: str, file: IO[bytes]) -> zipfile.ZipInfo:
    """Pad a member's header. The .npy header keeps the alignment for the data after it."""
    padding = -(file.tell() + _LOCAL_HEADER.size + len(name) + 4 + _ZIP64_FIELD_SIZE) % _ALIGNMENT
    member = zipfile.ZipInfo(name)
    member.extra = struct.pack("<HH", _PADDING_FIELD_ID, padding) + bytes(padding)
    return member


@contextlib.contextmanager
def opened(path: Any, mmap: bool) -> Iterator[tuple[Any, Callable[[int], Array]]]:
    """Yield the description and a reader of arrays. Any sign of damage becomes one ValueError."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                size = os.fstat(file.fileno()).st_size
                for member in archive.infolist():
                    if member.compress_type or member.header_offset + member.file_size > size:
                        raise ValueError(f"{member.filename} is compressed or cut short")
                if sum(member.file_size for member in archive.infolist()) > size:
                    raise ValueError("its members overlap")
                manifest = json.loads(archive.read(_MANIFEST))
                version = manifest["format_version"]
                if version <= FORMAT_VERSION:
                    yield manifest["model"], lambda n: _read(archive, f"{n}.npy", file, mmap)
                    return
        except _DAMAGE as error:
            raise ValueError(f"{path} is damaged, or was not saved by fastml: {error}") from error
    raise ValueError(
        f"{path} has format version {version}, and this fastml reads up to {FORMAT_VERSION}. "
        "It was saved by a newer fastml: upgrade."
    )


def _read(archive: zipfile.ZipFile, name: str, file: IO[bytes], mmap: bool) -> Array:
    member = archive.getinfo(name)
    with archive.open(member) as stream:
        np.lib.format.read_magic(stream)
        try:
            shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(stream)
        except Exception as error:  # NumPy lets the errors of Python's tokenizer through
            raise ValueError(f"the header of {name} cannot be read") from error
        header_size = stream.tell()
        size = member.file_size - header_size
        if is_fortran or dtype.hasobject or math.prod(shape) * dtype.itemsize != size:
            raise ValueError(f"the header of {name} does not describe its content")
        if mmap and size > _MAPPED_FROM:
            file.seek(member.header_offset)
            lengths = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
            offset = member.header_offset + _LOCAL_HEADER.size + sum(lengths) + header_size
            return np.asarray(np.memmap(file, dtype, "r", offset, shape))
        require_memory(size, "Loading this file without mmap=True")
        buffer = aligned_zeros((size,), np.uint8)
        for start in range(0, size, _MAPPED_FROM):  # zipfile checks the CRC at the last byte
            part = buffer[start : start + _MAPPED_FROM]
            part[:] = np.frombuffer(stream.read(len(part)), np.uint8)
        return np.ndarray(shape, dtype, buffer)
