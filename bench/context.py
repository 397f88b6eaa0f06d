"""What the suites share: the settings, the shape of a table's row, and the commands that several of them run."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from steps import Command, Run, Steps

type Figures = dict[str, float]

RECIPES = ["fast", "default", "best"]
OUTPUTS = {"hf": "model", "gguf": "model.gguf", "chmc": "model.chmc"}
PEERS_BPW = 4.25  # 4 bits, and a 16-bit scale for 64 weights


@dataclass(frozen=True)
class Row:
    name: str
    measure: Callable[[Steps], Figures]
    series: str = ""  # the line of the plot that it is on
    baseline: str = ""  # the row that it is compared with


def script(name: str) -> Command:
    return [sys.executable, Path(__file__).with_name(name)]


@dataclass(frozen=True)
class Context:
    model: str
    calibration: Path
    texts: dict[str, Path]
    samples: int
    length: int
    window: int
    max_tokens: int
    device: str
    folder: Path

    @property
    def shared(self) -> Steps:
        return Steps(self.folder / "shared")

    @property
    def given_text(self) -> Command:
        return ["--calibration", self.calibration, "--samples", self.samples, "--length", self.length]

    @property
    def reuse(self) -> Command:
        """For runs that are not timed."""
        return ["--work-dir", self.shared.folder / "work"]

    @property
    def windows(self) -> Command:
        return ["--window", self.window, "--max-tokens", self.max_tokens]

    @property
    def llama_windows(self) -> Command:
        return ["--ctx-size", self.window, "--chunks", self.max_tokens // self.window]

    def quantize(self, steps: Steps, kind: str, options: Command, model: str | Path | None = None) -> tuple[Path, Run]:
        output = steps.folder / OUTPUTS[kind]
        command: Command = ["chmc-quantize", model or self.model, "-o", output, *options, "--device", self.device]
        return output, steps.run("quantize", [*command, "--no-report", "--json"], output)

    def quantize_by_peer(self, steps: Steps, peer: str) -> tuple[Path, Run]:
        output = steps.folder / OUTPUTS["hf"]
        command = [*script("peer_quantize.py"), peer, self.model, *self.given_text, "-o", output]
        return output, steps.run("quantize", command, output)

    def f16_gguf(self) -> tuple[Path, Run]:
        output = self.shared.folder / "f16.gguf"
        return output, self.shared.run("f16", ["chmc-export", self.model, "-o", output, "--type", "F16"], output)

    def random_model(self, shape: str, blocks: int) -> Path:
        output = self.shared.folder / f"{shape}-{blocks}"
        command = [*script("random_model.py"), shape, "--blocks", blocks, "--tokenizer", self.model, "-o", output]
        self.shared.run(output.name, command, output)
        return output
