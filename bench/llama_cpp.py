"""Our GGUF files beside llama-quantize's of the same sizes, both judged by llama.cpp."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from context import RECIPES, Context, Figures, Row
from gguf import GGUFReader
from steps import Command, Run, StepError, Steps

PRESETS = ["Q2_K", "IQ4_XS", "Q4_0", "Q3_K_M", "Q4_K_M", "Q5_K_M"]
PRESETS_FOR_EVERY_RECIPE = ["IQ4_XS", "Q4_K_M"]
K_TYPES = ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]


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
    return {
        "bpw": bits_per_weight(file),
        "file_mb": file.stat().st_size / 1e6,
        **{f"kl_{text}": kl_divergence(context, steps, file, made, text) for text in context.texts},
    }


def llama_quantize(context: Context, steps: Steps, preset: str, options: Command = ()) -> tuple[Path, Run, Run]:
    """The file, and the runs of llama-quantize and llama-imatrix."""
    f16, exported = context.f16_gguf()
    matrix, file = steps.folder / "imatrix.gguf", steps.folder / f"{preset}{'-pure' if options else ''}.gguf"
    tokens: Command = ["-f", context.calibration, "--ctx-size", context.length, "--chunks", context.samples]
    measured = steps.run("imatrix", ["llama-imatrix", "-m", f16, *tokens, "--no-ppl", "-o", matrix], matrix, [exported])
    made = steps.run(file.stem, ["llama-quantize", *options, "--imatrix", matrix, f16, file, preset], file, [measured])
    return file, made, measured


def size_of(context: Context, preset: str) -> Command:
    return ["--size", llama_quantize(context, context.shared, preset)[0].stat().st_size]


def our_file(context: Context, preset: str, recipe: str) -> tuple[Path, Run]:
    # `fast` races llama.cpp on as many tokens of the same text. The others are given none.
    text = context.given_text if recipe == "fast" else []
    options = [*size_of(context, preset), "--recipe", recipe, *text, *context.reuse]
    return context.quantize(Steps(context.folder / "gguf" / f"{preset}-{recipe}"), "gguf", options)


def gguf_rows(context: Context) -> Iterator[Row]:
    def theirs(preset: str, steps: Steps) -> Figures:
        return judge(context, steps, *llama_quantize(context, context.shared, preset)[:2])

    def ours(preset: str, recipe: str, steps: Steps) -> Figures:
        return judge(context, steps, *our_file(context, preset, recipe))

    for preset in PRESETS:
        baseline = f"{preset}-llama.cpp"
        yield Row(baseline, partial(theirs, preset), series="llama.cpp with an importance matrix")
        for recipe in RECIPES if preset in PRESETS_FOR_EVERY_RECIPE else ["default"]:
            yield Row(f"{preset}-{recipe}", partial(ours, preset, recipe), f"chmc {recipe}", baseline)


def type_rows(context: Context) -> Iterator[Row]:
    """One K type in every block and Q6_K in the embedding, from the same text: no plan, only the rounding."""

    def theirs(name: str, steps: Steps) -> Figures:
        options = ["--pure", "--token-embedding-type", "q6_k", "--output-tensor-type", "q6_k"]
        return judge(context, steps, *llama_quantize(context, context.shared, name, options)[:2])

    def ours(name: str, steps: Steps) -> Figures:
        options = ["--type", name, "--recipe", "fast", *context.given_text, *context.reuse]
        return judge(context, steps, *context.quantize(steps, "gguf", options))

    for name in K_TYPES:
        yield Row(f"{name}-llama.cpp", partial(theirs, name), series="llama.cpp with an importance matrix")
        yield Row(f"{name}-fast", partial(ours, name), "chmc fast", f"{name}-llama.cpp")


def gguf_speed_rows(context: Context) -> Iterator[Row]:
    def their_time(steps: Steps) -> Figures:
        runs = llama_quantize(context, steps, "IQ4_XS")[1:]
        return {"seconds": sum(run.seconds for run in runs), "peak_mib": max(run.peak_mib for run in runs)}

    def our_time(steps: Steps) -> Figures:
        options = [*size_of(context, "IQ4_XS"), "--recipe", "fast", *context.given_text]
        return context.quantize(steps, "gguf", options)[1].cost()

    def generation(preset: str, ours: bool, steps: Steps) -> Figures:
        file, made, *_ = (
            our_file(context, preset, "default") if ours else llama_quantize(context, context.shared, preset)
        )
        command: Command = ["llama-bench", "-m", file, "-p", 0, "-n", 128, "-o", "json"]
        return {"tokens_per_s": steps.run("generate", command, after=[made]).json()[0]["avg_ts"]}

    yield Row("IQ4_XS-llama.cpp", their_time)
    yield Row("IQ4_XS-fast", our_time, baseline="IQ4_XS-llama.cpp")
    for preset in PRESETS_FOR_EVERY_RECIPE:
        baseline = f"generate-{preset}-llama.cpp"
        yield Row(baseline, partial(generation, preset, False))
        yield Row(f"generate-{preset}", partial(generation, preset, True), baseline=baseline)
