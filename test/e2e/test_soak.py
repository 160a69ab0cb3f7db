"""A moment of the soak, so that it keeps working."""

import os
import subprocess
import sys

import pytest

from harness import parts
from harness.gateway import ROOT


@pytest.mark.threaded
@pytest.mark.timeout(300)
def test_a_short_soak_keeps_every_invariant(tmp_path):
    parts.program("valkey-server")
    command = [sys.executable, ROOT / "test/soak/run.py", "--minutes", "0.1"]
    assert subprocess.run(command, env={**os.environ, "TMPDIR": str(tmp_path)}).returncode == 0
