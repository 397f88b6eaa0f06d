"""Real MPI workers on this machine, against a single process."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from checkpoints import TEXT, save_checkpoint, tiny_config

# This launcher opens no port, and the workers talk through shared memory and loopback alone.
PORTLESS = ("mpiexec.gforker",)
# Only the usual one reports a killed worker. It listens on every interface, so it gets a network with just loopback.
ISOLATED = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec mpiexec "$@"', "sh")
LOOPBACK = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
SMALL = ["--samples", 16, "--length", 64, "--threads", 1, "--device", "cpu", "--json"]
PATIENCE = 300  # seconds, after which a job counts as hung

pytestmark = pytest.mark.skipif(not shutil.which(PORTLESS[0]), reason="MPICH is not installed")


@pytest.fixture
def launch(tmp_path):
    """Starts workers in tmp_path. Each notes its process id in pid-RANK, and first runs the shell code `before`."""
    jobs = []

    def start(count, *arguments, before=":", launcher=PORTLESS):
        shell = ["sh", "-c", f'echo $$ > pid-$PMI_RANK; {before}; exec "$@"', "sh"]
        tool = Path(os.environ["CHMC_BIN"]).resolve() / "chmc-quantize"
        command = map(str, [*launcher, "-n", count, *shell, tool, *arguments, "--mpi"])
        pipe = subprocess.PIPE
        jobs.append(
            subprocess.Popen(
                list(command), cwd=tmp_path, env=os.environ | LOOPBACK, stdout=pipe, stderr=pipe, text=True
            )
        )
        return jobs[-1]

    yield start
    for job in jobs:
        job.terminate()
        job.wait()


def finish(job):
    output, messages = job.communicate(timeout=PATIENCE)
    assert job.returncode == 0, messages
    return json.loads(output), messages


def failure(job):
    output, messages = job.communicate(timeout=PATIENCE)
    assert job.returncode != 0
    return output + messages


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("model"), tiny_config("llama", num_hidden_layers=8))


@pytest.mark.parametrize(
    ("family", "name", "count", "options"),
    [
        ("qwen2", "folder", 2, []),
        ("qwen2", "x.chmc", 2, ["--bpw", 4]),
        # The gradient pass of this recipe has four windows, so one worker has none.
        ("mixtral", "x.chmc", 5, ["--bpw", 4, "--recipe", "fast", "--set", "gradient_tokens=256"]),
    ],
)
def test_workers_match_one_process(chmc, launch, tmp_path, family, name, count, options):
    source = save_checkpoint(tmp_path / "model", tiny_config(family))
    one = json.loads(chmc("quantize", source, "-o", tmp_path / "one" / name, *SMALL, *options))
    several, _ = finish(launch(count, source, "-o", f"several/{name}", *SMALL, *options))

    for key in ("name", "grid", "tokens"):
        assert [layer[key] for layer in several["layers"]] == [layer[key] for layer in one["layers"]]
    if options:
        assert 3.97 < several["bpw"] <= 4
    else:
        assert several["bpw"] == one["bpw"]
    # With experts, rounding flips some tokens' routes, and the KL varies by a tenth between seeds.
    assert several["kl"] == pytest.approx(one["kl"], rel=0.15 if family == "mixtral" else 0.05)
    assert [entry.name for entry in (tmp_path / "several").iterdir()] == [name]


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_worker_ends_the_job_which_then_resumes(launch, tmp_path, model, victim):
    if subprocess.run([*ISOLATED, "--version"], capture_output=True, check=False).returncode != 0:
        pytest.skip("a network namespace cannot be made here")
    options = [model, *SMALL, "--bpw", 4, "--no-report", "-o"]
    finish(launch(2, *options, "unbroken.chmc"))

    job = launch(2, *options, "x.chmc", launcher=ISOLATED)
    while not list(tmp_path.glob("x.chmc.worker-1-of-2/*/bookmark")):
        assert job.poll() is None
        time.sleep(0.002)
    os.kill(int((tmp_path / f"pid-{victim}").read_text()), signal.SIGKILL)
    assert "Killed" in failure(job)
    assert not (tmp_path / "x.chmc").exists()

    _, messages = finish(launch(2, *options, "x.chmc"))
    assert messages.count("going on after block") == 1
    assert (tmp_path / "x.chmc").read_bytes() == (tmp_path / "unbroken.chmc").read_bytes()


def test_one_workers_error_ends_the_job(launch, tmp_path, model):
    (tmp_path / "text.txt").write_text(TEXT)
    (tmp_path / "elsewhere").mkdir()
    options = [model, "-o", "out", *SMALL, "--calibration", "text.txt"]
    apart = '[ "$PMI_RANK" = 0 ] || cd elsewhere'
    assert "worker 1 of 2: cannot read" in failure(launch(2, *options, before=apart))

    (tmp_path / "elsewhere" / "text.txt").write_text(TEXT[::-1])
    assert "differ from those of worker 0" in failure(launch(2, *options, before=apart))


def test_fewer_windows_than_workers_are_refused(launch, model):
    assert "2 workers need a calibration window each" in failure(launch(2, model, "-o", "out", "--samples", 1))
