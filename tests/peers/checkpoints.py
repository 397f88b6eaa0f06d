"""Tiny random checkpoints, made and run by transformers."""

import copy
import json

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

VOCABULARY = 320
TEXT = " ".join(f"The {n}th quick brown fox jumps over {n * n} lazy dogs, and then it rests." for n in range(200))
TOKENS = torch.randint(VOCABULARY, (2, 48), generator=torch.Generator().manual_seed(0))

COMMON = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None}
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}
# Whatever is not named here is left to the family's defaults, which are thereby compared too.
FAMILIES = {
    "llama": SIZES,
    "mistral": SIZES | {"sliding_window": 8},
    "qwen2": SIZES,
    "qwen3": SIZES | {"head_dim": 32},
    "smollm3": SIZES | {"num_hidden_layers": 4},
    "phi3": SIZES,
    "gemma": SIZES | {"head_dim": 32, "hidden_act": "gelu"},
    "gemma2": SIZES | {"head_dim": 32, "query_pre_attn_scalar": 24, "sliding_window": 8},
    "gemma3_text": SIZES
    | {"head_dim": 32, "query_pre_attn_scalar": 24, "sliding_window": 8, "sliding_window_pattern": 2},
    "qwen3_moe": SIZES | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64},
    "mixtral": SIZES | {"num_local_experts": 4},
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 128},
}


def tiny_config(family, **changes):
    return {"model_type": family} | COMMON | FAMILIES[family] | changes


def save_tokenizer(folder):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|endoftext|>").save_pretrained(folder)


@torch.no_grad()
def randomise(model):
    """Makes every layer matter: outputs of the order of 1, and norms and biases away from their neutral values."""
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        parameter.copy_(parameter + 0.2 * noise if parameter.ndim == 1 else noise / parameter.shape[-1] ** 0.5)


def save_checkpoint(folder, config, dtype=torch.float32, **saving):
    """Saves a model as transformers does, with its config in the current layout."""
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**copy.deepcopy(config)))
    randomise(model)
    model.to(dtype).save_pretrained(folder, **saving)
    save_tokenizer(folder)
    return folder


def read_config(folder):
    return json.loads((folder / "config.json").read_text())


@torch.no_grad()
def transformers_logits(folder, tokens=TOKENS):
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model(tokens).logits
