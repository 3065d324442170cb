"""Draws the README's chart from the first table of docs/performance.md."""

from pathlib import Path
from statistics import mean

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
BATCHES = ("1 request", "4 requests", "16 requests", "128 requests")
COLOURS = {
    "vLLM's `suffix`": "#707070",
    "draftd": "#1f77b4",
}


def rates_of(name: str) -> list[float]:
    """Where a cell has several runs, their mean."""
    lines = (DOCS / "performance.md").read_text().splitlines()
    cells = next(line for line in lines if line.startswith(f"| {name} |")).split("|")[2:]
    return [mean(map(float, cell.replace(",", "").split(";"))) for cell in cells[: len(BATCHES)]]


def main() -> None:
    figure = Figure(figsize=(9, 1.5), layout="constrained")
    figure.suptitle("Tokens a second in vLLM on an H200")
    panels = figure.subplots(1, len(BATCHES), sharey=True)
    for name, colour in COLOURS.items():
        for panel, rate in zip(panels, rates_of(name), strict=True):
            bar = panel.barh(name.replace("`", ""), rate, color=colour)
            panel.bar_label(bar, fmt="{:,.0f}", padding=3)
    for panel, batch in zip(panels, BATCHES, strict=True):
        panel.set(xlabel=f"{batch} at a time", xticks=[], frame_on=False)
        panel.margins(x=0.35)
        panel.tick_params(length=0)
    panels[0].invert_yaxis()
    figure.savefig(DOCS / "vllm.png", dpi=110)


if __name__ == "__main__":
    main()
