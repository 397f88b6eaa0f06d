"""A GGUF file turned back into a folder is, to transformers, the model that it was made from."""

import pytest
import torch
from checkpoints import FAMILIES, TEXT, save_checkpoint, tiny_config, transformers_logits
from tokenizers import Tokenizer
from transformers import AutoTokenizer

SHORT = {"original_max_position_embeddings": 32}
CONFIGS = {family: tiny_config(family) for family in FAMILIES} | {
    "mistral": tiny_config("mistral", sliding_window=None),
    "qwen3_moe": tiny_config("qwen3_moe", norm_topk_prob=True),
    "rope-llama3": tiny_config(
        "llama",
        rope_scaling={"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0} | SHORT,
    ),
    "rope-yarn": tiny_config("qwen2", rope_scaling={"rope_type": "yarn", "factor": 4.0} | SHORT),
    "longrope-partial": tiny_config(
        "phi3",
        rope_scaling={"type": "longrope", "short_factor": [1.5] * 6, "long_factor": [4.0] * 6},
        partial_rotary_factor=0.75,
        **SHORT,
    ),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_round_trip(chmc, tmp_path, name):
    original = save_checkpoint(tmp_path / "original", CONFIGS[name])
    rebuilt = tmp_path / "rebuilt"
    chmc("export", original, "-o", tmp_path / "model.gguf")
    chmc("export", tmp_path / "model.gguf", "-o", rebuilt)
    torch.testing.assert_close(transformers_logits(rebuilt), transformers_logits(original), atol=1e-4, rtol=0)
    text = TEXT[:300] + "<|endoftext|> é"
    expected = Tokenizer.from_file(str(original / "tokenizer.json")).encode(text).ids
    assert Tokenizer.from_file(str(rebuilt / "tokenizer.json")).encode(text).ids == expected
    assert AutoTokenizer.from_pretrained(rebuilt).decode(expected) == text
