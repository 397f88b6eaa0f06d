"""The `speed` and `memory` suites."""

from collections.abc import Iterator
from functools import partial

from context import OUTPUTS, PEERS_BPW, RECIPES, Context, Figures, Row, script
from llama_cpp import gguf_speed_rows
from steps import Command, Steps, remove


def cost_of(command: Command, steps: Steps) -> Figures:
    return steps.run("run", command).cost()


def quantize(context: Context, kind: str, options: Command, steps: Steps) -> Figures:
    return context.quantize(steps, kind, options)[1].cost()


def quantize_random(context: Context, shape: str, blocks: int, kind: str, recipe: str, steps: Steps) -> Figures:
    model = context.random_model(shape, blocks)
    memory = "22GiB" if shape == "llama-3-70b" else "12GiB"
    # Sampling needs the whole model, so `best` goes without its extra samples.
    options = ["--recipe", recipe, "--set", "extra_samples=0", "--max-memory", memory, *context.given_text]
    output, made = context.quantize(steps, kind, options, model)
    remove(output)
    return made.cost()


def quantize_rows(context: Context) -> Iterator[Row]:
    yield Row("llm-compressor", lambda steps: context.quantize_by_peer(steps, "llm-compressor")[1].cost())
    for kind in OUTPUTS:
        for recipe in RECIPES:
            options: Command = ["--bpw", PEERS_BPW, "--recipe", recipe, *context.given_text]
            yield Row(f"{kind}-{recipe}", partial(quantize, context, kind, options), baseline="llm-compressor")
    # Its time over that of hf-fast is what sampling the text costs.
    sampled: Command = [
        "--bpw",
        PEERS_BPW,
        "--recipe",
        "fast",
        "--samples",
        context.samples,
        "--length",
        context.length,
    ]
    yield Row("hf-fast-no-text", partial(quantize, context, "hf", sampled), baseline="hf-fast")
    study: Command = ["--recipe", "study", "--calibration", context.calibration]
    yield Row("chmc-study", partial(quantize, context, "chmc", study))


def evaluation_rows(context: Context) -> Iterator[Row]:
    text = context.texts["wiki"]
    arguments: Command = [context.model, "--text", text, *context.windows]
    ours = ["chmc-eval-ppl", *arguments, "--device", context.device]

    def llama_perplexity(steps: Steps) -> Figures:
        return cost_of(["llama-perplexity", "-m", context.f16_gguf()[0], "-f", text, *context.llama_windows], steps)

    yield Row("eval-transformers", partial(cost_of, [*script("peer_score.py"), *arguments]))
    yield Row("eval", partial(cost_of, ours), baseline="eval-transformers")
    yield Row("eval-llama.cpp", llama_perplexity)
    yield Row(
        "eval-llama.cpp-protocol", partial(cost_of, [*ours, "--protocol", "llama.cpp"]), baseline="eval-llama.cpp"
    )


def speed_rows(context: Context) -> Iterator[Row]:
    yield from quantize_rows(context)
    yield from gguf_speed_rows(context)
    yield from evaluation_rows(context)
    yield Row("bpw", partial(cost_of, ["chmc-bpw", context.model]))
    yield Row("export", lambda _: context.f16_gguf()[1].cost())
    for shape, blocks in [("qwen2.5-0.5b", 24), ("tinyllama", 22), ("llama-3-8b", 2)]:
        for recipe in ["fast", "default"]:
            yield Row(f"{shape}-{blocks}-{recipe}", partial(quantize_random, context, shape, blocks, "hf", recipe))


def memory_rows(context: Context) -> Iterator[Row]:
    for kind in OUTPUTS:
        for recipe in RECIPES:
            shallow = f"{kind}-{recipe}-4"
            yield Row(shallow, partial(quantize_random, context, "small", 4, kind, recipe))
            yield Row(
                f"{kind}-{recipe}-40", partial(quantize_random, context, "small", 40, kind, recipe), baseline=shallow
            )
    for shape, blocks in [("llama-3-8b", 2), ("llama-3-70b", 1)]:
        for kind in OUTPUTS:
            for recipe in ["fast", "default"]:
                yield Row(
                    f"{shape}-{blocks}-{kind}-{recipe}", partial(quantize_random, context, shape, blocks, kind, recipe)
                )
