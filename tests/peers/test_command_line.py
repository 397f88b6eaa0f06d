"""What people type, and the places that they write to, through the real programs."""

import json
import os
import resource
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from checkpoints import TEXT, save_checkpoint, tiny_config

QUICK = "--calibration text.txt --samples 4 --length 32 --bits 4 --recipe fast --no-report"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("typed"), tiny_config("llama", num_hidden_layers=1), torch.bfloat16)


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model_and_a_text(checkpoint, tmp_path, monkeypatch):
    shutil.copytree(checkpoint, tmp_path / "model")
    (tmp_path / "text.txt").write_text(TEXT[:1500])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{os.environ['CHMC_BIN']}:{os.environ['PATH']}")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def run(command, status=0, **options):
    result = subprocess.run(shlex.split(command), capture_output=True, text=True, check=False, **options)
    assert result.returncode == status, result.stderr
    return result


def names_in(folder):
    return {entry.name for entry in Path(folder).iterdir()}


def with_own_mounts(script, status=0):
    if subprocess.run(["unshare", "-Urm", "true"], check=False).returncode != 0:
        pytest.skip("this machine allows no mount namespace")
    return run(f"unshare -Urm sh -ec {shlex.quote(script)}", status)


GATE = "chmc-eval-ppl model --reference model --text text.txt"
QUANTIZE = f"chmc-quantize model {QUICK}"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{GATE} --max-kl 0,05", "a point for decimals"),
        (f"{GATE} --max-ratio 1,02", "a point for decimals"),
        (f"{GATE} --max-kl NaN", "--max-kl takes a decimal number"),
        (f"{GATE} --max-kl inf", "--max-kl takes a decimal number"),
        (f"{GATE} --max-kl ''", "--max-kl has an empty value"),
        (f"{GATE} --max-kl= 5", "--max-kl has an empty value"),
        (f"{GATE} --max-kl \u22121", "from 0 up"),
        (f"{GATE} --max-kl 1 --max-kl 2", "given 2 times"),
        (f"{GATE} --max-tokens 0x20", "whole number"),
        (f"{GATE} --max-tokens 16k", "1000 or 1024"),
        (f"{GATE} --max-tokens 99999999999999999999", "fewer digits"),
        (f"{GATE} --field --json", "--field has no value"),
        ("chmc-eval-ppl model --text text.txt --reference ''", "--reference has an empty value"),
        ("chmc-bpw model text.txt", "text.txt"),
        ("chmc-bpw model --bpw 2,5", "a point for decimals"),
        ("chmc-bpw model --calibration ''", "--calibration has an empty value"),
        ("chmc-bpw model --bits 4294967300", "fewer digits"),
        (f"{QUANTIZE} -o --force", "-o has no value"),
        (f"{QUANTIZE} -o -", "cannot be a pipe"),
        (f"{QUANTIZE} -output=out", "two hyphens"),
        (f"{QUANTIZE} -o out \u2014force", "typographic dash"),
        (f"{QUANTIZE} -o out --force=maybe", "true or false"),
        (f"{QUANTIZE} -o out --force=false --force", "both true and false"),
        (f"{QUANTIZE} --output=~/x", "did not expand the ~"),
        (f"{QUANTIZE} -o out --work-dir=~/x", "did not expand the ~"),
        (f"{QUANTIZE} -o x.safetensors", "x.gguf, x.chmc or a folder"),
        ("chmc-export model -o x.gguf/", "slash"),
        ("chmc-analyze model --text text.txt --instruments cone -o x.pdf", "HTML"),
    ],
)
def test_a_slip_is_refused_in_one_line(command, cause):
    stderr = run(command, status=2).stderr
    assert len(stderr.splitlines()) == 1 and cause in stderr
    assert names_in(".") == {"model", "text.txt"}


@pytest.mark.parametrize(("typed", "meant"), [("020", 20), ("1e2", 100), ("' 30\r'", 30), ("1_000", 1000)])
def test_a_count_is_read_as_meant(typed, meant):
    command = "chmc-eval-ppl model --text text.txt --json --max-tokens"
    assert run(f"{command} {typed}").stdout == run(f"{command} {meant}").stdout


def test_flags_take_values_and_lines_may_end_as_on_windows():
    assert not run("chmc-export model -o=out --json=false").stdout.startswith("{")
    run("chmc-export model -o out --force=no", status=2)
    assert run("chmc-export model -o out --force=true '--json\r'").stdout.startswith("{")
    run("chmc-export model -o 'out.gguf\r'")
    assert names_in(".") == {"model", "text.txt", "out", "out.gguf"}


def test_calibration_may_be_repeated_and_each_value_is_checked():
    run("chmc-bpw model --calibration text.txt --calibration text.txt")
    assert "did not expand" in run("chmc-bpw model --calibration text.txt --calibration=~/x", status=2).stderr


def test_the_current_folder_can_be_the_output():
    Path("here").mkdir()
    for force in ("", "--force"):
        run(f"chmc-export ../model -o . {force}", cwd="here")
    assert Path("here/model.safetensors").exists()


def test_a_mount_point_can_be_the_output():
    Path("disk/lost+found").mkdir(parents=True)
    Path("root/out").mkdir(parents=True)
    with_own_mounts(
        "mount --bind root root; mount -o remount,bind,ro root; mount --bind disk root/out;"
        f"{QUANTIZE} -o root/out; {QUANTIZE} -o root/out --force"
    )
    run(f"{QUANTIZE} -o plain")
    assert names_in("disk") == {"lost+found", *names_in("plain")}
    assert Path("disk/model.safetensors").read_bytes() == Path("plain/model.safetensors").read_bytes()


def test_a_mounted_file_is_refused_at_the_start():
    script = f"touch a out.gguf; mount --bind a out.gguf; {QUANTIZE} -o out.gguf --force"
    assert "mount its folder" in with_own_mounts(script, status=2).stderr


def test_the_output_is_on_disk_before_the_work_is_cleared():
    Path("log.c").write_text(
        """
        #include <stdio.h>
        #include <unistd.h>
        int fsync(int descriptor) {
          char link[64], path[4096] = "";
          snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
          readlink(link, path, sizeof path - 1);
          printf("synced %s %d %d\\n", path, access("out", F_OK) == 0, access("out.work", F_OK) == 0);
          return 0;
        }"""
    )
    run("gcc -shared -fPIC log.c -o log.so")
    lines = run(f"env LD_PRELOAD=./log.so {QUANTIZE} -o out").stdout.splitlines()
    synced = {(Path(line[7:-4]).name, line[-3:]) for line in lines if line.startswith("synced ")}
    assert synced >= {(name, "0 1") for name in ["out", *names_in("out")]} | {(Path.cwd().name, "1 1")}


def test_limits_on_memory_are_seen():
    assert "memory" in run(f"env SLURM_MEM_PER_NODE=300 {QUANTIZE} -o out", status=2).stderr
    config = json.loads(Path("model/config.json").read_text())
    Path("model/config.json").write_text(json.dumps(config | {"intermediate_size": 16384}))
    limit = 4 << 30
    stderr = run(
        f"{QUANTIZE} -o out --dry-run", 2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    ).stderr
    assert "this model needs about" in stderr


def test_the_version_names_the_build():
    library = next(Path(os.environ["CHMC_BIN"]).parent.glob("*/libchmc.so"))
    build = run(f"readelf -n {shlex.quote(str(library))}").stdout.split("Build ID: ")[1].split()[0]
    assert build in run("chmc-bpw --version").stdout
