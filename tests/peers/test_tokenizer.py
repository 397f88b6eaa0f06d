"""Our token ids against those of the `tokenizers` library and of transformers."""

import functools
import json
import os
import random
import subprocess
from pathlib import Path
from typing import Any

import pytest
from tokenizers import Tokenizer, trainers
from transformers import PreTrainedTokenizerFast

Json = dict[str, Any]

MARKER = "\u2581"
WORDS = "the of and quantized weights matrix a I it's we'll DON'T they'Re HTTPServer 7 42 2024 3.14159 1,000,000"
CODE = 'def f(x):\n\treturn x[0]**2 # ok|if (a<=b&&c!=d) {\r\n    i++;\r\n}|<a href="/x?y=1">|--==>>|...|\\n'
ACCENTS = "caf\u00e9 cafe\u0301 \u00c5ngstr\u00f6m \u212b q\u0323\u0307 q\u0307\u0323 stra\u00dfe \ufb01n '\u017f"
SCRIPTS = "量子化 モデル、ｶﾞ。 한국어 \u1112\u1161\u11ab привет مرحبا ٣٤٥ हिन्दी ไทย ½ Ⅷ x²"
EMOJI = "😀 👍🏽 👩\u200d👩\u200d👧 🇫🇷 ❤\ufe0f \ufffd \U0010ffff"
SPACES = [" ", "  ", " " * 70, "\n", "\n\n", " \n ", "\r\n", "\t", MARKER]
ODD_SPACES = list("\x00\x0b\x0c\x1c\x1f\x85\xa0\xad\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff")
ADDED = ["<s>", "</s>", "<s", "<|endoftext|>", "<|im_start|>", "<L>", "<R>", "<LR>", "word", "<x>", "<x>y", "né e"]
COMMON = WORDS.split() * 3 + CODE.split("|") + ACCENTS.split() + SCRIPTS.split()[:4] + SPACES
EVERYTHING = COMMON + SCRIPTS.split() + EMOJI.split() + ODD_SPACES + ADDED * 2


def make_text(rng: random.Random, fragments: list[str], count: int) -> str:
    return "".join(rng.choice(fragments) + rng.choice(["", " "]) for _ in range(count))


@functools.cache
def texts() -> list[str]:
    rng = random.Random(1)
    short = [make_text(rng, EVERYTHING, rng.randint(1, 8)) for _ in range(400)]
    return ["", *EVERYTHING, *short, make_text(rng, COMMON, 1500), make_text(rng, EVERYTHING, 1500), "a" * 3001]


def split(pattern: str, behavior: str = "Isolated", invert: bool = False, kind: str = "Regex") -> Json:
    return {"type": "Split", "pattern": {kind: pattern}, "behavior": behavior, "invert": invert}


def byte_level(use_regex: bool, add_prefix_space: bool = False) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": True, "use_regex": use_regex}


def metaspace(scheme: str, cut: bool) -> Json:
    return {"type": "Metaspace", "replacement": MARKER, "prepend_scheme": scheme, "split": cut}


def in_turn(*steps: Json) -> Json:
    return {"type": "Sequence", "pretokenizers": list(steps)}


def words_then_bytes(digits: str) -> Json:
    words = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*"
    return in_turn(split(words + r"|\s*[\r\n]+|\s+(?!\S)|\s+"), byte_level(use_regex=False))


MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": MARKER}
SENTENCEPIECE = {"byte_fallback": True, "fuse_unk": True, "unk_token": "<unk>"}
BOS_TEMPLATE = {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
    "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}],
    "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
}
FAMILIES: dict[str, Json] = {
    "gpt2": {"pre_tokenizer": byte_level(use_regex=True), "post_processor": byte_level(use_regex=True)},
    "smollm": {"pre_tokenizer": in_turn({"type": "Digits", "individual_digits": True}, byte_level(use_regex=True))},
    "llama3": {
        "pre_tokenizer": words_then_bytes(r"\p{N}{1,3}"),
        "post_processor": {"type": "Sequence", "processors": [byte_level(use_regex=True), BOS_TEMPLATE]},
        "model": {"ignore_merges": True},
    },
    "qwen2": {"normalizer": {"type": "NFC"}, "pre_tokenizer": words_then_bytes(r"\p{N}")},
    "llama2-legacy": {
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": MARKER}, MARK_SPACES]},
        "post_processor": BOS_TEMPLATE,
        "model": SENTENCEPIECE,
    },
    "llama2": {"pre_tokenizer": metaspace("first", cut=False), "post_processor": BOS_TEMPLATE, "model": SENTENCEPIECE},
    "gemma": {
        "normalizer": MARK_SPACES,
        "pre_tokenizer": split(" ", "MergedWithPrevious", kind="String"),
        "post_processor": BOS_TEMPLATE,
        "model": SENTENCEPIECE,
    },
}
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
PATTERNS = [r"\s*", r"\s+$|^\S", r"[\p{Han}\u3040-\u30ff]+", r"[^(\s|[.,!?])]+", r"[\p{L}&&[^\p{Lu}]]+"]
SWAPS: list[Json] = [
    *({"pre_tokenizer": split(r"[\se]", behavior, invert)} for behavior in BEHAVIORS for invert in (False, True)),
    *({"pre_tokenizer": split(pattern, behavior)} for pattern in PATTERNS for behavior in BEHAVIORS[:3:2]),
    *({"pre_tokenizer": metaspace(scheme, cut=True)} for scheme in ("always", "first", "never")),
    {"pre_tokenizer": in_turn({"type": "Digits", "individual_digits": False}, metaspace("first", cut=False))},
    {"pre_tokenizer": in_turn(split("e"), byte_level(use_regex=True, add_prefix_space=True))},
    *({"normalizer": {"type": form}} for form in ("NFD", "NFKC", "NFKD")),
    {"normalizer": {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}},
    {"model": {"byte_fallback": False}},
    {"model": {"byte_fallback": False, "fuse_unk": False}},
    {"model": {"byte_fallback": False, "unk_token": None}},
]


def added_token(content: str, **flags: bool) -> Json:
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"id": 0, "content": content, **off, **flags}


def changed(description: Json, changes: Json) -> Json:
    return {**description, **changes, "model": {**description["model"], **changes.get("model", {})}}


@functools.cache
def train(family: str) -> Json:
    untrained = changed({"model": {"type": "BPE", "vocab": {}, "merges": []}}, FAMILIES[family])
    tokenizer = Tokenizer.from_str(json.dumps(untrained))
    rng = random.Random(2)
    trainer = trainers.BpeTrainer(vocab_size=700, special_tokens=["<unk>", "<s>", "</s>"], show_progress=False)
    tokenizer.train_from_iterator([make_text(rng, COMMON, 6) for _ in range(400)], trainer)
    description: Json = json.loads(tokenizer.to_str())
    vocabulary = description["model"]["vocab"]
    # Only ignore_merges reaches the first. Without <0xF0>, emoji are unknown even under byte fallback.
    for token in ["Ġword", *(f"<0x{byte:02X}>" for byte in range(256) if byte != 0xF0)]:
        vocabulary.setdefault(token, len(vocabulary))
    description["added_tokens"] += [
        added_token("<L>", lstrip=True),
        added_token("<R>", rstrip=True, special=True),
        added_token("<LR>", lstrip=True, rstrip=True),
        added_token("<x>", special=True),
        added_token("<x>y"),
        added_token("the", single_word=True),
        added_token("né e", normalized=True),
        added_token("<|im_start|>", normalized=True, special=True),
    ]
    return description


def check_same_ids(description: Json, samples: list[str], folder: Path) -> None:
    (folder / "tokenizer.json").write_text(json.dumps(description))
    check_folder(Tokenizer.from_file(str(folder / "tokenizer.json")), samples, folder)


def check_folder(peer: Tokenizer, samples: list[str], folder: Path) -> None:
    (folder / "texts.json").write_text(json.dumps(samples))
    program = Path(os.environ["CHMC_BIN"]) / "chmc-token-ids"
    ours = json.loads(subprocess.check_output([program, folder, folder / "texts.json"]))
    peer.no_truncation()
    peer.no_padding()
    assert ours["size"] == max(peer.get_vocab().values()) + 1
    assert ours["bos"] == next(iter(peer.encode("").ids), None)
    for mode in ("parsed", "plain"):
        peer.encode_special_tokens = mode == "plain"
        for text, ids in zip(samples, ours[mode], strict=True):
            assert ids == peer.encode(text, add_special_tokens=False).ids, f"{mode}: {text[:200]!r}"


@pytest.mark.parametrize("family", FAMILIES)
def test_family(family: str, tmp_path: Path) -> None:
    check_same_ids(train(family), texts(), tmp_path)


@pytest.mark.parametrize("swap", SWAPS)
def test_other_components(swap: Json, tmp_path: Path) -> None:
    check_same_ids(changed(train("llama2"), swap), texts(), tmp_path)


def test_merges_as_strings_with_truncation(tmp_path: Path) -> None:
    merges = [" ".join(pair) for pair in train("gpt2")["model"]["merges"]]
    truncation = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    check_same_ids(changed(train("gpt2"), {"model": {"merges": merges}, "truncation": truncation}), texts(), tmp_path)


def listed(content: str, **flags: bool) -> Json:
    return {key: value for key, value in added_token(content, **flags).items() if key != "id"}


CONFIGS: dict[str, dict[str, Json]] = {
    "listed": {
        "tokenizer_config.json": {
            "added_tokens_decoder": {
                "10000": listed("2024", special=True),
                "9999": listed("<|endoftext|>"),
                "1": listed("<s>", special=True, rstrip=True),
            },
            "eos_token": "HTTPServer",
            "additional_special_tokens": ["3.14159", "</s>"],
        },
    },
    "legacy": {
        "tokenizer_config.json": {"eos_token": "HTTPServer", "unk_token": None},
        "special_tokens_map.json": {"eos_token": listed("<|endoftext|>", lstrip=True), "pad_token": "2024"},
    },
}


@pytest.mark.parametrize("name", CONFIGS)
def test_tokens_that_only_the_configs_add(name: str, tmp_path: Path) -> None:
    for file, contents in (CONFIGS[name] | {"tokenizer.json": train("llama3")}).items():
        (tmp_path / file).write_text(json.dumps(contents))
    check_folder(PreTrainedTokenizerFast.from_pretrained(tmp_path).backend_tokenizer, texts(), tmp_path)


def test_real_tokenizer(real_tokenizer: Path) -> None:
    check_folder(PreTrainedTokenizerFast.from_pretrained(real_tokenizer).backend_tokenizer, texts(), real_tokenizer)
