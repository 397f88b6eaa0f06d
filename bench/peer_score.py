"""Scores a model in transformers, in fp32, on the windows of chmc-eval-ppl's default protocol."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def text_windows(tokenizer: Any, text: Path, window: int, max_tokens: int) -> list[list[int]]:
    # Cutting the text first keeps the tokenizer out of the timing; hardly a token is this long.
    ids = tokenizer(text.read_text(encoding="utf-8")[: 32 * max_tokens], add_special_tokens=False)["input_ids"]
    ids = ids[:max_tokens]
    start = [token for token in tokenizer("")["input_ids"][:1] if token == tokenizer.bos_token_id]
    step = window - len(start)
    windows = [start + ids[first : first + step] for first in range(0, len(ids), step)]
    return [tokens for tokens in windows if len(tokens) > 1]


def log_probabilities(model: Any, tokens: list[int]) -> Any:
    """Of the token after each but the last: [tokens - 1, vocabulary]."""
    return model(torch.tensor([tokens]), use_cache=False).logits[0, :-1].log_softmax(-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--reference", help="also report the KL divergence from this model")
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--window", type=int, required=True)
    parser.add_argument("--max-tokens", type=int, required=True)
    options = parser.parse_args()

    torch.set_grad_enabled(False)
    tokenizer = AutoTokenizer.from_pretrained(options.reference or options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    reference = options.reference and AutoModelForCausalLM.from_pretrained(options.reference, dtype=torch.float32)
    count, loss, divergence = 0, 0.0, 0.0
    for tokens in text_windows(tokenizer, options.text, options.window, options.max_tokens):
        predicted = log_probabilities(model, tokens)
        count += len(predicted)
        loss -= predicted.gather(1, torch.tensor(tokens[1:])[:, None]).sum().item()
        if options.reference:
            expected = log_probabilities(reference, tokens)
            divergence += (expected.exp() * (expected - predicted)).sum().item()
    result = {"tokens": count, "perplexity": math.exp(loss / count)}
    print(json.dumps(result | ({"kl": divergence / count} if options.reference else {})))


if __name__ == "__main__":
    main()
