"""Draws the README's chart from the tables of docs/performance.md."""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
BATCHES = ("1", "16", "128")
# The labels of two rows in one table, for each row of the chart.
PAIRS = (("vLLM's `suffix`", "draftd"), ("The head alone", "draftd with the head"))
COLOURS = ("#707070", "#1f77b4")


def rates_of(label: str) -> dict[str, float]:
    """By batch. A cell may have a second figure after its rate."""
    paragraphs = (DOCS / "performance.md").read_text().split("\n\n")
    table = next(each for each in paragraphs if f"\n| {label} |" in each)
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
    cells = dict(zip(rows[0], next(row for row in rows if row[0] == label), strict=True))
    return {batch: float(cells[batch].split()[0].replace(",", "")) for batch in BATCHES}


def main() -> None:
    figure = Figure(figsize=(9, 2.4), layout="constrained")
    figure.suptitle("Tokens a second in vLLM on an H200")
    grid = figure.subplots(len(PAIRS), len(BATCHES), sharex="col", sharey="row")
    for pair, panels in zip(PAIRS, grid, strict=True):
        for label, colour in zip(pair, COLOURS, strict=True):
            for panel, rate in zip(panels, rates_of(label).values(), strict=True):
                bar = panel.barh(label.replace("`", ""), rate, color=colour)
                panel.bar_label(bar, fmt="{:,.0f}", padding=3)
                panel.set(xticks=[], frame_on=False, xmargin=0.25)
                panel.tick_params(length=0)
        panels[0].invert_yaxis()
    for panel, batch in zip(grid[-1], BATCHES, strict=True):
        panel.set_xlabel(f"{batch} at a time", loc="left")
    figure.savefig(DOCS / "vllm.png", dpi=110)


if __name__ == "__main__":
    main()
