"""Plots a step's round trip against batch and context, from `draftctl bench` on running daemons."""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

SWEEPS = {
    "batch": ("Requests, at 32k context", [1, 4, 16, 64, 256, 1024]),
    "context": ("Context, of 256 requests", [2048, 8192, 32768, 131072, 524288]),
}


def measure(flags: argparse.Namespace, server: str, option: str, value: int) -> Any:
    command = [flags.draftctl, "--server", server, "--json", "bench", *flags.traces]
    command += [f"--{option}={value}", f"--steps={flags.steps}"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*")
    parser.add_argument("--server", action="append", required=True, help="one for each line")
    parser.add_argument("--draftctl", default="build/bin/draftctl")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--out", type=Path, required=True)
    flags = parser.parse_args()
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for panel, (option, (title, values)) in zip(panels, SWEEPS.items(), strict=True):
        for server in flags.server:
            runs = [measure(flags, server, option, value) for value in values]
            p50, p99 = ([run["step_us"][key] for run in runs] for key in ("p50", "p99"))
            panel.loglog(values, p50, "o-", label=runs[0]["device"])
            panel.fill_between(values, p50, p99, alpha=0.15)
        echoes = [run["echo_us"]["p50"] for run in runs]
        panel.loglog(values, echoes, "--", color="gray", label="echo of the same bytes")
        panel.set_xticks(values, [f"{value:,}" for value in values])
        panel.set_xticks([], minor=True)
        panel.set_xlabel(title)
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("Round trip, µs: p50, shaded to p99")
    panels[0].legend()
    figure.savefig(flags.out, dpi=100)


if __name__ == "__main__":
    main()
