"""The texts that the benchmarks calibrate and score on."""

import hashlib
import sys
import sysconfig
from pathlib import Path
from zipfile import ZipFile

WIKITEXT_SHA256 = "ef7edb566e3e2b2d31b29c1fdb0c89a4cc683597484c3dc2517919c615435a11"
EXCERPT_LINES = 120


def wikitext(split: str, folder: Path) -> Path:
    member = f"wikitext-2-raw/wiki.{split}.raw"
    if not (folder / member).exists():
        from huggingface_hub import hf_hub_download

        try:
            archive = Path(hf_hub_download("ggml-org/ci", "wikitext-2-raw-v1.zip", repo_type="dataset"))
        except OSError as error:
            sys.exit(f"cannot download WikiText-2 ({type(error).__name__}); pass --wiki FILE and --calibration FILE")
        if hashlib.sha256(archive.read_bytes()).hexdigest() != WIKITEXT_SHA256:
            sys.exit(f"{archive} does not have the SHA-256 of WikiText-2")
        with ZipFile(archive) as contents:
            contents.extract(member, folder)
    return folder / member


def source_code(folder: Path) -> Path:
    """The middle of each long module of this interpreter's standard library, so that few tokens cover many."""
    excerpt: list[str] = []
    for module in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")):
        lines = module.read_text(encoding="utf-8").splitlines(keepends=True)
        if len(lines) >= 4 * EXCERPT_LINES:
            excerpt += lines[len(lines) // 2 :][:EXCERPT_LINES]
    path = folder / f"python-{sysconfig.get_python_version()}.txt"
    path.write_text("".join(excerpt), encoding="utf-8")
    return path
