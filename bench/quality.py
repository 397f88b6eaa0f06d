"""The suites that measure KL in our own formats: `quality` for Hugging Face folders, and `chmc` for .chmc files."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from context import PEERS_BPW, RECIPES, Context, Figures, Row, script
from steps import Command, Run, Steps


def score(context: Context, steps: Steps, judge: Command, model: Path, made: Run) -> Figures:
    command = [*judge, model, "--reference", context.model, *context.windows]
    figures = {
        f"kl_{name}": steps.run(name, [*command, "--text", text], after=[made]).json()["kl"]
        for name, text in context.texts.items()
    }
    return figures | {"kl_mean": sum(figures.values()) / len(figures)}


def folder_rows(context: Context) -> Iterator[Row]:
    """Every folder is loaded and scored by transformers."""
    judge = script("peer_score.py")

    def theirs(peer: str, steps: Steps) -> Figures:
        model, made = context.quantize_by_peer(steps, peer)
        return {"bpw": PEERS_BPW, **score(context, steps, judge, model, made), **made.cost()}

    def ours(options: Command, steps: Steps) -> Figures:
        model, made = context.quantize(steps, "hf", ["--bpw", PEERS_BPW, *options])
        return {"bpw": made.json()["bpw"], **score(context, steps, judge, model, made), **made.cost()}

    for peer in ["llm-compressor", "llm-compressor-best", "auto-round"]:
        yield Row(peer, partial(theirs, peer), series=peer)
    for recipe in RECIPES:
        baseline = "auto-round" if recipe == "best" else "llm-compressor-best"
        yield Row(recipe, partial(ours, ["--recipe", recipe, *context.given_text]), f"chmc {recipe}", baseline)
    yield Row("default-no-text", partial(ours, []), "chmc default, no text", "llm-compressor-best")


def chmc_rows(context: Context) -> Iterator[Row]:
    judge = ["chmc-eval-ppl", "--json", "--device", context.device]

    def ours(bpw: float, steps: Steps) -> Figures:
        model, made = context.quantize(steps, "chmc", ["--bpw", bpw, *context.given_text, *context.reuse])
        size = {"bpw": made.json()["bpw"], "file_mb": model.stat().st_size / 1e6}
        return size | score(context, steps, judge, model, made)

    for bpw in [2, 2.5, 3, 3.5, PEERS_BPW, 5, 6]:
        yield Row(f"{bpw}-bits", partial(ours, bpw), series=".chmc, default recipe")
