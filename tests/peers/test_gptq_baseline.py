"""The study's GPTQ baseline, against GPTQ as its paper states it, on activations from transformers."""

import pytest
import torch
from checkpoints import TEXT, save_checkpoint, tiny_config
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

GROUP = 128
TOKENS = 512


def plain_gptq(weights, inputs, damping=0.05):
    """GPTQModel's symmetric 4 bits: levels -8 to 7, and steps of 2/15 of the peak that a group has at its turn."""
    weights = weights.double()
    hessian = inputs.double().T @ inputs.double()
    hessian += damping * hessian.diagonal().mean() * torch.eye(len(hessian))
    factor = torch.linalg.cholesky(hessian.inverse(), upper=True)
    rounded = torch.empty_like(weights)
    for column in range(weights.shape[1]):
        if column % GROUP == 0:
            step = (weights[:, column : column + GROUP].abs().amax(1) * 2 / 15).half().double()
        rounded[:, column] = (weights[:, column] / step).round().clamp(-8, 7) * step
        error = (weights[:, column] - rounded[:, column]) / factor[column, column]
        weights[:, column:] -= error.outer(factor[column, column:])
    return rounded.float()


@torch.no_grad()
def test_the_baseline_is_gptq_with_a_short_last_group(chmc, tmp_path):
    config = tiny_config("llama", num_hidden_layers=1, intermediate_size=320, max_position_embeddings=TOKENS)
    folder = save_checkpoint(tmp_path / "model", config)
    (tmp_path / "text.txt").write_text(TEXT)
    settings = ["--set", "grid=ragged4-g128", "--set", "reorder=false", "--set", "low_rank=false"]
    calibration = ["--calibration", tmp_path / "text.txt", "--samples", 1, "--length", TOKENS]
    chmc("quantize", folder, "-o", tmp_path / "x.chmc", "--recipe", "study", "--no-report", *settings, *calibration)
    chmc("export", tmp_path / "x.chmc", "-o", tmp_path / "dense", "--type", "F32")
    stored = load_file(tmp_path / "dense/model.safetensors")

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    layers = {name: module for name, module in model.named_modules() if name.endswith("_proj")}
    seen = {}
    for module in layers.values():
        module.register_forward_pre_hook(lambda module, inputs: seen.update({module: inputs[0][0]}))
    model(AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt").input_ids[:, :TOKENS])

    assert len(layers) == 7
    for name, module in layers.items():
        ours, plain = stored[f"{name}.weight"], plain_gptq(module.weight, seen[module])
        # A near tie that fp32 breaks the other way changes the rest of its row.
        assert (ours == plain).all(1).float().mean() > 0.9, name
        errors = [(seen[module] @ (rounded - module.weight).T).norm().item() for rounded in (ours, plain)]
        assert errors[0] == pytest.approx(errors[1], rel=0.01), name
