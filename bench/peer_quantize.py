"""Quantizes a model with one peer at 4 bits, symmetric, in groups of 64, into a compressed-tensors folder."""

import argparse
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

BITS = 4
GROUP = 64


def calibration_windows(tokenizer: Any, text: Path, samples: int, length: int) -> list[list[int]]:
    """The windows that chmc-quantize takes for the same --samples and --length."""
    ids = tokenizer(text.read_text(encoding="utf-8"), add_special_tokens=False)["input_ids"]
    stride = len(ids) // samples
    return [ids[index * stride : index * stride + length] for index in range(samples)]


def run_llm_compressor(
    model: Any, tokenizer: Any, windows: list[list[int]], output: Path, observer: str | None
) -> None:
    from datasets import Dataset
    from llmcompressor import oneshot
    from llmcompressor.modifiers.quantization import GPTQModifier

    weights: dict[str, Any] = {
        "num_bits": BITS,
        "type": "int",
        "symmetric": True,
        "strategy": "group",
        "group_size": GROUP,
    }
    if observer:
        weights["observer"] = observer
    recipe = GPTQModifier(config_groups={"all": {"targets": ["Linear"], "weights": weights}}, ignore=["lm_head"])
    data = Dataset.from_dict({"input_ids": windows, "attention_mask": [[1] * len(window) for window in windows]})
    oneshot(
        model=model,
        processor=tokenizer,
        dataset=data,
        recipe=recipe,
        max_seq_length=len(windows[0]),
        num_calibration_samples=len(windows),
    )
    model.save_pretrained(output, save_compressed=True)
    tokenizer.save_pretrained(output)


def run_auto_round(model: Any, tokenizer: Any, windows: list[list[int]], output: Path) -> None:
    from auto_round import AutoRound

    rounder = AutoRound(
        model,
        tokenizer,
        scheme="W4A16",
        group_size=GROUP,
        dataset=[torch.tensor([window]) for window in windows],
        nsamples=len(windows),
        seqlen=len(windows[0]),
        iters=200,
        batch_size=1,
        amp=False,
        device_map="cpu",
        enable_torch_compile=False,
    )
    # Its rounded weights are saved densely, so that no exporter stands between them and the score.
    rounded, _ = rounder.quantize()
    dense = AutoModelForCausalLM.from_config(model.config, dtype=torch.float32)
    dense.load_state_dict(rounded.state_dict(), strict=False)
    dense.save_pretrained(output)
    tokenizer.save_pretrained(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["llm-compressor", "llm-compressor-best", "auto-round"])
    parser.add_argument("model")
    parser.add_argument("--calibration", type=Path, required=True)
    parser.add_argument("--samples", type=int, default=32)
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    windows = calibration_windows(tokenizer, options.calibration, options.samples, options.length)
    if options.peer == "auto-round":
        run_auto_round(model, tokenizer, windows, options.output)
    else:
        observer = "imatrix_mse" if options.peer == "llm-compressor-best" else None
        run_llm_compressor(model, tokenizer, windows, options.output, observer)


if __name__ == "__main__":
    main()
