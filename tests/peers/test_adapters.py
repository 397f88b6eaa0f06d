"""A LoRA adapter of the original model fits a default output, in PEFT and in llama.cpp."""

import re
import subprocess

import gguf
import pytest
import torch
from checkpoints import TEXT, TOKENS, save_checkpoint, tiny_config
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

RANK = 4
LAYERS = {
    "self_attn.q_proj": "attn_q",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


@pytest.fixture
def original(tmp_path):
    """With an adapter beside it. Qwen2's rows keep their order in GGUF."""
    folder = save_checkpoint(tmp_path / "model", tiny_config("qwen2"))
    torch.manual_seed(0)
    config = LoraConfig(r=RANK, lora_alpha=RANK, target_modules=list(LAYERS), init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(folder), config).save_pretrained(tmp_path / "adapter")
    (tmp_path / "text.txt").write_text(TEXT)
    return folder


def quantized(chmc, original, name, *options):
    output = original.with_name(name)
    calibration = ["--calibration", original.with_name("text.txt"), "--samples", 8, "--length", 64]
    chmc("quantize", original, "-o", output, *calibration, "--recipe", "fast", "--no-report", "--threads", 1, *options)
    return output


@torch.no_grad()
def test_in_peft(chmc, original):
    def logits(folder):
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        model(TOKENS)  # This unpacks the weights.
        return PeftModel.from_pretrained(model, original.with_name("adapter"))(TOKENS).logits

    wanted = logits(original)

    def error(name, *options):
        return (logits(quantized(chmc, original, name, "--bits", 8, *options)) - wanted).norm() / wanted.norm()

    assert error("plain") < 0.03
    assert error("rescaled", "--rescale") > 0.1


def test_in_llama_cpp(chmc, original, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "adapter.gguf", "qwen2")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, RANK)
    for name, tensor in load_file(tmp_path / "adapter" / "adapter_model.safetensors").items():
        block, layer, side = re.search(r"layers\.(\d+)\.(.*)\.(lora_[AB])", name).groups()
        writer.add_tensor(f"blk.{block}.{LAYERS[layer]}.weight.{side.lower()}", tensor.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    command = ["llama-perplexity", "--lora", "adapter.gguf", "-c", "64", "--chunks", "4", "-t", "1"]
    command += ["--kl-divergence-base", "logits"]
    chmc("export", original, "-o", tmp_path / "exact.gguf")
    subprocess.run([*command, "-m", "exact.gguf", "-f", "text.txt"], cwd=tmp_path, capture_output=True, check=True)

    def divergence(name, *options):
        file = quantized(chmc, original, name, "--type", "Q8_0", *options)
        printed = subprocess.check_output([*command, "-m", file, "--kl-divergence"], cwd=tmp_path, text=True)
        return float(re.search(r"Mean\s+KLD:\s+(\S+)", printed)[1])

    assert divergence("plain.gguf") < 0.001
    assert divergence("rescaled.gguf", "--rescale") > 0.005
