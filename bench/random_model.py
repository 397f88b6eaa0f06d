"""Writes a checkpoint with random weights in the shape of a known model, to measure time and memory on."""

import argparse
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

# family, width, MLP width, heads, key-value heads, vocabulary, tied head
SHAPES = {
    "small": ("llama", 512, 1536, 8, 2, 0, True),
    "qwen2.5-0.5b": ("qwen2", 896, 4864, 14, 2, 151936, True),
    "tinyllama": ("llama", 2048, 5632, 32, 4, 32000, False),
    "llama-3-8b": ("llama", 4096, 14336, 32, 8, 128256, False),
    "llama-3-70b": ("llama", 8192, 28672, 64, 8, 128256, False),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--blocks", type=int, required=True)
    parser.add_argument("--tokenizer", required=True, help="the model to take it from; the vocabulary grows to hold it")
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()

    family, width, mlp_width, heads, key_value_heads, vocabulary, tied = SHAPES[options.shape]
    tokenizer = AutoTokenizer.from_pretrained(options.tokenizer)
    config = AutoConfig.for_model(
        family,
        num_hidden_layers=options.blocks,
        hidden_size=width,
        intermediate_size=mlp_width,
        num_attention_heads=heads,
        num_key_value_heads=key_value_heads,
        vocab_size=max(vocabulary, len(tokenizer)),
        tie_word_embeddings=tied,
        max_position_embeddings=2048,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(options.output)
    tokenizer.save_pretrained(options.output)


if __name__ == "__main__":
    main()
