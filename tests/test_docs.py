"""The examples and the code in the docs run."""

import re
from pathlib import Path

import numpy as np
import pytest
from support import finish, start

ROOT = Path(__file__).parents[1]
PAGES = [
    p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in p.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, names)
    assert names.keys() & {"model", "index"}


def test_quickstart_on_its_own_data_and_on_a_file(tmp_path, rng):
    script = ROOT / "examples/quickstart.py"
    assert "FlatIndex: 49,000 x 64" in finish(start(script))
    np.save(tmp_path / "vectors.npy", rng.integers(0, 256, (500, 3), np.uint8))
    assert "KDTreeIndex: 399 x 3" in finish(start(script, tmp_path / "vectors.npy"))
