"""Our logits against those of transformers, for every family, before and after quantizing."""

import json

import pytest
import torch
from checkpoints import FAMILIES, TEXT, TOKENS, read_config, save_checkpoint, tiny_config, transformers_logits
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

SHORT = {"original_max_position_embeddings": 32}
YARN = {"rope_type": "yarn", "factor": 4.0} | SHORT
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0} | SHORT
WINDOW = {"use_sliding_window": True, "sliding_window": 8}


def longrope(pairs, name="longrope"):
    return {
        "type": name,
        "short_factor": [1 + pair / 10 for pair in range(pairs)],
        "long_factor": [2.0 + pair for pair in range(pairs)],
    }


# In the layout of transformers 4. Each is also read as the installed transformers rewrites it.
CONFIGS = {family: tiny_config(family) for family in FAMILIES} | {
    "biases-tied": tiny_config(
        "llama", attention_bias=True, mlp_bias=True, tie_word_embeddings=True, hidden_act="gelu"
    ),
    "rope-linear": tiny_config("llama", rope_scaling={"type": "linear", "factor": 3.0}),
    "rope-dynamic": tiny_config("llama", max_position_embeddings=32, rope_scaling={"type": "dynamic", "factor": 3.0}),
    "rope-llama3": tiny_config("llama", rope_theta=500000.0, rope_scaling=LLAMA3),
    "rope-yarn": tiny_config("qwen2", rope_scaling=YARN),
    "rope-yarn-tuned": tiny_config(
        "qwen3",
        rope_scaling=YARN | {"beta_fast": 4, "beta_slow": 0.5, "truncate": False, "mscale": 2.0, "mscale_all_dim": 0.5},
    ),
    "longrope-long": tiny_config("phi3", rope_scaling=longrope(8), **SHORT),
    "longrope-short-partial": tiny_config(
        "phi3", rope_scaling=longrope(6, "yarn"), original_max_position_embeddings=64, partial_rotary_factor=0.75
    ),
    "window-none": tiny_config("mistral", sliding_window=None),
    "window-off": tiny_config("qwen2", sliding_window=8, max_window_layers=0),
    "window-late": tiny_config("qwen2", max_window_layers=1, **WINDOW),
    "window-listed": tiny_config(
        "qwen3", layer_types=["sliding_attention", "full_attention"], attention_bias=True, **WINDOW
    ),
    "window-mistral-listed": tiny_config("mistral", layer_types=["full_attention", "sliding_attention"], head_dim=16),
    "ministral": tiny_config(
        "mistral", model_type="ministral", layer_types=["sliding_attention", "full_attention"], head_dim=16
    ),
    "window-without-rope": tiny_config("smollm3", no_rope_layers=[1, 0, 0, 1], **WINDOW),
    "window-phi3": tiny_config("phi3", sliding_window=8),
    "window-mixtral": tiny_config("mixtral", sliding_window=8, num_experts_per_tok=1),
    "tight-caps": tiny_config("gemma2", attn_logit_softcapping=1.0, final_logit_softcapping=2.0),
    "two-ropes": tiny_config(
        "gemma3_text", rope_theta=5e4, rope_local_base_freq=500.0, rope_scaling={"rope_type": "linear", "factor": 8.0}
    ),
    "two-ropes-yarn": tiny_config("gemma3_text", rope_scaling=YARN, original_max_position_embeddings=128),
    "plain-and-routed": tiny_config("qwen3_moe", mlp_only_layers=[0], norm_topk_prob=True, **WINDOW),
    "sparse-step": tiny_config("qwen3_moe", decoder_sparse_step=2),
    "keys-of-other-families": tiny_config("gpt2", hidden_act="silu", intermediate_size=8, rms_norm_eps=1.0),
    "unscaled-scores": tiny_config("gpt2", n_inner=96, scale_attn_weights=False, tie_word_embeddings=False),
}
VISION = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "image_size": 32,
}
MULTIMODAL = {
    "model_type": "gemma3",
    "text_config": tiny_config("gemma3_text"),
    "vision_config": VISION,
    "mm_tokens_per_image": 4,
}
WHOLE_MODELS = {family: tiny_config(family) for family in FAMILIES} | {"gemma3": MULTIMODAL}


@pytest.fixture
def our_logits(chmc, tmp_path):
    def logits(model):
        save_file({"tokens": TOKENS}, tmp_path / "tokens")
        chmc("logits", model, tmp_path / "tokens", tmp_path / "logits")
        return load_file(tmp_path / "logits")["logits"].clone()

    return logits


@pytest.fixture
def quantize(chmc, tmp_path):
    def run(model, name, *options):
        (tmp_path / "text.txt").write_text(TEXT)
        calibration = ["--calibration", tmp_path / "text.txt", "--samples", 8, "--length", 64]
        chmc("quantize", model, "-o", tmp_path / name, *calibration, "--no-report", "--threads", 1, *options)
        return tmp_path / name

    return run


def narrow_unless_routed(family, dtype):
    """transformers rounds unpacked experts to their scales' type even in an fp32 model, which would hide errors."""
    return torch.float32 if family in ("qwen3_moe", "mixtral") else dtype


def assert_same(ours, theirs):
    assert theirs.std() > 0.3
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


def divergence(original, changed):
    return (original.softmax(-1) * (original.log_softmax(-1) - changed.log_softmax(-1))).sum(-1).mean()


@pytest.mark.parametrize("name", CONFIGS)
def test_logits_in_both_config_layouts(name, our_logits, tmp_path):
    model = save_checkpoint(tmp_path / "model", CONFIGS[name])
    assert_same(our_logits(model), transformers_logits(model))
    (model / "config.json").write_text(json.dumps(CONFIGS[name]))
    assert_same(our_logits(model), transformers_logits(model))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_logits_of_a_sharded_checkpoint(dtype, our_logits, tmp_path):
    model = save_checkpoint(tmp_path / "model", tiny_config("qwen2"), dtype, max_shard_size="60KB")
    assert len(list(model.glob("*.safetensors"))) > 2
    assert_same(our_logits(model), transformers_logits(model))


@pytest.mark.parametrize("family", ["qwen3_moe", "mixtral"])
def test_logits_with_stacked_experts(family, our_logits, tmp_path):
    model = save_checkpoint(tmp_path / "model", tiny_config(family), torch.bfloat16, save_original_format=False)
    assert "model.layers.1.mlp.experts.gate_up_proj" in load_file(model / "model.safetensors")
    assert_same(our_logits(model), transformers_logits(model))


def test_logits_of_the_text_part_of_a_multimodal_checkpoint(our_logits, tmp_path):
    model = save_checkpoint(tmp_path / "model", MULTIMODAL)
    assert_same(our_logits(model), transformers_logits(model))


@pytest.mark.parametrize("name", [name for name in WHOLE_MODELS if name != "gpt2"])
def test_quantized_folder(name, our_logits, quantize, tmp_path):
    model = save_checkpoint(tmp_path / "model", WHOLE_MODELS[name], narrow_unless_routed(name, torch.bfloat16))
    # Half the layers at each width, so that a target which selects the wrong ones cannot go unnoticed.
    output = quantize(model, "out", "--bits", 8, "--group", 32, "--layer", r"layers\.1\.self_attn=int4-g64")
    assert len(read_config(output)["quantization_config"]["config_groups"]) == 2
    theirs = transformers_logits(output)
    assert_same(our_logits(output), theirs)
    assert divergence(transformers_logits(model), theirs) < 0.03
    assert AutoTokenizer.from_pretrained(output)(TEXT[:99]) == AutoTokenizer.from_pretrained(model)(TEXT[:99])


def test_an_fp32_model_spends_only_16_bits_on_a_scale(our_logits, quantize, tmp_path):
    model = save_checkpoint(tmp_path / "model", tiny_config("llama"), torch.float32)
    output = quantize(model, "out", "--bits", 4, "--group", 32)
    scales = [tensor for name, tensor in load_file(output / "model.safetensors").items() if name.endswith("_scale")]
    assert {scale.dtype for scale in scales} == {torch.bfloat16}
    assert_same(our_logits(output), transformers_logits(output))


@pytest.mark.parametrize("name", WHOLE_MODELS)
def test_chmc_file_and_its_export(name, chmc, our_logits, quantize, tmp_path):
    model = save_checkpoint(tmp_path / "model", WHOLE_MODELS[name], torch.bfloat16)
    stored = quantize(model, "out.chmc", "--bpw", 6, "--recipe", "fast")
    chmc("export", stored, "-o", tmp_path / "dense", "--type", "F32")
    theirs = transformers_logits(tmp_path / "dense")
    assert_same(our_logits(stored), theirs)
    assert divergence(transformers_logits(model), theirs) < 0.03


VARIANTS = {
    "planned": ("llama", {}, ["--bpw", 5.5]),
    "planned-experts": ("qwen3_moe", {"num_hidden_layers": 3, "mlp_only_layers": [1]}, ["--bpw", 6]),
    "packed-head": ("llama", {}, ["--bits", 4, "--group", 32, "--layer", "lm_head=int8-g32"]),
    "kept-layers": ("llama", {}, ["--bits", 4, "--group", 32, "--layer", r"layers\.0\.mlp=keep"]),
    "finer-experts": ("mixtral", {}, ["--bits", 4, "--layer", "experts=int8-row", "--layer", "lm_head=int4-g32"]),
    "only-experts": ("qwen3_moe", {}, ["--bits", 4, "--group", 0, "--layer", "self_attn=keep"]),
    "zero-points": ("llama", {}, ["--bpw", 4.5, "--zero-points"]),
    "odd-zero-points": ("llama", {"intermediate_size": 171}, ["--bits", 3, "--zero-points"]),
    "zero-points-beside-experts": ("mixtral", {}, ["--bits", 4, "--zero-points"]),
    "three-bits": ("llama", {}, ["--bits", 3, "--group", 32]),
    "odd-width": ("llama", {"intermediate_size": 171, "mlp_bias": True}, ["--bpw", 5]),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_folder_variants_load(name, our_logits, quantize, tmp_path):
    family, changes, options = VARIANTS[name]
    model = save_checkpoint(
        tmp_path / "model", tiny_config(family, **changes), narrow_unless_routed(family, torch.float16)
    )
    output = quantize(model, "out", "--recipe", "fast", *options)
    assert_same(our_logits(output), transformers_logits(output))


def test_a_default_folder_has_positive_scales_and_the_originals_norms(quantize, tmp_path):
    model = save_checkpoint(tmp_path / "model", tiny_config("qwen2"), torch.bfloat16)
    original = load_file(model / "model.safetensors")
    stored = load_file(quantize(model, "out") / "model.safetensors")
    scales = [tensor for name, tensor in stored.items() if name.endswith("_scale")]
    assert len(scales) == 14
    assert all((scale > 0).all() for scale in scales)
    assert all(stored[name].equal(tensor) for name, tensor in original.items() if tensor.ndim == 1)


def test_dense_experts_beside_packed_layers_are_refused(quantize, tmp_path):
    model = save_checkpoint(tmp_path / "model", tiny_config("mixtral"))
    with pytest.raises(AssertionError, match="cannot load dense experts"):
        quantize(model, "out", "--bits", 4, "--layer", "experts=keep")


@pytest.mark.parametrize(
    "weights",
    [
        {"num_bits": 4, "symmetric": True, "strategy": "group", "group_size": 32},
        {"num_bits": 4, "symmetric": False, "strategy": "group", "group_size": 32},
        {"num_bits": 3, "symmetric": False, "strategy": "group", "group_size": 64},
        {"num_bits": 8, "symmetric": False, "strategy": "channel"},
    ],
    ids=lambda weights: "-".join(map(str, weights.values())),
)
def test_folders_that_compressed_tensors_wrote(weights, our_logits, tmp_path):
    from compressed_tensors import ModelCompressor, QuantizationConfig
    from compressed_tensors.quantization import apply_quantization_config
    from compressed_tensors.quantization.utils import calculate_qparams

    model = AutoModelForCausalLM.from_pretrained(save_checkpoint(tmp_path / "model", tiny_config("llama")))
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=["lm_head"]))
    for layer in (module for module in model.modules() if hasattr(module, "weight_scale")):
        grouped = layer.weight.data.reshape(*layer.weight_scale.shape, -1)
        fitted = calculate_qparams(grouped.amin(-1), grouped.amax(-1), layer.quantization_scheme.weights)
        layer.weight_scale.data, layer.weight_zero_point.data = fitted
    compressor = ModelCompressor.from_pretrained_model(model, quantization_format="pack-quantized")
    compressor.compress_model(model)
    model.save_pretrained(tmp_path / "packed")
    compressor.update_config(str(tmp_path / "packed"))
    assert_same(our_logits(tmp_path / "packed"), transformers_logits(tmp_path / "packed"))
