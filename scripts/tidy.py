"""Runs clang-tidy on C++ sources, over precompiled headers that save parsing LibTorch for each of them."""

import argparse
import json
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang", type=Path, required=True, help="the folder with clang++ and clang-tidy")
    parser.add_argument("--build", type=Path, required=True, help="a configured build folder")
    parser.add_argument("--headers", type=Path, required=True, help="the include folder that is implicit in the build")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("sources", type=Path, nargs="+", help="relative to the checkout, which is the current folder")
    options = parser.parse_args()
    # Naming the compiler lets clang-tidy find the same standard library as the precompiled headers have.
    compiler = options.clang / "clang++"
    flags = [*project_flags(options.build), f"-isystem{options.headers}"]

    with TemporaryDirectory() as folder, ThreadPoolExecutor(options.jobs) as pool:

        def image(header: Path) -> str:
            return f"{folder}/{header.parent}.pch"

        def precompile(header: Path) -> None:
            command = [compiler, *flags, "-w", "-fpch-instantiate-templates", "-xc++-header", header.resolve()]
            subprocess.run([*command, "-c", "-o", image(header)], check=True)

        def is_clean(source: Path) -> bool:
            command = [options.clang / "clang-tidy", "--quiet", "-p", folder, source]
            result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
            if result.returncode != 0:
                print(result.stdout, end="", flush=True)
            return result.returncode == 0

        database = [
            {
                "directory": str(Path.cwd()),
                "file": str(source),
                "arguments": [str(compiler), *flags, "-include-pch", image(precompiled_header(source)), str(source)],
            }
            for source in options.sources
        ]
        Path(folder, "compile_commands.json").write_text(json.dumps(database))
        list(pool.map(precompile, {precompiled_header(source) for source in options.sources}))
        clean = list(pool.map(is_clean, options.sources))
    print(f"clang-tidy: {sum(clean)} of {len(clean)} sources are clean")
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
