"""Draws results of `draftctl replay --json` side by side, each under the name of its file."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from draftd import __version__


class Result(NamedTuple):
    name: str
    tokens_per_step: float
    accepted_shares: list[float]  # Of all steps, by position.
    by_corpus_size: list[tuple[float, float]]  # MiB and tokens per step, with --corpus-from.


def result_of(name: str, replay: dict[str, Any]) -> Result:
    shares = [position["accepted"] / replay["steps"] for position in replay["positions"]]
    sizes = [
        (size["corpus_bytes"] / 2**20, float(size["tokens_per_step"]))
        for size in replay.get("by_corpus_size", [])
    ]
    return Result(name, float(replay["tokens_per_step"]), shares, sizes)


def read(path: Path) -> Result:
    try:
        return result_of(path.stem, json.loads(path.read_bytes()))
    except (ValueError, KeyError, TypeError, ZeroDivisionError):
        raise ValueError(f"{path} is not the output of draftctl replay --json") from None


def _draw_sizes(results: list[Result], axes: Axes) -> None:
    for place, result in enumerate(results):
        if result.by_corpus_size:
            axes.plot(*zip(*result.by_corpus_size, strict=True), marker="o", color=f"C{place}")
    axes.set_xscale("symlog", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(title="Tokens per step, by the corpus's size", xlabel="Memory, MiB")
    axes.set_xlim(left=0)


def draw(results: list[Result]) -> Figure:
    panels = 3 if any(result.by_corpus_size for result in results) else 2
    figure = Figure(figsize=(5.5 * panels, 4), layout="constrained")
    totals, positions, *sizes = figure.subplots(1, panels)
    if sizes:
        _draw_sizes(results, sizes[0])
    for place, result in enumerate(results):
        totals.bar_label(
            totals.barh(place, result.tokens_per_step, color=f"C{place}"), fmt="%.2f", padding=3
        )
        shares = result.accepted_shares
        positions.plot(range(1, len(shares) + 1), shares, marker="o", color=f"C{place}")
    totals.set_yticks(range(len(results)), [result.name for result in results])
    totals.set(title="Tokens per step")
    totals.invert_yaxis()
    totals.margins(x=0.1)
    positions.set(
        title="Steps whose draft was accepted this far", xlabel="Draft position", ylim=(0, 1)
    )
    positions.xaxis.set_major_locator(MaxNLocator(integer=True))
    positions.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def save(results: list[Result], path: Path) -> None:
    with rc_context({"text.parse_math": False}):  # A file's name is only text.
        draw(results).savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(prog="draftd-plot", description=__doc__)
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("results", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True, help="a .png, .svg or .pdf file")
    flags = parser.parse_args()
    try:
        save([read(path) for path in flags.results], flags.out)
    except (OSError, ValueError) as error:
        sys.exit(f"draftd-plot: {error}")
