"""What only real processes show: exit statuses, the two output streams, signals and a full disk."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch
from checkpoints import TEXT, save_checkpoint, tiny_config

OUTPUTS = ["out", "out.gguf", "out.chmc"]
QUICK = ["--calibration", "text.txt", "--samples", "4", "--length", "32", "--bpw", "5"]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("tools"), tiny_config("llama", num_hidden_layers=4), torch.bfloat16)


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model_and_a_text(checkpoint, tmp_path, monkeypatch):
    folder = tmp_path / "dé jà"
    shutil.copytree(checkpoint, folder / "model")
    (folder / "text.txt").write_text(TEXT[:1500])
    monkeypatch.chdir(folder)


def start(tool, *arguments, **options):
    command = [Path(os.environ["CHMC_BIN"]) / f"chmc-{tool}", *arguments, "--threads", "1"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def run(tool, *arguments, status=0, **options):
    process = start(tool, *arguments, **options)
    stdout, stderr = process.communicate()
    assert process.returncode == status, stderr
    return stdout, stderr


def contents(path="."):
    """Every file and folder, hidden ones too."""
    path = Path(path)
    if path.is_file():
        return path.read_bytes()
    return {entry.name: contents(entry) for entry in path.iterdir()}


def wait_for(path, process):
    while not Path(path).exists() and process.poll() is None:
        time.sleep(0.001)


def test_stdout_is_one_json_object_and_warnings_go_to_stderr():
    few = ["--calibration", "-", "--samples", "1", "--length", "5", "--eval-text", "text.txt"]
    with Path("text.txt").open() as text:
        stdout, stderr = run("quantize", "model", "-o", "out.chmc", "--json", *few, stdin=text)
    made = json.loads(stdout)
    assert made.keys() >= {"bpw", "file_bytes", "seconds", "layers", "kl"}
    assert made["file_bytes"] == Path("out.chmc").stat().st_size
    assert "fewer than the widest layer" in stderr

    layers = json.loads(run("bpw", "model", "--json")[0])["layers"]
    assert [layer["name"].split(".")[-1][0] for layer in layers[:7]] == list("qkvogud")
    assert layers[0].keys() >= {"name", "rank", "bpw"}


def test_a_missed_limit_exits_with_3_and_still_prints_the_result():
    run("quantize", "model", "-o", "out", "--no-report", *QUICK)
    command = ["eval-ppl", "out", "--reference", "model", "--text", "text.txt", "--json", "--quiet"]
    stdout, stderr = run(*command, "--max-kl", "1e-9", status=3)
    scored = json.loads(stdout)
    assert scored.keys() >= {"perplexity", "tokens", "reference_perplexity", "perplexity_ratio", "kl", "same_top"}
    assert "KL" in stderr
    run(*command, "--max-kl", str(2 * scored["kl"]), "--max-ratio", "2")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("quantize model", "--output"),
        ("quantize model -o out --size 4,2GB", "is not a size"),
        ("quantize model -o out --bpw 0.5", "too small"),
        ("quantize ./missing -o out", "missing"),
        ("quantize model -o model --force", "would destroy the input"),
        ("quantize model -o link/config.json --force", "would destroy the input"),
        ("quantize model -o text.txt --calibration text.txt --force", "would destroy the input"),
        ("quantize model -o papers --force", "even --force"),
        ("export link -o model/ --force", "would destroy the input"),
        ("eval-ppl model --text text.txt --max-kl 1", "--reference"),
        ("bpw model --tensor-parallel 0", "--tensor-parallel"),
        ("sweep text.txt -o out", "text.txt"),
        ("eval-ppl model --reference model --max-kl 0,05", "a point for decimals"),
        ("quantize model -o out.gguf --type q4km", "did you mean 'Q4_K_M'"),
    ],
)
def test_bad_input_exits_with_2_and_one_line_and_changes_nothing(command, cause):
    Path("link").symlink_to("model")
    Path("papers").mkdir()
    Path("papers/thesis.tex").write_text("years of work")
    before = contents()
    stdout, stderr = run(*command.split(), status=2)
    assert stdout == ""
    assert len(stderr.splitlines()) == 1 and cause in stderr
    assert contents() == before


def test_a_cut_checkpoint_is_named():
    os.truncate("model/model.safetensors", 100_000)
    assert "model.safetensors" in run("quantize", "model", "-o", "out", *QUICK, status=2)[1]
    assert contents().keys() == {"model", "text.txt"}


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_full_disk_exits_with_1_and_keeps_the_old_output(output):
    def limit_files():  # Each file of the work folder fits, and the output does not.
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    command = ["quantize", "model", "-o", output, "--no-report", "--quiet", *QUICK]
    run("export", "model", "-o", "old.gguf" if "." in output else "old")
    Path("old.gguf" if "." in output else "old").rename(output)
    old = contents(output)
    assert "--force" in run(*command, status=2)[1]

    stdout, stderr = run(*command, "--force", status=1, preexec_fn=limit_files)
    assert stdout == ""
    assert len(stderr.splitlines()) == 1 and "File too large" in stderr
    assert contents(output) == old
    assert contents().keys() == {"model", "text.txt", output, f"{output}.work"}

    assert "going on" in run(*command[:5], *QUICK, "--force")[1]
    assert contents(output) != old
    assert contents().keys() == {"model", "text.txt", output}


@pytest.mark.parametrize("output", OUTPUTS)
def test_after_signals_at_any_moment_a_rerun_gives_the_same_bytes(output):
    command = ["quantize", "model", "-o", output, "--samples", "4", "--length", "32", "--bpw", "5", "--force"]
    process = start(*command)
    wait_for(f"{output}.work", process)
    began = time.monotonic()
    wait_for(f".{output}.new", process)
    working = time.monotonic() - began
    process.communicate()
    assert process.returncode == 0
    wanted = contents()
    Path(output).rename(Path("..") / output)

    def stop(how, once_there_is, after):
        process = start(*command)
        wait_for(once_there_is, process)
        time.sleep(after)
        process.send_signal(how)
        stderr = process.communicate()[1]
        assert process.returncode in (0, 130 if how == signal.SIGINT else -how), stderr
        assert not Path(output).exists() or contents(output) == wanted[output]

    stop(signal.SIGINT, f"{output}.work", 0)
    assert not any(name.startswith(".") for name in contents())
    moments = random.Random(output)
    for _ in range(3):
        shutil.rmtree(f"{output}.work/chmc-scratch", ignore_errors=True)  # Its return marks the end of start-up.
        stop(signal.SIGKILL, f"{output}.work/chmc-scratch", moments.uniform(0, working / 2))
    stop(signal.SIGKILL, f".{output}.new", 0.01)  # while the output is written or scored
    run(*command)
    assert contents() == wanted


def test_shards_of_a_sweep_run_side_by_side():
    grid = {"models": "model", "recipes": "study", "bpw": 6, "settings": {"damping": [0.01, 0.1]}, "seeds": [1, 2]}
    Path("grid.json").write_text(json.dumps(grid))
    command = ["sweep", "grid.json", "-o", "out", "--calibration", "text.txt", "--text", "text.txt"]
    for process in [start(*command, "--shard", shard) for shard in ("0/2", "1/2")]:
        stdout, stderr = process.communicate()
        assert process.returncode == 0 and "baseline" in stdout, stderr
    results = json.loads(Path("out/results.json").read_text())
    assert len(results["runs"]) == results["planned_runs"] == 4
    assert json.loads(run(*command, "--json")[0]) == results
