import datetime
import decimal
import io
import json
import os
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from samples import CLASSES, SAVED, X, sample
from support import ESTIMATORS, INDEXES, answers, make

import fastml
from fastml._core.archive import FORMAT_VERSION
from fastml.cluster import KMeans
from fastml.index import FlatIndex, KDTreeIndex
from fastml.neighbors import KNeighborsClassifier

every_class = pytest.mark.parametrize("cls", CLASSES)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def rewrite(path, change):
    """Change members and keep the checksums right."""
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(path, "w") as new:
        for name, content in members.items():
            new.writestr(name, change(name, content))


@every_class
def test_round_trip(cls, path):
    model = sample(cls)
    fastml.save(model, path)
    loaded = fastml.load(str(path))
    assert type(loaded) is cls and repr(loaded) == repr(model)
    assert_equal(answers(loaded, X), answers(model, X))


@pytest.mark.parametrize(
    "cls", [pytest.param(c, marks=[pytest.mark.kernels] * (c in INDEXES)) for c in CLASSES]
)
def test_files_of_every_format_version_open(cls):
    files = list(SAVED.glob(f"*/{cls.__name__}.fastml"))
    assert SAVED / str(FORMAT_VERSION) in [file.parent for file in files], "run tests/samples.py"
    for file in files:
        for got, wanted in zip(answers(fastml.load(file), X), answers(sample(cls), X), strict=True):
            assert_allclose(got, wanted, 1e-6, 1e-6 * abs(wanted * 1.0).max())
        if cls in INDEXES:
            assert not fastml.load(file).search(X, 1, effort=100)[0].any()


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_an_unfitted_estimator_keeps_its_parameters(cls, path):
    model = make(cls).set_params(**{min(cls._rules): "changed"})
    fastml.save(model, path)
    assert repr(fastml.load(path)) == repr(model) != repr(make(cls))


@pytest.mark.parametrize("make_state", [np.random.RandomState, np.random.default_rng])
def test_random_states_names_and_settings_are_kept(make_state, path):
    frame = pd.DataFrame(X, columns=["größe", "$b", 'c"\n'])
    model = (
        KMeans(np.int32(4), random_state=make_state(1)).set_output(transform="pandas").fit(frame)
    )
    fastml.save(model, path)
    loaded = fastml.load(path)
    assert loaded.feature_names_in_.tolist() == list(frame)
    pd.testing.assert_frame_equal(loaded.fit_transform(frame), model.fit_transform(frame))


def test_categories_of_unusual_types_are_kept(path):
    row = [
        datetime.date(2020, 1, 2),
        datetime.timedelta(1, 2),
        decimal.Decimal("0.1"),
        b"\xff",
        2**70,
    ]
    fastml.save(FlatIndex([row], "hamming"), path)
    assert fastml.load(path).search(row, 1)[0] == 0


@pytest.mark.parametrize("kind", INDEXES)
def test_a_mapped_index_answers_changes_and_replaces_its_own_file(kind, rng, path):
    rows = rng.normal(size=(60_000, 3))
    index = kind(rows)
    fastml.save(index, path)
    mapped = fastml.load(path, mmap=True)
    largest = max(mapped.__getstate__()["segments"][0].values(), key=lambda array: array.nbytes)
    assert isinstance(largest.base, np.memmap) and largest.ctypes.data % 64 == 0
    for each in index, mapped:
        each.add(rows[:5] + 1)
        each.remove([0, 1])
    fastml.save(mapped, path)
    for each in mapped, fastml.load(path):
        assert_array_equal(each.search(rows[:9], recall=1), index.search(rows[:9], recall=1))


@pytest.mark.parametrize("kind", INDEXES)
def test_removed_rows_are_not_written(kind, path):
    index = kind(np.vstack([X, [0, 0, 12345.678]]))
    index.remove([40])
    fastml.save(index, path)
    assert np.float64(12345.678).tobytes() not in path.read_bytes()


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    fastml.save(sample(KMeans), path)
    before = path.read_bytes()
    with pytest.raises(TypeError, match="no code"):
        fastml.save(KNeighborsClassifier(weights=np.exp), path)
    with pytest.raises(TypeError, match="own classes"):
        fastml.save(type("KMeans", (KMeans,), {})(), path)

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        fastml.save(sample(FlatIndex), path)
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]


def test_saving_again_keeps_a_private_file_private(path):
    path.touch(0o600)
    fastml.save(KMeans(), path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_foreign_and_newer_files(path):
    with pytest.raises(FileNotFoundError):
        fastml.load(path)
    np.savez(path, X)
    with pytest.raises(ValueError, match="not saved by fastml"):
        fastml.load(path.with_suffix(".npz"))
    for manifest, message in [
        ({"format_version": FORMAT_VERSION + 1}, "newer fastml"),
        ({"format_version": 1, "model": ["os.system", "true"]}, "does not have"),
        ({"format_version": 1, "model": ["fastml.index.build_index", None]}, "does not have"),
    ]:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("fastml.json", json.dumps(manifest))
        with pytest.raises(ValueError, match=message):
            fastml.load(path)


@pytest.mark.parametrize("cls", [KMeans, KDTreeIndex])
def test_damage_is_noticed_or_harmless(cls, rng, path):
    model = sample(cls)
    fastml.save(model, path)
    whole = path.read_bytes()
    for at in rng.integers(len(whole), size=150):
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :]:
            path.write_bytes(damaged)
            try:
                loaded = fastml.load(path)
            except ValueError as error:
                assert "damaged" in str(error)
            else:
                assert_equal(answers(loaded, X), answers(model, X))


@pytest.mark.kernels
@pytest.mark.parametrize("cls", [KMeans, KNeighborsClassifier, *INDEXES])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda a: a[:-1],
        lambda a: a[..., :-1],
        lambda a: a + np.array(10**6).astype(a.dtype),
        lambda a: a - np.array(10**6).astype(a.dtype),
    ],
)
def test_arrays_that_contradict_each_other_never_reach_outside_memory(cls, spoil, path):
    """In debug mode a stray access would raise "out of bounds" from a kernel."""
    fastml.save(model := sample(cls), path)
    whole, shapes = path.read_bytes(), [part.shape[0] for part in answers(model, X)]
    for member in np.load(path).files[1:]:

        def change(name, content, member=member):
            if name != f"{member}.npy":
                return content
            np.save(buffer := io.BytesIO(), spoil(np.load(io.BytesIO(content))).copy())
            return buffer.getvalue()

        path.write_bytes(whole)
        rewrite(path, change)
        try:
            loaded = fastml.load(path)
            assert [part.shape[0] for part in answers(loaded, X)] == shapes
            assert cls not in INDEXES or loaded.search(X, effort=3)[1].shape == (40, 10)
        except (ValueError, IndexError) as error:
            assert not str(error).endswith("is out of bounds")
