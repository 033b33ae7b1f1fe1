import os
from pathlib import Path

import hypothesis
import numpy as np
import pytest

from fastml._runtime import kernel

hypothesis.settings.register_profile(
    "quick",
    deadline=None,
    derandomize=True,
    database=None,
    max_examples=25,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def no_kernel_needs_numba_to_run():
    yield
    assert not kernel.fallbacks


@pytest.fixture
def outside_file():
    """Find a file of real data in the folder that an environment variable names."""

    def find(variable, name):
        path = Path(os.environ.get(variable, ""), name)
        if variable not in os.environ or not path.exists():
            pytest.skip(f"set {variable} to a folder that holds {name}")
        return path

    return find
