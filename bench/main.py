"""Runs chmc beside its peers and prints a table for each suite. Finished runs are kept, and are not run again."""

import argparse
import json
import os
import re
import sys
from dataclasses import asdict
from pathlib import Path

import report
from context import Context, Figures, Row
from costs import memory_rows, speed_rows
from llama_cpp import gguf_rows, type_rows
from quality import chmc_rows, folder_rows
from steps import StepError, Steps, remove, write_json
from texts import source_code, wikitext

SUITES = {
    "quality": folder_rows,
    "gguf": gguf_rows,
    "types": type_rows,
    "chmc": chmc_rows,
    "speed": speed_rows,
    "memory": memory_rows,
}
PLOTTED_SIZE = {"quality": "bpw", "gguf": "file_mb", "types": "bpw", "chmc": "bpw"}


def existing_file(name: str) -> Path:
    if not Path(name).is_file():
        raise argparse.ArgumentTypeError(f"{name} is not a file")
    return Path(name).resolve()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run.sh", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", choices=SUITES, help="by default, quality")
    add("--model", default="HuggingFaceTB/SmolLM2-135M", help="a folder or a Hugging Face id (%(default)s)")
    add("--calibration", type=existing_file, help="in place of WikiText-2's validation split")
    add("--wiki", type=existing_file, help="in place of WikiText-2's test split")
    add("--code", type=existing_file, help="in place of excerpts from Python's standard library")
    add("--samples", type=int, default=32, help="calibration windows (%(default)s)")
    add("--length", type=int, default=512, help="tokens in each of those (%(default)s)")
    add("--window", type=int, default=512, help="tokens in each scored window (%(default)s)")
    add("--max-tokens", type=int, default=16384, help="tokens to read of each scored text (%(default)s)")
    add("--device", default="cpu", help="for chmc's tools; the peers run on the CPU (%(default)s)")
    add("--only", type=re.compile, metavar="REGEX", help="run only the rows whose whole name matches")
    add("--force", action="store_true", help="run those rows again, as after a change to the code")
    add("--list", action="store_true", help="print the names of the rows, and run none")
    add("--results", type=Path, default=Path(__file__).with_name("results"), help="for results, logs and models")
    add("--json", action="store_true", help="print one JSON object in place of the tables")
    return parser.parse_args()


def make_context(options: argparse.Namespace) -> Context:
    results = options.results.resolve()
    results.mkdir(parents=True, exist_ok=True)
    model = str(Path(options.model).resolve()) if Path(options.model).is_dir() else options.model
    return Context(
        model=model,
        calibration=options.calibration or wikitext("valid", results),
        texts={"wiki": options.wiki or wikitext("test", results), "code": options.code or source_code(results)},
        samples=options.samples,
        length=options.length,
        window=options.window,
        max_tokens=options.max_tokens,
        device=options.device,
        folder=results / Path(model).name,
    )


def settings_of(context: Context) -> object:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = {"processor": processor and processor[1], "cores": len(os.sched_getaffinity(0))}
    return json.loads(json.dumps(asdict(context), default=str)) | machine


def run_row(row: Row, folder: Path, settings: object, force: bool) -> bool:
    """Whether it succeeded. Its figures go into result.json."""
    remove(folder if force else folder / "result.json")
    try:
        figures = row.measure(Steps(folder))
    except StepError as error:
        print(f"{row.name} failed: {error}", file=sys.stderr)
        return False
    write_json(folder / "result.json", {"settings": settings, "figures": figures})
    return True


def read_results(rows: list[Row], folder: Path, settings: object) -> dict[str, Figures]:
    """Those of any run so far that had these settings."""
    paths = {row.name: folder / row.name / "result.json" for row in rows}
    records = {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}
    return {name: record["figures"] for name, record in records.items() if record["settings"] == settings}


def draw(context: Context, suite: str, settings: object) -> None:
    """The curve of .chmc files goes beside whatever the quality suite has measured."""
    rows: list[Row] = []
    results: dict[str, Figures] = {}
    for name in ["quality", suite] if suite == "chmc" else [suite]:
        known = list(SUITES[name](context))
        results |= read_results(known, context.folder / name, settings)
        rows += [row for row in known if row.name in results]
    report.plot(context.folder.name, rows, results, PLOTTED_SIZE[suite], context.folder / f"{suite}.svg")


def main() -> int:
    options = parse_options()
    context = make_context(options)
    settings = settings_of(context)
    everything: dict[str, object] = {"settings": settings}
    succeeded = []
    for suite in options.suites or ["quality"]:
        rows, folder = list(SUITES[suite](context)), context.folder / suite
        picked = [row for row in rows if options.only is None or options.only.fullmatch(row.name)]
        if options.list:
            print(f"{suite}:", *(row.name for row in picked))
            continue
        succeeded += [run_row(row, folder / row.name, settings, options.force) for row in picked]
        everything[suite] = results = read_results(rows, folder, settings)
        if not results:
            print(f"{suite} has no results; --list names its rows", file=sys.stderr)
            continue
        rows = [row for row in rows if row.name in results]
        write_json(folder.with_suffix(".json"), {"settings": settings, suite: results})
        if suite in PLOTTED_SIZE:
            draw(context, suite, settings)
        if not options.json:
            print(f"## {suite}: {options.model}\n\n{report.table(rows, results)}\n", flush=True)
    if options.json:
        print(json.dumps(everything, indent=2))
    return 0 if all(succeeded) else 1


if __name__ == "__main__":
    sys.exit(main())
