"""GGUF files against transformers, the gguf package and llama.cpp's programs."""

import json
import shutil
import subprocess

import gguf
import numpy as np
import pytest
import torch
from checkpoints import FAMILIES, TEXT, save_checkpoint, tiny_config, transformers_logits
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast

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


def test_llama_cpp_gives_the_ids_of_a_real_tokenizer(chmc, tmp_path, real_tokenizer):
    peer = PreTrainedTokenizerFast.from_pretrained(real_tokenizer)
    folder = save_checkpoint(tmp_path / "model", tiny_config("llama", vocab_size=len(peer), tie_word_embeddings=True))
    shutil.copytree(real_tokenizer, folder, dirs_exist_ok=True)
    file = tmp_path / "model.gguf"
    chmc("export", folder, "-o", file)
    text = TEXT[:300] + "\n\n    def f(x):\treturn 3.14159  # it's café, 量子化 😀<|endoftext|>"
    if peer.chat_template:
        text = peer.apply_chat_template([{"role": "user", "content": text}], tokenize=False, add_generation_prompt=True)
    ids = subprocess.check_output(["llama-tokenize", "-m", file, "-p", text, "--ids", "--log-disable"])
    assert json.loads(ids) == peer.encode(text)


def random_blocks(kind, count):
    """Random bytes, of which those blocks are kept that decode to moderate numbers."""
    blocks = np.random.default_rng(0).integers(256, size=(40 * count, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    with np.errstate(all="ignore"):
        moderate = np.abs(gguf.dequantize(blocks, kind)).max(axis=1) < 1e4
    return blocks[moderate][:count]


def test_reads_the_types_and_shards_of_other_writers(chmc, tmp_path):
    kinds = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "TQ1_0", "TQ2_0", "MXFP4"]
    config = tiny_config("qwen2", hidden_size=32, intermediate_size=256, num_hidden_layers=len(kinds))
    chmc("export", save_checkpoint(tmp_path / "original", config), "-o", tmp_path / "ours.gguf")
    ours = gguf.GGUFReader(tmp_path / "ours.gguf")
    writer = gguf.GGUFWriter(tmp_path / "theirs.gguf", "qwen2", split_max_tensors=50, small_first_shard=True)
    for key, field in ours.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, field.contents(), *field.types)
    tensors = {tensor.name: (tensor.data, None) for tensor in ours.tensors}
    expected = {}
    for block, name in enumerate(kinds):
        kind = gguf.GGMLQuantizationType[name]
        rows = random_blocks(kind, 32 * 256 // gguf.GGML_QUANT_SIZES[kind][0]).reshape(32, -1)
        tensors[f"blk.{block}.ffn_down.weight"] = rows, kind
        expected[f"model.layers.{block}.mlp.down_proj.weight"] = gguf.dequantize(rows, kind)
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    chmc("export", tmp_path / "theirs.gguf", "-o", tmp_path / "rebuilt", "--type", "F32")
    rebuilt = load_file(tmp_path / "rebuilt" / "model.safetensors")
    for name, values in expected.items():
        np.testing.assert_allclose(rebuilt[name], values, rtol=1e-6, err_msg=name)
