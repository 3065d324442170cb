"""Says what draftd would give on a trace, beside an engine's own n-gram rule, and draws both.

It starts a daemon of its own, so the corpus starts empty and no running daemon is touched.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from draftd import __version__
from draftd._daemon_process import DaemonProcess
from draftd.tools import plot

_NGRAM = "The engine's n-gram rule"
_ALONE = "draftd, each request alone"
_SHARED = "draftd, with a corpus"
_REPLAYS = {
    # vLLM's prompt_lookup_min and prompt_lookup_max. Its default of 5 for both drafts far less.
    _NGRAM: ("--policy=ngram", "--min-ngram=1", "--max-ngram=8"),
    _ALONE: ("--policy=blend",),
    _SHARED: ("--policy=blend", "--corpus=trial"),
}
# A smaller gain in tokens per step can be eaten up by verifying drafts, or by the round trip.
_CLEAR_GAIN = 1.05
_LEAST_TOKENS_PER_STEP = 1.2
_FEW_TOKENS = 10_000


def verdict(replays: dict[str, Any]) -> str:
    """`replays` has the output of `draftctl replay --json`, by the names above."""
    ngram, alone, shared = (replays[name]["tokens_per_step"] for name in _REPLAYS)
    requests, tokens = (replays[_SHARED][key] for key in ("requests", "tokens"))
    lines = [f"Tokens per step, over {requests:,} answers with {tokens:,} tokens:"]
    lines += [f"  {name:28}{replays[name]['tokens_per_step']:6.2f}" for name in _REPLAYS]
    best = max(alone, shared)
    gain = f"draftd gives {best / ngram:.2f} times the n-gram rule's tokens per step."
    if best < _LEAST_TOKENS_PER_STEP:
        lines.append(f"{gain} These answers repeat too little for either to be worth running.")
    elif best < ngram * _CLEAR_GAIN:
        lines.append(f"{gain} That is too little to run a daemon for, so use the engine's rule.")
    else:
        corpus = " and with DRAFTD_CORPUS set" if shared > alone * _CLEAR_GAIN else ""
        lines.append(f"{gain} Try it in the engine, first with DRAFTD_MODE=shadow{corpus}.")
    if tokens < _FEW_TOKENS:
        lines.append(f"With fewer than {_FEW_TOKENS:,} tokens, this is only a rough guide.")
    return "\n".join(lines)


def _environment() -> dict[str, str]:
    """Without the credentials and flags that are meant for another daemon."""
    return {name: value for name, value in os.environ.items() if not name.startswith("DRAFTD_")}


def main() -> None:
    parser = argparse.ArgumentParser(prog="draftd-trial", description=__doc__)
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("trace", type=Path, help="from draftd-trace")
    parser.add_argument("--out", type=Path, default="trial.png", help="a .png, .svg or .pdf file")
    parser.add_argument("--max-draft", type=int, default=8, help="the most tokens in a draft")
    parser.add_argument(
        "--bin", type=Path, help="the folder of draftd and draftctl, if not on PATH"
    )
    flags = parser.parse_args()
    server, client = (
        str(flags.bin.absolute() / name) if flags.bin else name for name in ("draftd", "draftctl")
    )
    try:
        replays = {}
        # Detached, it outlives a signal to this whole group, and removes its folder.
        daemon = DaemonProcess([server, "--device=cpu"], environment=_environment(), detached=True)
        with daemon:
            for name, options in _REPLAYS.items():
                print(f"Replaying: {name}", file=sys.stderr)
                command = [client, f"--server={daemon.address}", "--json", "replay", *options]
                command += [f"--max-draft={flags.max_draft}", str(flags.trace.absolute())]
                replay = subprocess.run(command, capture_output=True, text=True, env=_environment())
                if replay.returncode:
                    raise ValueError(replay.stderr.strip())
                replays[name] = json.loads(replay.stdout)
        if not replays[_NGRAM]["steps"]:
            raise ValueError("no answer in the trace has a second token")
        print(verdict(replays))
        plot.save([plot.result_of(name, replay) for name, replay in replays.items()], flags.out)
    except (OSError, ValueError) as error:
        sys.exit(f"draftd-trial: {error}")
    print(f"The plot is in {flags.out}.")
