"""Runs the built programs, which are in the folder that CHMC_BIN names."""

import os
import subprocess
from pathlib import Path

import pytest

os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(scope="session")
def chmc():
    """chmc("quantize", model, "-o", out) runs chmc-quantize, which must succeed, and gives its stdout."""

    def run(tool, *arguments):
        command = [Path(os.environ["CHMC_BIN"]) / f"chmc-{tool}", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run
