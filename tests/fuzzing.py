"""Seeded damage to saved files and to input, under caps on memory and time.

    python tests/fuzzing.py SEED ROUNDS [CLASS ...]

Each case is printed before it runs, so the last line names one that crashed or ran out of time.
"""

import contextlib
import io
import json
import resource
import signal
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import fastml
from fastml._core import archive
from fastml._deploy.models import ask
from fastml.index import Index

SAVED = Path(__file__).with_name("saved") / str(archive.FORMAT_VERSION)
X = (np.arange(120.0) ** 2 % 101).reshape(40, 3)
# Far enough outside any array to end the process.
WHOLE = [-(2**63), -(2**31), -2, -1, 0, 1, 7, 4139, 10**6, 2**31 - 1, 2**40, 2**63 - 1]
REAL = [np.nan, np.inf, -np.inf, 0.0, -1.0, 1e-320, 1e30, 1e308]
VALUES = [*WHOLE, 2**70, 0.5, 1e308, None, True, "", "diag", "cosine", ["float", "nan"]]
VALUES += [["list", []], ["dict", []], ["array", 0], ["array", 1], ["tuple", [1, 2]], {}]
DTYPES = ["?", "u1", "i2", "i4", "i8", "u8", "f2", ">f8", "c16", "U2", "M8[s]"]
# A state that contradicts itself may be found out only by NumPy, at the first use.
AT_USE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, MemoryError)


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def with_bad_values(rng, array):
    array = array.copy()
    if array.dtype.names:
        name = pick(rng, array.dtype.names)
        array[name] = with_bad_values(rng, array[name])
    elif array.size and array.dtype.kind in "biuf":
        value = np.array(pick(rng, REAL if array.dtype.kind == "f" else WHOLE))
        places = rng.integers(array.size, size=pick(rng, [1, array.size // 8 + 1, 5 * array.size]))
        array.flat[places] = value.astype(array.dtype)
    return array


def with_bad_shape(rng, array):
    array = np.atleast_1d(array)
    axis = rng.integers(array.ndim)
    part = (slice(None),) * axis + (pick(rng, [slice(0), slice(1), slice(-1), slice(1, None)]),)
    grown = np.concatenate([array, array], axis)
    return pick(rng, [array[part], array[part], grown, array[None], array.ravel(), array.T]).copy()


def with_bad_type(rng, array):
    dtype = pick(rng, DTYPES)
    is_number = array.dtype.kind in "biuf" and dtype[0] not in "UM"
    return array.astype(dtype) if is_number else np.zeros(array.shape, dtype)


def change_array(rng, members, change):
    name = pick(rng, sorted(members.keys() - {"fastml.json"}) or ["fastml.json"])
    if name.endswith(".npy"):
        np.save(buffer := io.BytesIO(), change(rng, np.load(io.BytesIO(members[name]))))
        members[name] = buffer.getvalue()
    return name


def declare_huge(rng, members):
    shape = pick(rng, [(2**40,), (2**31, 0), (0, 2**40), (-1, -8), (2**62, 2**62, 0)])
    header = {"descr": pick(rng, ["<f8", "<i4", "|S0"]), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    members[name := pick(rng, sorted(members))] = buffer.getvalue()
    return name, header


def change_manifest(rng, members):
    def places(node):
        for at, item in enumerate(node):
            is_pair = len(node) == 2 and isinstance(node[0], str)
            yield from [(node, at)] * (at == 1 or not is_pair)
            yield from places(item) if isinstance(item, list) else ()

    manifest = json.loads(members["fastml.json"])
    node, at = pick(rng, list(places(manifest["model"])))
    before = str(node)[:60]
    node[at : at + 1] = new = [pick(rng, VALUES)] * (rng.random() < 0.9)
    members["fastml.json"] = json.dumps(manifest)
    return before, at, new


def damaged(rng, whole):
    """Return a name for the damage, and the bytes. Most kinds keep the checksums right."""
    kind = pick(rng, ["cut", "flip", "huge", "type", *2 * ["shape", "manifest"], *3 * ["values"]])
    if kind == "cut":
        return kind, whole[: rng.integers(len(whole))]
    if kind == "flip":
        content = np.frombuffer(whole, np.uint8).copy()
        content[rng.integers(len(whole), size=pick(rng, [1, 3, 30]))] ^= int(rng.integers(1, 256))
        return kind, content.tobytes()
    with zipfile.ZipFile(io.BytesIO(whole)) as old:
        members = {name: old.read(name) for name in old.namelist()}
    changes = {"type": with_bad_type, "shape": with_bad_shape, "values": with_bad_values}
    if kind in changes:
        detail = change_array(rng, members, changes[kind])
    else:
        detail = (declare_huge if kind == "huge" else change_manifest)(rng, members)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as new:
        for name, content in members.items():
            new.writestr(name, content)
    return f"{kind} {detail}", buffer.getvalue()


def bad_input(rng):
    """Return X with bad values, shape or type, or a sparse matrix whose parts are damaged."""
    change = pick(rng, [with_bad_values, with_bad_shape, with_bad_type])
    if rng.random() < 0.3:
        return change(rng, X)
    if rng.random() < 0.1:
        matrix = sp.lil_array(X)
        pick(rng, [matrix.rows, matrix.data])[-1] *= pick(rng, [0, 10**5])
        return matrix
    matrix = pick(rng, [sp.csr_array, sp.csc_array, sp.coo_array, sp.bsr_array, sp.dia_array])
    matrix = matrix(X[: pick(rng, [1, 40])])
    parts = vars(matrix)
    name = pick(rng, sorted(parts.keys() & {"data", "indices", "indptr", "coords", "offsets"}))
    part = parts[name]
    parts[name] = (change(rng, part[0]), part[1]) if name == "coords" else change(rng, part)
    return matrix


def uses(model, rows):
    if isinstance(model, Index):
        one = sp.csr_array(X[:1]) if type(model).__name__ == "InvertedIndex" else X[0]
        for options in {}, {"effort": 1}, {"effort": 30}, {"allow": np.arange(0, 4000, 2)}:
            yield lambda options=options: model.search(rows, **options)
            yield lambda options=options: model.search(one, **options)
        yield lambda: model.radius_search(rows, 30.0)
        yield lambda: model.remove([0])
        yield lambda: model.add(rows)
        yield lambda: model.search(rows)
    else:
        yield lambda: ask(model, rows)
        yield lambda: ask(model, X[:1])
        yield lambda: model.score(rows, X.argmax(1) + 1) if hasattr(model, "score") else None
        yield lambda: getattr(model, "feature_importances_", None)


def begin(case):
    print(case, flush=True)
    signal.setitimer(signal.ITIMER_PROF, 30)  # of CPU time, which a busy machine does not stretch


def fuzz_file(rng, whole, path):
    name, content = damaged(rng, whole)
    path.unlink(missing_ok=True)
    path.write_bytes(content)
    mmap = rng.random() < 0.5
    archive._MAPPED_FROM = 64 if mmap else 1 << 20  # so that these small arrays are mapped too
    begin(f"{name} mmap={mmap}")
    try:
        model = fastml.load(path, mmap=mmap)
    except (ValueError, MemoryError):
        return
    for use in uses(model, X):
        with contextlib.suppress(*AT_USE):
            use()


def fuzz_input(rng, model):
    rows = bad_input(rng)
    begin(f"input {type(rows).__name__}")
    with contextlib.suppress(TypeError, ValueError):
        model.search(rows) if isinstance(model, Index) else ask(model, rows)


def main(seed, rounds, *names):
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    warnings.simplefilter("ignore")
    fastml.set_config(n_threads=1)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        for file in sorted(SAVED.glob("*.fastml")):
            if names and file.stem not in names:
                continue
            whole, model = file.read_bytes(), fastml.load(file)
            for turn in range(int(rounds) * (4 if isinstance(model, Index) else 1)):
                print(file.stem, seed, turn, end=" ")
                rng = np.random.default_rng([int(seed), turn, *file.stem.encode()])
                fuzz_input(rng, model) if turn % 5 == 4 else fuzz_file(rng, whole, path)
    print("survived")


if __name__ == "__main__":
    main(*sys.argv[1:])
