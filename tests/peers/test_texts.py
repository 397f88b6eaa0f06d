"""Texts as pyarrow and Python write them, through the real programs."""

import json
import os
import statistics
import subprocess
from pathlib import Path

import pytest
import torch
from checkpoints import TEXT, save_checkpoint, tiny_config, transformers_logits
from tokenizers import Tokenizer

# isort: split
# After torch, which needs a newer C++ library than the system's that pyarrow would load.
import pyarrow as pa
import pyarrow.parquet as pq

QUESTION = {"role": "user", "content": "Is it warm?"}
CALL = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "look", "arguments": {"days": 2}}}]}
ANSWER = {"role": "assistant", "content": "It is."}
ASKED = "<|im_start|>user\nIs it warm?<|im_end|>\n"
CALLED = '<|im_start|>assistant\n<tool_call>\n{"name": "look", "arguments": {"days":2}}\n</tool_call><|im_end|>\n'
ANSWERED = "<|im_start|>assistant\nIt is.<|im_end|>\n"
LAYOUTS = {
    "null": ({"text": None, "messages": [QUESTION, ANSWER]}, ASKED + ANSWERED),
    "tools": ({"messages": [QUESTION, CALL, ANSWER]}, ASKED + CALLED + ANSWERED),
    "parts": ({"messages": [{"role": "user", "content": [{"type": "text", "text": "Is it warm?"}]}]}, ASKED),
    "sharegpt": ({"conversations": [{"from": "human", "value": "Is it warm?"}]}, ASKED),
    "alpaca": ({"instruction": "Is it warm?", "input": "", "output": "It is."}, ASKED + ANSWERED),
    "infinity": ({"text": "Some words.", "low": float("-inf"), "odd": float("nan")}, "Some words."),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = save_checkpoint(tmp_path_factory.mktemp("texts"), tiny_config("llama"))
    (folder / "chat_template.jinja").write_text("{% for m in messages %}<|im_start|>{{ m.role }}{% endfor %}")
    return folder


@pytest.fixture
def scored(chmc, model):
    def run(path, *options):
        result = json.loads(chmc("eval-ppl", model, "--text", path, "--json", "--threads", 1, *options))
        return result["perplexity"], result["perplexity_error"], result["tokens"]

    return run


def written(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("layout", LAYOUTS)
def test_records_score_as_their_text(scored, tmp_path, layout):
    record, text = LAYOUTS[layout]
    pq.write_table(pa.Table.from_pylist([record] * 2), tmp_path / "a.parquet")
    expected = scored(written(tmp_path / "a.txt", f"{text}\n\n{text}"))
    assert scored(written(tmp_path / "a.jsonl", f"{json.dumps(record)}\n" * 2)) == expected
    assert scored(tmp_path / "a.parquet") == expected


def test_a_downloaded_data_set_is_read_as_a_folder(scored, tmp_path):
    written(tmp_path / "set/README.md", "A card.")
    written(tmp_path / "set/.gitattributes", "*.parquet filter=lfs")
    written(tmp_path / "set/a.json", json.dumps({"data": [{"text": "One."}]}))
    for name, kind in [("b", pa.large_string()), ("c", pa.dictionary(pa.int32(), pa.string()))]:
        pq.write_table(pa.table({"text": pa.array([name], kind)}), tmp_path / f"set/{name}.parquet")
    assert scored(tmp_path / "set") == scored(written(tmp_path / "a.txt", "One.\n\nb\n\nc"))


@pytest.mark.parametrize("texts", [("d.jsonl", "t.txt"), ("t.txt", "d.jsonl"), ("d.jsonl", "e.jsonl")])
def test_a_field_need_fit_only_one_text(chmc, model, tmp_path, texts):
    written(tmp_path / "t.txt", TEXT[:900])
    written(tmp_path / "d.jsonl", json.dumps({"body": TEXT[:900]}))
    written(tmp_path / "e.jsonl", json.dumps({"text": TEXT[:900]}))

    def job(calibration, report):
        files = ["--calibration", tmp_path / calibration, "--eval-text", tmp_path / report]
        quick = ["--samples", "4", "--length", "32", "--recipe", "fast", "--threads", "1"]
        return [model, "-o", tmp_path / "out.chmc", "--force", "--json", *files, *quick]

    expected = json.loads(chmc("quantize", *job("t.txt", "t.txt")))["kl"]
    assert json.loads(chmc("quantize", *job(*texts), "--field", "body"))["kl"] == expected
    command = [Path(os.environ["CHMC_BIN"]) / "chmc-quantize", *job(*texts), "--field", "bdoy"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert 'no field "bdoy"' in result.stderr


def test_the_error_is_that_of_the_windows_means(scored, model, tmp_path):
    text = "".join(letter * 32 for letter in "ABCDEFGHIJKL")
    tokens = torch.tensor(Tokenizer.from_file(str(model / "tokenizer.json")).encode(text).ids).view(12, 32)
    losses = -transformers_logits(model, tokens)[:, :-1].log_softmax(2).gather(2, tokens[:, 1:, None])
    perplexity, error, _ = scored(written(tmp_path / "a.txt", text), "--window", 32)
    assert error / perplexity == pytest.approx(statistics.stdev(losses.mean((1, 2)).tolist()) / 12**0.5, rel=1e-2)


def test_a_text_is_read_no_further_than_it_is_scored(scored, tmp_path):
    (tmp_path / "long.txt").write_bytes(TEXT.encode() * 100 + b"\xff")
    short = written(tmp_path / "short.txt", TEXT)
    assert scored(tmp_path / "long.txt", "--max-tokens", 256) == scored(short, "--max-tokens", 256)
