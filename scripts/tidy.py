"""Runs clang-tidy on C++ sources, over precompiled headers that save parsing LibTorch for each of them.

A source that passed is not checked again until it, a project header that it includes, the flags or the checks change.
"""

import argparse
import hashlib
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory


def project_flags(build: Path) -> list[str]:
    """Every definition and include folder that the build uses, so that one precompiled header fits all sources."""
    flags: dict[str, None] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = iter(shlex.split(entry["command"]))
        for word in words:
            if word == "-isystem":
                flags[word + next(words)] = None
            elif word.startswith(("-D", "-I")):
                flags[word] = None
    return ["-std=c++20", "-fopenmp", *flags]


def precompiled_header(source: Path) -> Path:
    return Path("tests" if source.parts[0] == "tests" else "src", "precompiled.h")


def project_files(source: Path, folders: list[Path]) -> list[Path]:
    """The source, its precompiled header, and all that they include from beside themselves or from the folders."""
    found = [source.resolve(), precompiled_header(source).resolve()]
    for file in found:
        for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', file.read_text(encoding="utf-8"), re.MULTILINE):
            for folder in (file.parent, *folders):
                if (header := (folder / name).resolve()).is_file() and header not in found:
                    found.append(header)
    return found


def fingerprint(source: Path, flags: list[str], installed: list[Path]) -> str:
    """A hash of what decides clang-tidy's verdict on the source. It is the same in every checkout."""
    files = project_files(source, [Path(flag.removeprefix("-I")) for flag in flags if flag.startswith("-I")])
    inputs = [
        str(source),
        [file.read_bytes() for file in (Path(".clang-tidy"), *files)],
        [flag.replace(str(Path.cwd()), ".") for flag in flags],
        [folder.stat().st_mtime_ns for folder in installed],  # An update of packages rewrites these folders.
    ]
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang", type=Path, required=True, help="the folder with clang++ and clang-tidy")
    parser.add_argument("--build", type=Path, required=True, help="a configured build folder")
    parser.add_argument("--headers", type=Path, required=True, help="the include folder that is implicit in the build")
    parser.add_argument("--passed", type=Path, required=True, help="the folder that remembers clean sources")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("sources", type=Path, nargs="+", help="relative to the checkout, which is the current folder")
    options = parser.parse_args()
    # Naming the compiler lets clang-tidy find the same standard library as the precompiled headers have.
    compiler = options.clang / "clang++"
    flags = [*project_flags(options.build), f"-isystem{options.headers}"]

    def mark(source: Path) -> Path:
        return Path(options.passed, fingerprint(source, flags, [options.clang, options.headers]))

    pending = [source for source in options.sources if not mark(source).exists()]
    options.passed.mkdir(parents=True, exist_ok=True)

    with TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:

        def image(header: Path) -> str:
            return f"{folder}/{header.parent}.pch"

        def precompile(header: Path) -> None:
            command = [compiler, *flags, "-w", "-fpch-instantiate-templates", "-xc++-header", header.resolve()]
            subprocess.run([*command, "-c", "-o", image(header)], check=True)

        def is_clean(source: Path) -> bool:
            before = mark(source)
            command = [options.clang / "clang-tidy", "--quiet", "-p", folder, source]
            result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
            if result.returncode != 0:
                print(result.stdout, end="", flush=True)
            elif mark(source) == before:  # Otherwise it was edited meanwhile.
                before.touch()
            return result.returncode == 0

        database = [
            {
                "directory": str(Path.cwd()),
                "file": str(source),
                "arguments": [str(compiler), *flags, "-include-pch", image(precompiled_header(source)), str(source)],
            }
            for source in pending
        ]
        Path(folder, "compile_commands.json").write_text(json.dumps(database))
        list(pool.map(precompile, {precompiled_header(source) for source in pending}))
        failed = list(pool.map(is_clean, pending)).count(False)
    unchanged = len(options.sources) - len(pending)
    print(f"clang-tidy: {failed} of {len(pending)} sources have findings; {unchanged} more passed before")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
