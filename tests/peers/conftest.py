"""Runs the built programs, which are in the folder that CHMC_BIN names."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

# huggingface_hub has read its settings by now, so this binds only the programs that the tests start.
os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(params=["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def real_tokenizer(request, tmp_path):
    """A folder with a published model's tokenizer, which is downloaded unless it is in the cache."""
    folder = tmp_path / "real"
    folder.mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(request.param, name), folder / name)
    return folder


@pytest.fixture(scope="session")
def chmc():
    """chmc("quantize", model, "-o", out) runs chmc-quantize, which must succeed, and gives its stdout."""

    def run(tool, *arguments):
        command = [Path(os.environ["CHMC_BIN"]) / f"chmc-{tool}", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run
