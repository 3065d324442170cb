"""Says what draftd would give on a trace, beside the rules built into engines, and draws them.

It starts a daemon of its own, so the corpus starts empty and no running daemon is touched.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from draftd import __version__
from draftd._daemon_process import DaemonProcess, environment_without_settings
from draftd.tools import plot

_NGRAM = "The engine's n-gram rule"
_SUFFIX = "vLLM's suffix rule"
_ALONE = "draftd, each request alone"
_SHARED = "draftd, with a corpus"
_REPLAYS = {
    # vLLM's prompt_lookup_min and prompt_lookup_max. Its default of 5 for both drafts far less.
    _NGRAM: ("--policy=ngram", "--min-ngram=1", "--max-ngram=8"),
    _SUFFIX: ("--vllm-suffix",),
    _ALONE: ("--policy=blend",),
    _SHARED: ("--policy=blend", "--corpus=trial"),
}
# A step of decoding waits for the weights to be read. In that time, a GPU such as the H100 can
# compute about this many tokens of a prompt, whatever the size of a dense model.
_PROMPT_TOKENS_PER_STEP = 250
# A smaller gain can be eaten up by verifying drafts, or by the round trip.
_CLEAR_GAIN = 1.05
_LEAST_SPEED_UP = 1.1
_LEAST_TOKENS_PER_STEP = 1.2
_FEW_TOKENS = 10_000
_ONLY_FORECASTS = "Only a run in the engine shows what forecasts add."


def prompt_share(replay: dict[str, Any], batch: int) -> float:
    """Of an engine's time with no drafts, if each step decodes for `batch` requests."""
    prefill = replay["prefill_tokens"] / _PROMPT_TOKENS_PER_STEP
    decode = replay["tokens"] / min(batch, _PROMPT_TOKENS_PER_STEP)
    return float(prefill / (prefill + decode))


def verdict(replays: dict[str, Any], batch: int) -> str:
    """`replays` has the output of `draftctl replay --json`, by the names above."""
    per_step = {name: replays[name]["tokens_per_step"] for name in _REPLAYS}
    share = prompt_share(replays[_SHARED], batch)
    speed_up = {name: 1 / (share + (1 - share) / per_step[name]) for name in _REPLAYS}
    requests, tokens = (replays[_SHARED][key] for key in ("requests", "tokens"))
    lines = [f"Tokens per step, over {requests:,} answers with {tokens:,} tokens:"]
    lines += [f"  {name:28}{per_step[name]:6.2f}" for name in _REPLAYS]
    rival, best = (
        max(names, key=per_step.__getitem__) for names in ((_NGRAM, _SUFFIX), (_ALONE, _SHARED))
    )
    rule = "the n-gram rule" if rival == _NGRAM else "the suffix rule"
    gain = round(speed_up[best] / speed_up[rival], 2)  # The advice must fit what is printed.
    lines += [
        f"With --batch {batch}, about {share:.0%} of the time goes to prompts, "
        "which drafts do not shorten.",
        f"So draftd is up to {speed_up[best]:.2f} times as fast as no drafts, "
        f"and {gain:.2f} times as fast as {rule}.",
        "draftd's tokens per step are a floor. A trace has no logits, and in an engine it also "
        "drafts from the model's own forecasts.",
    ]
    if max(per_step.values()) < _LEAST_TOKENS_PER_STEP:
        lines.append(f"These answers repeat too little for drafts from text. {_ONLY_FORECASTS}")
    elif max(speed_up.values()) < _LEAST_SPEED_UP:
        lines.append("Prompts take too much of the time for any drafts to be worth running.")
    elif gain < _CLEAR_GAIN:
        lines.append(f"For drafts from text alone, use {rule}. {_ONLY_FORECASTS}")
    else:
        wins_alone = speed_up[_ALONE] >= _CLEAR_GAIN * speed_up[rival]
        needs_corpus = not wins_alone or per_step[_SHARED] > _CLEAR_GAIN * per_step[_ALONE]
        corpus = " and with DRAFTD_CORPUS set" if needs_corpus else ""
        lines.append(f"Try it in the engine, first with DRAFTD_MODE=shadow{corpus}.")
    if tokens < _FEW_TOKENS:
        lines.append(f"With fewer than {_FEW_TOKENS:,} tokens, this is only a rough guide.")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="draftd-trial", description=__doc__)
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("trace", type=Path, help="from draftd-trace")
    parser.add_argument("--out", type=Path, default="trial.png", help="a .png, .svg or .pdf file")
    parser.add_argument("--max-draft", type=int, default=8, help="the most tokens in a draft")
    parser.add_argument(
        "--batch", type=int, default=16, help="how many requests the engine runs at once"
    )
    parser.add_argument(
        "--bin", type=Path, help="the folder of draftd and draftctl, if not on PATH"
    )
    flags = parser.parse_args()
    if flags.batch < 1:
        parser.error("--batch must be at least 1")
    server, client = (
        str(flags.bin.absolute() / name) if flags.bin else name for name in ("draftd", "draftctl")
    )
    try:
        replays, environment = {}, environment_without_settings()
        # Detached, it outlives a signal to this whole group, and removes its folder.
        daemon = DaemonProcess([server, "--device=cpu"], environment=environment, detached=True)
        with daemon:
            for name, options in _REPLAYS.items():
                print(f"Replaying: {name}", file=sys.stderr)
                command = [client, f"--server={daemon.address}", "--json", "replay", *options]
                command += [f"--max-draft={flags.max_draft}", str(flags.trace.absolute())]
                replay = subprocess.run(command, capture_output=True, text=True, env=environment)
                if replay.returncode:
                    raise ValueError(replay.stderr.strip())
                replays[name] = json.loads(replay.stdout)
        if not replays[_NGRAM]["steps"]:
            raise ValueError("no answer in the trace has a second token")
        print(verdict(replays, flags.batch))
        plot.save([plot.result_of(name, replay) for name, replay in replays.items()], flags.out)
    except (OSError, ValueError) as error:
        sys.exit(f"draftd-trial: {error}")
    print(f"The plot is in {flags.out}.")
