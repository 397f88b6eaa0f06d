"""Runs and measures commands, and keeps each result so that a stopped benchmark goes on where it was."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

type Command = Sequence[str | int | float | Path]


class StepError(Exception):
    """A command failed, or did not print what was expected."""


@dataclass(frozen=True)
class Run:
    command: list[str]
    inputs: list[float]  # when each of the runs that made its input files ended
    ended: float
    seconds: float
    peak_mib: float
    stdout: str

    def json(self) -> Any:
        return json.loads(self.stdout)

    def cost(self) -> dict[str, float]:
        return {"seconds": self.seconds, "peak_mib": self.peak_mib}


def write_json(path: Path, value: object) -> None:
    unfinished = path.with_suffix(".unfinished")
    unfinished.write_text(json.dumps(value, indent=2) + "\n")
    unfinished.replace(path)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def measure(command: list[str], inputs: list[float], log: Path) -> Run:
    # A child's peak memory starts from its parent's, so a small program has to stand between.
    with NamedTemporaryFile("r") as peak_kib, log.open("w") as stderr:
        timed = ["time", "--format=%M", f"--output={peak_kib.name}", *command]
        started = time.perf_counter()
        result = subprocess.run(timed, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr, check=False)
        seconds = time.perf_counter() - started
        if result.returncode != 0:
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise StepError(f"{command[0]} ended with status {result.returncode}: {last_line} (see {log})")
        peak_mib = int(peak_kib.read()) / 1024
    return Run(command, inputs, time.time(), seconds, peak_mib, result.stdout.decode(errors="replace"))


class Steps:
    """A folder of measured commands, with their logs and the files that they made."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def run(self, name: str, command: Command, output: Path | None = None, after: Sequence[Run] = ()) -> Run:
        """Runs a command, unless the same one has run since the runs in `after`, and its output is still there."""
        words, inputs = [str(word) for word in command], [run.ended for run in after]
        record = self.folder / f"{name}.json"
        if record.exists():
            known = Run(**json.loads(record.read_text()))
            if (known.command, known.inputs) == (words, inputs) and (output is None or output.exists()):
                return known
            record.unlink()
        if output is not None:
            remove(output)
            remove(Path(f"{output}.work"))  # A resumed run would be timed as a whole one.
        print(f"{self.folder.name}: {name}", file=sys.stderr, flush=True)
        run = measure(words, inputs, self.folder / f"{name}.log")
        write_json(record, asdict(run))
        return run
