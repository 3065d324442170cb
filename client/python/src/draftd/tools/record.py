"""Has a real model answer prompts with drafts, and records its forecasts for `draftd-train`.

It starts a daemon of its own. The model runs on a GPU if there is one.
"""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from draftd import __version__, _wire
from draftd._daemon_process import DaemonProcess, environment_without_settings
from draftd.connection import Connection, Credentials, DraftdError
from draftd.drafter import Drafter
from draftd.options import Options
from draftd.tools.log_files import read_log

if TYPE_CHECKING:
    from draftd.tools.heads import Head
    from draftd.tools.live import Answer, ForwardPass

_KEPT_AT_END = (
    64  # Of a prompt that is cut, since that is where a chat template asks for an answer.
)
_PATIENCE_SECONDS = 60


def add_flags(parser: argparse.ArgumentParser) -> None:
    """Those that `answers` needs."""
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument(
        "prompts", type=Path, help='a trace in the model\'s tokens, or lines of {"turns": [TEXT]}'
    )
    parser.add_argument("--weights", help="that the daemon drafts with, if not the built-in ones")
    parser.add_argument("--max-draft", type=int, default=32, help="the tokens in each draft")
    parser.add_argument("--chains", action="store_true", help="in place of trees")
    parser.add_argument("--corpus", action="store_true", help="requests share their output")
    parser.add_argument("--head", help="an EAGLE head's folder, or a smaller model, to draft too")
    parser.add_argument("--head-tokens", type=int, default=5, help="that it drafts in each step")
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--max-prompt", type=int, default=1024, help="longer ones are cut")
    parser.add_argument("--max-response", type=int, default=256)
    parser.add_argument("--draftd", default="draftd", help="the daemon's program")


def read_prompts(flags: argparse.Namespace) -> list[list[int]]:
    """Raises ValueError, naming the line at fault."""
    from transformers import AutoTokenizer  # Slow, so not before the flags are checked.

    tokenizer: Any = AutoTokenizer.from_pretrained(flags.model)
    prompts = []
    for place, record in read_log(flags.prompts):
        match record:
            case {"prompt": [_, *_] as prompt} if all(
                type(token) is int and 0 <= token < len(tokenizer) for token in prompt
            ):
                pass
            case {"turns": [str(question), *_]}:
                chat = [{"role": "user", "content": question}]
                prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)[
                    "input_ids"
                ]
            case ValueError():
                raise ValueError(f"{place}: {record}")
            case _:
                raise ValueError(f'{place}: it has no "prompt" of the model\'s tokens, or "turns"')
        if len(prompt) > flags.max_prompt:
            kept = min(_KEPT_AT_END, flags.max_prompt)
            prompt = [*prompt[: flags.max_prompt - kept], *prompt[-kept:]]
        prompts.append(list(prompt))
    if not prompts:
        raise ValueError(f"{flags.prompts} holds no prompts")
    return prompts


def answers(
    flags: argparse.Namespace,
    prompts: Sequence[list[int]],
    sends_forecasts: bool = True,
    make_head: "Callable[..., Head] | None" = None,
) -> Iterator["Answer"]:
    """`make_head` takes the place of Head."""
    import torch

    from draftd.tools.heads import Head
    from draftd.tools.live import Generation, LiveEngine
    from draftd.tools.tree_model import TreeModel, load

    torch.manual_seed(0)
    places = max(map(len, prompts)) + flags.max_response + flags.max_draft + flags.head_tokens
    room = flags.batch, -(-places // 64) * 64
    model = TreeModel(load(flags.model), *room)
    head = (make_head or Head)(flags.head, model, flags.head_tokens, *room) if flags.head else None
    sharing: dict[str, Any] = {"corpus": "record", "publish": "running"} if flags.corpus else {}
    options = Options(policy="blend", tree=not flags.chains, **sharing)
    generation = Generation(
        flags.batch, flags.max_draft, flags.max_response, flags.temperature, sends_forecasts
    )
    weights = [f"--weights={flags.weights}"] if flags.weights else []
    command = [flags.draftd, "--device=cpu", *weights]
    with DaemonProcess(command, environment=environment_without_settings()) as daemon:
        connection = Connection(daemon.address, credentials=Credentials())
        with Drafter(connection, options, deadline=_PATIENCE_SECONDS) as drafter:
            drafter.wait_ready(_PATIENCE_SECONDS)
            yield from LiveEngine(model, drafter, generation, head).answer(prompts)


def serialized(answer: "Answer") -> bytes:
    """The step that would open its request, append its response and send its forecasts. Messages
    that lie end to end read as one, so a recording is a single StepRequest."""
    id = np.array([answer.number], np.uint64)
    step = _wire.message("StepRequest")(
        opens=[{"id": answer.number, "tokens": _wire.column(answer.prompt)}],
        appends={
            "ids": id.tobytes(),
            "offsets": _wire.column(len(answer.prompt)),
            "counts": _wire.column(len(answer.response)),
            "tokens": _wire.column(answer.response),
        },
        forecasts=_rows(id, answer.passes),
        head_forecasts=_rows(id, answer.head_passes) if answer.head_passes else None,
    )
    return bytes(step.SerializeToString())


def _rows(id: NDArray[np.uint64], passes: Sequence["ForwardPass"]) -> dict[str, bytes]:
    return {
        "ids": id.repeat(len(passes)).tobytes(),
        "lengths": _wire.column([each.length for each in passes]),
        "counts": _wire.column([len(each.tokens) for each in passes]),
        "widths": _wire.column([each.top_tokens.shape[1] for each in passes]),
        **{
            name: b"".join(getattr(each, name).tobytes() for each in passes)
            for name in ("tokens", "parents", "top_tokens", "top_logits")
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="draftd-record", description=__doc__)
    parser.add_argument("--version", action="version", version=__version__)
    add_flags(parser)
    parser.add_argument("--out", type=Path, required=True)
    flags = parser.parse_args()
    if min(flags.batch, flags.max_prompt, flags.max_response, flags.head_tokens) < 1:
        parser.error("--batch, --max-prompt, --max-response and --head-tokens must be at least 1")
    if not (flags.max_draft >= 0 and flags.temperature >= 0):
        parser.error("--max-draft and --temperature must be at least 0")
    partial = flags.out.with_name(flags.out.name + ".tmp")
    tokens = steps = 0
    try:
        prompts = read_prompts(flags)
        partial.unlink(missing_ok=True)
        partial.touch(0o600)  # It holds users' text.
        with partial.open("wb") as out:
            for answer in answers(flags, prompts):
                out.write(serialized(answer))
                tokens += len(answer.response) - 1
                steps += len(answer.passes) - 1
        partial.replace(flags.out)
    except (DraftdError, ImportError, OSError, ValueError) as error:
        partial.unlink(missing_ok=True)
        remedy = "; run pip install 'draftd[tools]' torch" if isinstance(error, ImportError) else ""
        sys.exit(f"draftd-record: {error}{remedy}")
    print(f"{len(prompts)} answers; {tokens:,} tokens; {tokens / max(steps, 1):.3f} tokens a step")
