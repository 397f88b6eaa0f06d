"""The set-up on a machine with no conda client, against a release of micromamba on a local server."""

import hashlib
import os
import platform
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from threading import Thread

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"
ASSET = "micromamba-linux-" + platform.machine().replace("x86_64", "64")
# Records its verb and last argument, and prints as the real one does.
CLIENT = b'#!/bin/bash\necho "$1 ${*: -1}" >>"$XDG_CACHE_HOME/calls"; mkdir -p "$4/conda-meta"; echo Transaction\n'


@pytest.fixture
def environment(tmp_path: Path) -> Iterator[dict[str, str]]:
    (tmp_path / ASSET).write_bytes(CLIENT)
    (tmp_path / f"{ASSET}.sha256").write_text(hashlib.sha256(CLIENT).hexdigest())
    (tmp_path / "bin").mkdir()
    for name in ["chmod", "curl", "dirname", "flock", "mkdir", "mv", "realpath", "rm", "sha256sum", "uname"]:
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield {
            "PATH": str(tmp_path / "bin"),
            "XDG_CACHE_HOME": str(tmp_path),
            "CHMC_MICROMAMBA_URL": f"http://127.0.0.1:{server.server_port}",
        }
        server.shutdown()


def set_up(environment: dict[str, str], package: str) -> subprocess.Popen[str]:
    command = 'source "$0"; conda_packages "$cache/some env" "$1"'
    return subprocess.Popen(
        [shutil.which("bash"), "-c", command, SCRIPTS / "environment.sh", package],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_creates_once_and_updates_after_a_change(environment: dict[str, str], tmp_path: Path) -> None:
    for package in ["old", "old", "new"]:
        for process in [set_up(environment, package) for _ in range(3)]:
            stdout, stderr = process.communicate()
            assert (process.returncode, stdout) == (0, ""), stderr
    assert (tmp_path / "calls").read_text().splitlines() == ["create old", "install new"]


def test_keeps_no_download_with_the_wrong_checksum(environment: dict[str, str], tmp_path: Path) -> None:
    (tmp_path / ASSET).write_bytes(CLIENT + b"\n")
    process = set_up(environment, "any")
    assert "does not match its published SHA-256" in process.communicate()[1]
    assert process.returncode == 1
    assert list((tmp_path / "chmc/bin").iterdir()) == []


def test_run_names_the_tools_before_any_set_up(tmp_path: Path) -> None:
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    result = subprocess.run([SCRIPTS / "run.sh", "quantise"], env=variables, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert "chmc-quantize" in result.stderr
    assert list(tmp_path.iterdir()) == []
