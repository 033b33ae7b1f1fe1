"""The examples and the code in the docs run."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from support import finish, start

ROOT = Path(__file__).parents[1]
PAGES = [
    p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in p.read_text()
]


@pytest.fixture(autouse=True)
def in_an_empty_folder_without_a_screen(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    yield
    pyplot.close("all")


@pytest.fixture
def example(monkeypatch):
    """Run a script, and return its variables."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))

    return run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, names)
    assert names.keys() & {"model", "index"}


def test_quickstart_on_its_own_data_and_on_a_file(tmp_path, rng):
    script = ROOT / "examples/quickstart.py"
    assert "FlatIndex: 49,000 x 64" in finish(start(script))
    np.save(tmp_path / "vectors.npy", rng.integers(0, 256, (500, 3), np.uint8))
    assert "KDTreeIndex: 399 x 3" in finish(start(script, tmp_path / "vectors.npy"))


def test_tabular(example):
    found = example("tabular")
    assert found["high"] < np.mean(found["y"] == "left") and Path("tabular.png").exists()


def test_tabular_on_the_census(example, outside_file):
    found = example("tabular", outside_file("FASTML_REFERENCE_DIR", "adult_test.csv.gz"), "income")
    assert found["error"] < 0.1554  # the published error of C4.5


def test_text_search(example, capsys):
    example("text_search")
    assert "finally" in capsys.readouterr().out.splitlines()[1]
    Path("text").write_text("a cat\n\na dog\n\nthe end")
    assert example("text_search", "my dog", "text")["ids"][0, 0] == 1


def test_vector_search(example, capsys):
    example("vector_search")
    printed = capsys.readouterr().out
    low, high = map(float, re.findall(r"found (\d\.\d+)", printed))
    assert low > 0.88 and high > 0.98 and "id 49000" in printed


def test_clustering(example):
    found = example("clustering")
    assert found["scree"].elbow == found["bics"].best == 4 and Path("clustering.png").exists()


def test_eigen_images(example):
    assert 0.85 < example("eigen_images")["kept"] < 0.91 and Path("eigen_images.png").exists()
