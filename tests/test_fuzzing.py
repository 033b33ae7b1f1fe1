import os
from pathlib import Path

import pytest
from support import start


@pytest.mark.skipif(os.name != "posix", reason="POSIX resource limits")
def test_damaged_files_and_input_never_crash_or_hang():
    process = start(Path(__file__).with_name("fuzzing.py"), "0", "15", OPENBLAS_NUM_THREADS=1)
    try:
        out, err = process.communicate(timeout=600)  # a deadlock uses no CPU time
    finally:
        process.kill()
    assert (process.returncode, out.splitlines()[-1:]) == (0, ["survived"]), err[-3000:]
