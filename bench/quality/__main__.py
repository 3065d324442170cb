"""Prints draft quality on a folder of traces, as Markdown: blend beside two other drafters."""

import argparse
import importlib.util
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from functools import cache, reduce
from pathlib import Path
from statistics import geometric_mean

import arctic
from counts import Counts, Shape
from daemon import Draftd

CHAIN = Shape("Tokens per step, chain of 8", 8)
SHAPES = [
    CHAIN,
    Shape("Tokens per step, tree of 16", 16, tree=True),
    Shape("Speed-up at draft cost 0.05", 32, cost=0.05),
    Shape("Speed-up at draft cost 0.2", 32, cost=0.2),
]
LEAST_SAMPLES = 1000

# For each trace, one replay for each setting that the drafter may choose from.
Runs = list[list[Future[Counts]]]


def start_runs(
    pool: Executor, draftd: Draftd, traces: list[Path], with_arctic: bool
) -> dict[Shape, dict[str, Runs]]:
    # A peer takes no notice of the cost, so one replay serves both costs.
    submit: Callable[..., Future[Counts]] = cache(pool.submit)
    tables: dict[Shape, dict[str, Runs]] = {}
    for shape in SHAPES:
        rows = tables[shape] = {}
        free = Shape("", shape.max_draft, shape.tree)
        if not shape.tree:
            settings = [(8, 1), (4, 2), (8, 3), (8, 5)] if shape.cost else [(shape.max_draft, 1)]
            rows["Longest, leftmost"] = [
                [submit(draftd.replay_exact, trace, *s) for s in settings] for trace in traces
            ]
        if with_arctic:
            grid = arctic.COSTLY_SETTINGS if shape.cost else arctic.FREE_SETTINGS
            rows["Arctic"] = [
                [submit(arctic.replay, trace, free, s) for s in grid] for trace in traces
            ]
        rows["blend"] = [[submit(draftd.replay, trace, shape, "--corpus=all")] for trace in traces]
    return tables


def print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    print("| " + " | ".join(header) + " |")
    print("|---" + "|--:" * (len(header) - 1) + "|")
    for row in rows:
        print("| " + " | ".join(row) + " |")
    print(flush=True)


def scores(name: str, runs: Runs, cost: float) -> list[str]:
    best = [max(run.result().speed_up(cost) for run in settings) for settings in runs]
    return [name, *(f"{value:.3f}" for value in [*best, geometric_mean(best)])]


def gaps(name: str, runs: Runs) -> list[str]:
    each = [settings[0].result() for settings in runs]
    values = [c.worst_gap(LEAST_SAMPLES) for c in [*each, reduce(Counts.add, each, Counts())]]
    return [name, *("-" if value is None else f"{value:+.3f}" for value in values)]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/quality", description=__doc__)
    parser.add_argument("folder", type=Path, help="of .jsonl traces")
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="where draftd is")
    parser.add_argument("--device", default="cpu", help="as for draftd")
    parser.add_argument("--weights", help="as for draftd")
    parser.add_argument("--no-arctic", action="store_true", help="leave Arctic out")
    parser.add_argument(
        "--lock-step",
        metavar="NAME",
        action="append",
        default=[],
        help="also replay this trace group by group, with each group's requests side by side",
    )
    arguments = parser.parse_args()
    if not any(arguments.folder.glob("*.jsonl")):
        parser.error(f"there is no .jsonl file in {arguments.folder}")
    if not arguments.no_arctic and not importlib.util.find_spec("arctic_inference"):
        parser.error("Arctic is missing: pip install arctic-inference, or pass --no-arctic")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    traces = sorted(arguments.folder.glob("*.jsonl"))
    names = [trace.stem for trace in traces]
    weights = [f"--weights={arguments.weights}"] if arguments.weights else []
    draftd = Draftd(arguments.bin, (f"--device={arguments.device}", *weights))
    with ProcessPoolExecutor() as pool:
        tables = start_runs(pool, draftd, traces, not arguments.no_arctic)
        for shape, rows in tables.items():
            print_table(
                [shape.title, *names, "geomean"],
                (scores(name, runs, shape.cost) for name, runs in rows.items()),
            )
        print_table(
            ["Accepted share less probability, worst tenth", *names, "pooled"],
            (
                gaps(shape.title.split(", ")[1], tables[shape]["blend"])
                for shape in SHAPES
                if not shape.cost
            ),
        )
        for name in arguments.lock_step:
            trace = arguments.folder / f"{name}.jsonl"
            modes = {
                mode: pool.submit(draftd.replay_groups, trace, CHAIN, mode)
                for mode in ("close", "running")
            }
            print_table(
                [f"{name} in lock step", "Tokens per step", "Worst tenth"],
                (
                    [*scores(f"publish {mode}", [[run]], 0)[:2], gaps("", [[run]])[1]]
                    for mode, run in modes.items()
                ),
            )


if __name__ == "__main__":
    try:
        main()
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"bench/quality: {error}")
