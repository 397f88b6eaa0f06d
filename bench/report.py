"""Tables and plots of the results."""

from collections import defaultdict
from pathlib import Path

from context import Figures, Row

# The heading and the number format of each figure, in the order of the columns.
COLUMNS = {
    "bpw": ("Bits", ".2f"),
    "file_mb": ("File, MB", ".1f"),
    "kl_wiki": ("KL, WikiText-2", ".4f"),
    "kl_code": ("KL, code", ".4f"),
    "kl_mean": ("KL, mean", ".4f"),
    "tokens_per_s": ("Tokens/s", ".1f"),
    "seconds": ("Seconds", ".1f"),
    "peak_mib": ("Peak MiB", ",.0f"),
}
NOT_COMPARED = {"bpw", "file_mb"}


def table(rows: list[Row], results: dict[str, Figures]) -> str:
    """Markdown. A figure's ratio to that of the row's baseline follows it in brackets."""

    def cell(row: Row, key: str) -> str:
        value, baseline = results[row.name].get(key), results.get(row.baseline, {}).get(key)
        if value is None:
            return ""
        ratio = f" ({value / baseline:.2f}×)" if baseline and key not in NOT_COMPARED else ""
        return format(value, COLUMNS[key][1]) + ratio

    keys = [key for key in COLUMNS if any(key in figures for figures in results.values())]
    lines = [["Run", *(COLUMNS[key][0] for key in keys), "Against"]]
    for row in rows:
        lines.append([row.name, *(cell(row, key) for key in keys), row.baseline if row.baseline in results else ""])
    widths = [max(len(text) for text in column) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def plot(title: str, rows: list[Row], results: dict[str, Figures], size: str, path: Path) -> None:
    """Size against KL, with a panel for each text and a line for each series."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    series: dict[str, list[Figures]] = defaultdict(list)
    for row in rows:
        series[row.series].append(results[row.name])
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    figure.suptitle(title)
    for axes, key in zip(figure.subplots(1, 2), ["kl_wiki", "kl_code"], strict=True):
        for name, points in series.items():
            sizes, losses = zip(*sorted((point[size], point[key]) for point in points), strict=True)
            axes.semilogy(sizes, losses, marker="o" if "chmc" in name else "s", label=name)
        axes.set(xlabel=COLUMNS[size][0], ylabel=f"{COLUMNS[key][0]} (nats per token)")
        axes.grid(which="both", alpha=0.25)
    figure.axes[0].legend()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "chmc"}):
        figure.savefig(path, metadata={"Date": None})
