"""An installed tree, moved elsewhere, runs the tools and both examples."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import LlamaConfig, LlamaForCausalLM

ROOT = Path(__file__).parents[2]
TEXT = ROOT / "LICENSE"


def run(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", Path(os.environ["CHMC_BIN"]).parent, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("model")
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train([str(TEXT)], vocab_size=288, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    shape = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = LlamaConfig(**shape, vocab_size=288, max_position_embeddings=64, bos_token_id=0, eos_token_id=0)
    torch.manual_seed(0)
    LlamaForCausalLM(config).save_pretrained(folder)
    return folder


def test_tools_load_the_installed_library(prefix: Path) -> None:
    tools = list((prefix / "bin").iterdir())
    assert "chmc-quantize" in [tool.name for tool in tools]
    for tool in tools:
        assert f" => {prefix}/" in next(line for line in run("ldd", tool).splitlines() if "libchmc" in line)


def test_a_program_builds_against_the_package(prefix: Path, model: Path, tmp_path: Path) -> None:
    run(
        "cmake",
        "-S",
        ROOT / "examples/library",
        "-B",
        tmp_path,
        "-GNinja",
        "-DCMAKE_CXX_COMPILER=g++",
        f"-Dchmc_ROOT={prefix}",
    )
    run("cmake", "--build", tmp_path)
    printed = run(tmp_path / "quantize-and-score", model, tmp_path / "model.chmc", TEXT)
    figures = {name: float(value) for name, value in map(str.split, printed.splitlines())}
    assert 4 < figures["bpw"] <= 4.5
    assert 0 < figures["kl"] < 0.01


def test_the_batch_goes_on_after_a_missed_limit_and_then_fails(prefix: Path, model: Path, tmp_path: Path) -> None:
    variables = {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "CHMC_BATCH": f"{model} 4.5 1e-12\n{model} 6 1"}
    result = subprocess.run([ROOT / "examples/batch.sh", tmp_path, TEXT], env=os.environ | variables)
    assert result.returncode == 3
    missed, passed = map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines())
    assert (missed["passed"], passed["passed"]) == (False, True)
    assert passed["eval"]["kl"] < missed["eval"]["kl"]
