"""The `gguf` suite: our files beside llama-quantize's of the same sizes, both judged by llama.cpp."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from context import RECIPES, Context, Figures, Row
from gguf import GGUFReader
from steps import Command, Run, StepError, Steps

PRESETS = ["Q2_K", "IQ4_XS", "Q4_0", "Q3_K_M", "Q4_K_M", "Q5_K_M"]
PRESETS_FOR_EVERY_RECIPE = ["IQ4_XS", "Q4_K_M"]


def bits_per_weight(file: Path) -> float:
    layers = [tensor for tensor in GGUFReader(file).tensors if tensor.name.startswith("blk.") and len(tensor.shape) > 1]
    return float(8 * sum(layer.n_bytes for layer in layers) / sum(layer.n_elements for layer in layers))


def kl_divergence(context: Context, steps: Steps, file: Path, made: Run, text: str) -> float:
    f16, exported = context.f16_gguf()
    logits = context.shared.folder / f"{text}.logits"
    command = ["llama-perplexity", *context.llama_windows, "--kl-divergence-base", logits]
    saved = context.shared.run(logits.name, [*command, "-m", f16, "-f", context.texts[text]], logits, [exported])
    found = re.search(
        r"Mean\s+KLD:\s+(\S+)", steps.run(text, [*command, "-m", file, "--kl-divergence"], after=[made, saved]).stdout
    )
    if found is None:
        raise StepError(f"llama-perplexity printed no mean KLD for {file}; it needs a text of two windows or more")
    return float(found[1])


def judge(context: Context, steps: Steps, file: Path, made: Run) -> Figures:
    speed = steps.run("generate", ["llama-bench", "-m", file, "-p", 0, "-n", 128, "-o", "json"], after=[made])
    return {
        "bpw": bits_per_weight(file),
        "file_mb": file.stat().st_size / 1e6,
        **{f"kl_{text}": kl_divergence(context, steps, file, made, text) for text in context.texts},
        "tokens_per_s": speed.json()[0]["avg_ts"],
    }


def llama_quantize(context: Context, preset: str) -> tuple[Path, Run, Run]:
    """The file, and the runs of llama-imatrix and llama-quantize."""
    shared = context.shared
    f16, exported = context.f16_gguf()
    matrix, file = shared.folder / "imatrix.gguf", shared.folder / f"{preset}.gguf"
    tokens: Command = ["-f", context.calibration, "--ctx-size", context.length, "--chunks", context.samples]
    measured = shared.run(
        "imatrix", ["llama-imatrix", "-m", f16, *tokens, "--no-ppl", "-o", matrix], matrix, [exported]
    )
    made = shared.run(preset, ["llama-quantize", "--imatrix", matrix, f16, file, preset], file, [measured])
    return file, measured, made


def gguf_rows(context: Context) -> Iterator[Row]:
    def theirs(preset: str, steps: Steps) -> Figures:
        file, measured, made = llama_quantize(context, preset)
        cost = {"seconds": measured.seconds + made.seconds, "peak_mib": max(measured.peak_mib, made.peak_mib)}
        return judge(context, steps, file, made) | cost

    def ours(preset: str, recipe: str, steps: Steps) -> Figures:
        size = llama_quantize(context, preset)[0].stat().st_size
        # `fast` races llama.cpp on as many tokens of the same text. The others are given none.
        text = context.given_text if recipe == "fast" else []
        file, made = context.quantize(steps, "gguf", ["--size", size, "--recipe", recipe, *text])
        return judge(context, steps, file, made) | made.cost()

    for preset in PRESETS:
        baseline = f"{preset}-llama.cpp"
        yield Row(baseline, partial(theirs, preset), series="llama.cpp with an importance matrix")
        for recipe in RECIPES if preset in PRESETS_FOR_EVERY_RECIPE else ["default"]:
            yield Row(f"{preset}-{recipe}", partial(ours, preset, recipe), f"chmc {recipe}", baseline)
