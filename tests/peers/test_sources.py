"""Checkpoints as trainers, mergers and downloads leave them, judged by safetensors, transformers and llama.cpp."""

import json
import math
import os
import resource
import shutil
import struct
import subprocess
from pathlib import Path

import gguf
import pytest
import safetensors
import torch
from checkpoints import TEXT, TOKENS, read_config, save_checkpoint, tiny_config
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

WEIGHTS = "model.safetensors"


def run(tool, *arguments, memory=None):
    def cap():
        if memory:
            resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))

    command = [Path(os.environ["CHMC_BIN"]) / f"chmc-{tool}", *map(str, arguments), "--threads", "1"]
    return subprocess.run(command, capture_output=True, text=True, check=False, preexec_fn=cap)


def export(source, output, *options):
    result = run("export", source, "-o", output, *options)
    assert result.returncode == 0, result.stderr
    return output


def quantize(source, output, *options):
    text = output.parent / "text.txt"
    text.write_text(TEXT[:2000])
    result = run("quantize", source, "-o", output, "--recipe", "fast", "--calibration", text, "--no-report", *options)
    assert result.returncode == 0, result.stderr
    return output


def refusal(source, output, memory=None):
    result = run("export", source, "-o", output, memory=memory)
    assert result.returncode == 2, result.stderr
    assert not output.exists()
    return result.stderr


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def change_weights(folder, change):
    tensors = load_file(folder / WEIGHTS)
    save_file(change(tensors) or tensors, folder / WEIGHTS, {"format": "pt"})


def keys_of(file):
    return {key: field.contents() for key, field in gguf.GGUFReader(file).fields.items()}


def with_keys(source, target, add):
    """Copies a GGUF file with the keys that `add` gives to the writer."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(target, keys_of(source)["general.architecture"])
    add(writer)
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key not in writer.kv_data[0]:
            writer.add_key_value(key, field.contents(), *field.types)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


@torch.no_grad()
def logits_as_loaded(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype="auto")(TOKENS).logits.float()


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("intact"), tiny_config("llama"), torch.bfloat16)


@pytest.fixture
def model(intact, tmp_path):
    return shutil.copytree(intact, tmp_path / "model")


def weights_file(model, name):
    return model / WEIGHTS if name == WEIGHTS else export(model, model.parent / name)


@pytest.mark.parametrize("name", [WEIGHTS, "model.gguf"])
def test_a_repeated_piece_is_refused(model, tmp_path, name):
    file = weights_file(model, name)
    whole = file.read_bytes()
    middle = len(whole) // 8192 * 4096
    file.write_bytes(whole[:middle] + whole[middle - 4096 :])
    if name == WEIGHTS:
        with pytest.raises(safetensors.SafetensorError):
            load_file(file)
    assert "4096 of its bytes belong to no tensor" in refusal(model if name == WEIGHTS else file, tmp_path / "out")


@pytest.mark.parametrize("name", [WEIGHTS, "model.gguf"])
@pytest.mark.parametrize("share", [0.2, 0.5, 0.9])
def test_an_unfinished_download_is_refused(model, tmp_path, name, share):
    file = weights_file(model, name)
    whole = file.read_bytes()
    file.write_bytes(whole[: int(share * len(whole))].ljust(len(whole), b"\0"))
    assert "unfinished download" in refusal(model if name == WEIGHTS else file, tmp_path / "out")


def test_dead_matrices_are_named_and_kept(model, tmp_path):
    silenced, padded = "model.layers.1.self_attn.v_proj.weight", "model.layers.0.mlp.up_proj.weight"

    def silence(tensors):
        tensors[silenced].zero_()
        tensors[padded][96:] = 0
        tensors["lm_head.weight"][310:] = 0

    change_weights(model, silence)
    tensors = load_file(model / WEIGHTS)
    (model / WEIGHTS).unlink()
    # Each of the three ends a file.
    last = [silenced, padded, "lm_head.weight"]
    places = dict.fromkeys(tensors, "rest") | {name: name for name in last} | {"model.embed_tokens.weight": silenced}
    for file in set(places.values()):
        save_file({name: tensors[name] for name in tensors if places[name] == file}, model / file)
    (model / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": places}))
    result = run("export", model, "-o", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    assert f"{silenced} is all zeros" in result.stderr
    assert f"{padded} has a run of 32 rows" in result.stderr
    assert "lm_head" not in result.stderr


def test_shards_over_a_single_file_are_ambiguous(model, tmp_path):
    loaded = AutoModelForCausalLM.from_pretrained(model)
    loaded.save_pretrained(model, max_shard_size="100KB")
    assert "ambiguous" in refusal(model, tmp_path / "out")
    index = (model / f"{WEIGHTS}.index.json").read_text()
    (model / f"{WEIGHTS}.index.json").unlink()
    assert "ambiguous" in refusal(model, tmp_path / "out")
    # Saving one file over shards removes them, but not their index.
    for shard in model.glob("model-*"):
        shard.unlink()
    (model / f"{WEIGHTS}.index.json").write_text(index)
    export(model, tmp_path / "out")


def test_what_merging_leaves_behind(model, tmp_path):
    (model / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    export(model, tmp_path / "merged")
    (model / "adapter_model.safetensors").write_text("")
    assert "adapter_model.safetensors" in refusal(model, tmp_path / "out")


@pytest.mark.parametrize("name", ["self_attn.sinks", "mlp.up_proj.weight_scale_inv", "mlp.down_proj.SCB"])
def test_an_unknown_tensor_in_a_block_is_refused(model, tmp_path, name):
    change_weights(model, lambda tensors: tensors | {f"model.layers.1.{name}": torch.ones(4)})
    assert name in refusal(model, tmp_path / "out")


@pytest.mark.parametrize(
    ("rename", "cause"),
    [
        (lambda name: f"_orig_mod.{name}", "torch.compile"),
        (lambda name: name.replace("q_proj", "q_proj.lora_A.default"), "merge_and_unload"),
    ],
)
def test_a_wrapped_model_is_told_apart(model, tmp_path, rename, cause):
    change_weights(model, lambda tensors: {rename(name): tensor for name, tensor in tensors.items()})
    assert cause in refusal(model, tmp_path / "out")


def loud_checkpoint(folder, family):
    """Its stream passes 65,504, though every weight fits float16."""

    def amplify(tensors):
        if family == "llama":
            tensors["model.layers.0.mlp.up_proj.weight"] *= 64
            tensors["model.layers.0.mlp.down_proj.weight"] *= 2048
        else:
            tensors["model.layers.0.post_feedforward_layernorm.weight"].fill_(49152)

    change_weights(save_checkpoint(folder, tiny_config(family), torch.bfloat16), amplify)
    with torch.no_grad():
        assert not AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float16)(TOKENS).logits.isfinite().all()
    return folder


@pytest.mark.parametrize("family", ["gemma3_text", "llama"])
@pytest.mark.parametrize("route", ["tensors", "gguf", "chmc"])
def test_a_stream_beyond_float16_still_runs(tmp_path, family, route):
    source = loud_checkpoint(tmp_path / "model", family)
    expected = logits_as_loaded(source)
    if route == "tensors":
        change_weights(source, lambda tensors: {name: tensor.half() for name, tensor in tensors.items()})
    elif route == "gguf":
        source = export(source, tmp_path / "model.gguf", "--type", "F16")
        again = gguf.GGUFReader(export(source, tmp_path / "again.gguf"))
        assert again.tensors[0].tensor_type == gguf.GGMLQuantizationType.F16
    else:
        source = quantize(source, tmp_path / "model.chmc", "--bpw", "8")
    assert (logits_as_loaded(export(source, tmp_path / "out")) - expected).norm() < 0.1 * expected.norm()


@pytest.mark.parametrize("family", ["gemma3_text", "llama"])
@pytest.mark.parametrize("route", ["tensors", "gguf"])
def test_a_quantized_folder_keeps_the_range(tmp_path, family, route):
    source = loud_checkpoint(tmp_path / "model", family)
    if route == "tensors":
        change_weights(source, lambda tensors: {name: tensor.half() for name, tensor in tensors.items()})
    else:
        source = export(source, tmp_path / "model.gguf", "--type", "F16")
    assert logits_as_loaded(quantize(source, tmp_path / "out", "--bits", "8")).isfinite().all()


@pytest.mark.parametrize("name", ["model.chmc", "model.gguf", "packed"])
def test_a_decoded_model_is_exported_in_float16(model, tmp_path, name):
    stored = quantize(model, tmp_path / name, "--bpw", "8")
    exact = load_file(export(stored, tmp_path / "exact", "--type", "F32") / WEIGHTS)
    for tensor, values in load_file(export(stored, tmp_path / "out") / WEIGHTS).items():
        assert values.dtype == torch.float16
        assert (values - exact[tensor]).norm() < 2**-11 * exact[tensor].norm()


def llama_cpp_ids(file, text):
    return json.loads(subprocess.check_output(["llama-tokenize", "-m", file, "-p", text, "--ids", "--log-disable"]))


def test_the_converters_switches_reach_the_gguf(model, tmp_path):
    edit(model / "tokenizer_config.json", bos_token="<|endoftext|>", add_bos_token=True, add_eos_token=False)
    file = export(model, tmp_path / "model.gguf")
    for name, wanted in gguf.SpecialVocab(model).add_special_token.items():
        assert keys_of(file)[f"tokenizer.ggml.add_{name}_token"] == wanted
    assert llama_cpp_ids(file, "The fox") == [0, *AutoTokenizer.from_pretrained(model).encode("The fox")]


def test_added_tokens_are_as_transformers_has_them(tmp_path):
    model = save_checkpoint(tmp_path / "model", tiny_config("llama", vocab_size=352))
    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenizer.add_tokens(["<|answer|>"])
    tokenizer.save_pretrained(model)
    (model / "added_tokens.json").write_text(json.dumps({"<old>": len(tokenizer)}))
    edit(model / "tokenizer_config.json", image_token="<image>")
    file = export(model, tmp_path / "model.gguf")
    text = "The<|answer|> fox<old><image>"
    tokenizer = AutoTokenizer.from_pretrained(model)
    assert llama_cpp_ids(file, text) == tokenizer.encode(text)
    for token in ("<|answer|>", "<old>", "<image>"):
        (token_id,) = tokenizer.encode(token)
        printed = keys_of(file)["tokenizer.ggml.token_type"][token_id] != gguf.TokenType.CONTROL
        assert printed == bool(tokenizer.decode([token_id], skip_special_tokens=True)), token


@pytest.mark.parametrize("stops", [[0.0, 2.0], ["0", "2"]])
def test_numbers_in_other_spellings_reach_the_gguf(model, tmp_path, stops):
    edit(model / "generation_config.json", eos_token_id=stops, top_k=20.0, temperature="0.5", penalty_last_n=-1)
    keys = keys_of(export(model, tmp_path / "model.gguf"))
    assert (keys["tokenizer.ggml.eos_token_id"], keys["tokenizer.ggml.eot_token_id"]) == (0, 2)
    assert [keys[f"general.sampling.{name}"] for name in ("top_k", "temp", "penalty_last_n")] == [20, 0.5, -1]


@pytest.mark.parametrize("setting", [{"eos_token_id": "</s>"}, {"top_k": 2.5}, {"temperature": math.nan}])
def test_what_is_no_number_is_refused(model, tmp_path, setting):
    edit(model / "generation_config.json", **setting)
    assert next(iter(setting)) in refusal(model, tmp_path / "model.gguf")


def test_sampling_falls_back_on_the_config(model, tmp_path):
    (model / "generation_config.json").unlink()
    edit(model / "config.json", do_sample=True, top_k=7)
    wanted = AutoModelForCausalLM.from_pretrained(model).generation_config.top_k
    assert keys_of(export(model, tmp_path / "model.gguf"))["general.sampling.top_k"] == wanted


def test_the_card_reaches_the_gguf(model, tmp_path):
    (model / "README.md").write_text(
        "---\nlicense: other # see below\nlicense_name: 'qwen'\nlanguage: [en, \"fr\"]\ntags:\n  - chat\n  - code\n"
        "widget:\n- text: hello\n  license: mit\npipeline_tag: text-generation\nbase_model:\n- Qwen/Qwen2.5-7B\n---\n"
        "license: none\n"
    )
    keys = keys_of(export(model, tmp_path / "model.gguf"))
    card = gguf.Metadata.load(model_path=model)
    assert (keys["general.license"], keys["general.license.name"]) == (card.license, card.license_name)
    assert (keys["general.tags"], keys["general.languages"]) == (card.tags, card.languages)
    assert keys["general.base_model.0.repo_url"] == card.base_models[0]["repo_url"]


@pytest.mark.parametrize("through", ["export", "quantize", "chmc"])
def test_gguf_keeps_what_llama_quantize_keeps(model, tmp_path, through):
    def add(writer):
        writer.add_name("Coder 7B")
        writer.add_license("apache-2.0")
        writer.add_base_model_count(1)
        writer.add_base_model_name(0, "Base")
        writer.add_tags(["code"])
        writer.add_tokenizer_pre("phi-2")
        writer.add_uint64("vendor.tokens_seen", 1 << 40)
        writer.add_sampling_penalty_last_n(-1)
        for place, name in enumerate(["fim_pre", "fim_suf", "fim_mid", "prefix"]):
            writer.add_uint32(f"tokenizer.ggml.{name}_token_id", 5 + place)

    source = with_keys(export(model, tmp_path / "plain.gguf"), tmp_path / "source.gguf", add)
    subprocess.run(["llama-quantize", source, tmp_path / "theirs.gguf", "Q8_0", "1"], check=True, capture_output=True)
    if through == "chmc":
        source = quantize(source, tmp_path / "model.chmc", "--bpw", "8")
    ours = (quantize if through == "quantize" else export)(source, tmp_path / "ours.gguf", "--type", "Q8_0")
    theirs = {key: value for key, value in keys_of(tmp_path / "theirs.gguf").items() if not key.startswith("GGUF.")}
    assert {key: keys_of(ours).get(key) for key in theirs} == theirs


def test_pythons_infinity_is_read(model, tmp_path):
    edit(model / "config.json", time_step_limit=[0.0, math.inf], best_loss=math.nan)
    edit(model / "tokenizer_config.json", model_max_length=math.inf, name_or_path="/home/alice/run")
    export(model, tmp_path / "model.gguf")
    out = export(quantize(model, tmp_path / "model.chmc", "--bpw", "8"), tmp_path / "out")
    assert json.loads((out / "tokenizer_config.json").read_text())["model_max_length"] == math.inf
    assert json.loads((out / "config.json").read_text())["time_step_limit"][1] == math.inf
    edit(model / "config.json", rms_norm_eps=math.nan)
    assert "rms_norm_eps is nan" in refusal(model, tmp_path / "refused")


@pytest.mark.parametrize("name", ["tekken.json", "tokenizer.model.v3", "tiktoken.model", "LICENSE-MODEL", "Notice"])
def test_other_side_files_are_carried(model, tmp_path, name):
    (model / "tokenizer.json").unlink()
    (model / name).write_text('{"config": {}}')
    assert (export(model, tmp_path / "out") / name).read_text() == '{"config": {}}'


def test_a_config_saved_by_notepad_loads_in_the_output(model, tmp_path):
    file = model / "tokenizer_config.json"
    file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert AutoTokenizer.from_pretrained(export(model, tmp_path / "out")).eos_token == "<|endoftext|>"


def test_a_rope_scaling_that_hides_the_base_is_pointed_out(model, tmp_path):
    yarn = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
    edit(model / "config.json", rope_parameters={"rope_type": "default", "rope_theta": 1e6}, rope_scaling=yarn)
    assert "hides the rope_theta" in run("export", model, "-o", tmp_path / "model.gguf").stderr
    wanted = AutoConfig.from_pretrained(model).rope_parameters["rope_theta"]
    assert keys_of(tmp_path / "model.gguf")["llama.rope.freq_base"] == wanted


def protobuf_field(number, contents):
    return bytes([8 * number + 2, len(contents)]) + contents


def sentencepiece_model(corpus):
    trainer_spec = protobuf_field(1, corpus) + b"\x20\x80\x02"
    return protobuf_field(1, protobuf_field(1, b"/a/b") + b"\x15\0\0\0\0") + protobuf_field(2, trainer_spec)


@pytest.mark.parametrize("through", ["folder", "gguf", "chmc"])
def test_no_private_path_is_published(model, tmp_path, through):
    training = {"runs": [{"data": ["C:\\Users\\alice\\a.json"], "command": "train --from=/home/alice/base -v"}]}
    edit(model / "config.json", _name_or_path="alice/run", training=training)
    words = {"chat_template": "Save it as /tmp/x.", "extra_special_tokens": ["/no/think"]}
    edit(model / "tokenizer_config.json", tokenizer_file="/home/alice/t.json", name_or_path="~/alice", **words)
    edit(model / "generation_config.json", cache_dir="alice/cache", prompt_template="/home/alice/p.txt")
    edit(model / "tokenizer_config.json", use_auth_token="hf_alice", token="hf_alice")
    (model / "license_negotiation_notes.md").write_text("alice")
    (model / "notices_for_team.txt").write_text("alice")
    (model / "tokenizer.model").write_bytes(sentencepiece_model(b"/home/alice/corpus.txt"))
    source = model
    if through == "gguf":

        def add(writer):
            writer.add_name("/home/alice/model")
            writer.add_string("quantize.imatrix.file", "alice.dat")
            writer.add_description("Made from /home/alice/model today")

        source = with_keys(export(model, tmp_path / "plain.gguf"), tmp_path / "source.gguf", add)
    elif through == "chmc":
        source = quantize(model, tmp_path / "model.chmc", "--bpw", "8")
        frame = load_file(source)["chmc.files"].numpy().tobytes()
        assert b"alice" not in subprocess.check_output(["zstd", "-d"], input=frame)
    out = export(source, tmp_path / "out")
    for file in [*out.iterdir(), export(source, tmp_path / "out.gguf")]:
        assert b"alice" not in file.read_bytes(), file.name
    if through != "gguf":
        assert words.items() <= json.loads((out / "tokenizer_config.json").read_text()).items()
        assert read_config(out)["training"] == {"runs": [{"data": [], "command": "train --from=... -v"}]}
        assert (out / "tokenizer.model").read_bytes() == sentencepiece_model(b"")


@pytest.mark.parametrize(
    ("name", "unit", "megabytes", "cause"),
    [
        ("config.json", "[", 15, "nests deeper"),
        ("config.json", "{},", 15, "values"),
        ("config.json", " ", 17, "the limit is"),
        ("tokenizer_config.json", "{},", 60, "values"),
        ("tokenizer.json", "[", 60, "nests deeper"),
        (f"{WEIGHTS}.index.json", "[],", 60, "values"),
        (WEIGHTS, "[", 60, "nests deeper"),
    ],
)
def test_past_a_limit_the_refusal_needs_little_memory(model, tmp_path, name, unit, megabytes, cause):
    text = ("[" + unit * ((megabytes << 20) // len(unit))).encode()
    (model / name).write_bytes(struct.pack("<Q", len(text)) + text if name == WEIGHTS else text)
    assert cause in refusal(model, tmp_path / "out.gguf", memory=600 << 20)
