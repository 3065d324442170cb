"""Times a whole vLLM, and prints a line of JSON for each run.

With --traces the model has random weights, and vLLM's own trace replay makes it give each recorded
response. With --questions it is live: a real small model answers, widened to the cost of a large.
"""

import argparse
import itertools
import json
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from daemon_process import DaemonProcess
from models import write_random, write_widened
from replay import replay
from run import Run
from workload import Request, read_documents, read_questions, read_workload

from draftd import Connection, _native

CORPUS = "bench"
RECONNECT_SECONDS = 1.5  # More than a client's longest pause between two attempts.


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/whole_vllm", description=__doc__)
    parser.add_argument("method", help="none, or one of vLLM's or draftd's, such as suffix")
    parser.add_argument("runs", nargs="+", type=Run, help=Run.__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--traces", nargs="+", type=Path, help="taken in turn")
    source.add_argument("--questions", type=Path, help='lines of {"turns": [QUESTION]}')
    parser.add_argument("--live-model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--billions", type=float, default=8, help="its weights, once widened")
    parser.add_argument("--equal-tokens", action="store_true", help="from each of the traces")
    parser.add_argument("--draft", type=int, help="num_speculative_tokens")
    parser.add_argument("--head", help="the model of a method such as eagle or draftd_eagle")
    parser.add_argument("--requests", type=int, default=450, help="the most in a run")
    parser.add_argument("--max-prompt", type=int, default=3000, help="longer ones are left out")
    parser.add_argument("--max-response", type=int, default=256, help="longer ones are cut")
    parser.add_argument("--draftd", help="a daemon's program, in place of the engine's private one")
    parser.add_argument("--speculative", type=json.loads, default={}, help="more of its config")
    parser.add_argument("--engine", type=json.loads, default={}, help="more arguments of LLM")
    parser.add_argument("--model", type=json.loads, default={}, help="changes to config.json")
    flags = parser.parse_args()
    for run in flags.runs:
        if run.needs_own_daemon and not uses_own_daemon(flags):
            parser.error(f"the run {run.text} needs a method of draftd's, and --draftd")
        if run.draft and (flags.method.startswith("draftd") or run.draft > (flags.draft or 0)):
            parser.error(f"the run {run.text} needs a method of vLLM's, and as long a --draft")
        if (run.trace and flags.questions) or ((run.sampling or run.schema) and flags.traces):
            parser.error(f"the run {run.text} is for the other of --traces and --questions")
    return flags


def uses_own_daemon(flags: argparse.Namespace) -> bool:
    return bool(flags.method.startswith("draftd") and flags.draftd)


def read_workloads(flags: argparse.Namespace) -> dict[Path | None, list[Request]]:
    """By a run's own trace, or None for the rest."""
    if flags.questions:
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(flags.live_model)
        return {
            None: read_questions(flags.questions, tokenizer, flags.max_prompt, flags.max_response)
        }
    limits = flags.max_prompt, flags.max_response, flags.equal_tokens
    return {
        trace: read_workload([trace] if trace else flags.traces, *limits)
        for trace in {run.trace for run in flags.runs}
    }


def start_engine(flags: argparse.Namespace, folder: Path, requests: Sequence[Request]) -> Any:
    from vllm import LLM

    if flags.questions:
        model = write_widened(folder, flags.live_model, flags.billions)
    else:
        highest = max(max(request.prompt + (request.response or [])) for request in requests)
        model = write_random(folder, highest, flags.model)
    speculative = {"method": flags.method}
    if flags.draft:
        speculative |= {"num_speculative_tokens": flags.draft}
    if flags.head:
        speculative |= {"model": flags.head}
    if flags.method == "ngram":
        speculative |= {"prompt_lookup_min": 1, "prompt_lookup_max": 8}
    settings = {
        "max_model_len": flags.max_prompt + flags.max_response + 256,
        "max_num_seqs": max(run.batch for run in flags.runs),
        "max_num_batched_tokens": 8192,
        "kv_cache_memory_bytes": 24 << 30,
        "worker_extension_cls": "probe.Probe",
        "speculative_config": None if flags.method == "none" else speculative | flags.speculative,
    }
    if drafts := sorted({run.draft for run in flags.runs if run.draft}):
        settings |= with_graphs_for(drafts, settings)
    return LLM(str(folder), **settings | model | flags.engine)


def with_graphs_for(drafts: Sequence[int], settings: dict[str, Any]) -> dict[str, Any]:
    """vLLM makes graphs for the lengths in its schedule, so each gets a batch above the largest."""
    batch = settings["max_num_seqs"]
    schedule = [(batch + i if i else 1, batch + i, draft) for i, draft in enumerate(drafts)]
    most = schedule[-1][1]
    return {
        "max_num_seqs": most,
        "speculative_config": settings["speculative_config"]
        | {"num_speculative_tokens_per_batch_size": schedule},
        "compilation_config": {
            "max_decode_cudagraph_capture_requests": most,
            "max_decode_cudagraph_capture_tokens": most * (drafts[-1] + 1),
        },
    }


def measure(
    llm: Any, daemon: DaemonProcess | None, run: Run, requests: Sequence[Request], count: int
) -> dict[str, Any]:
    faults: list[Callable[[], None]] = []
    if run.draft:
        llm.collective_rpc("set_draft", args=(run.draft,))
    if daemon:
        daemon.start(run.flags)
        time.sleep(RECONNECT_SECONDS)
        if run.faults:
            faults = [daemon.kill, lambda: daemon.launch(run.flags), daemon.freeze, daemon.resume]
    if address := llm.collective_rpc("daemon_address")[0]:
        start_corpus(Connection(address), run.load)
    # This loads the kernels for long and short prompts, and lets the client connect again.
    for prompt, count_to_warm in (64, run.batch), (None, 6), (64, run.batch):
        warm = [
            Request(
                each.prompt[:prompt], min(each.most_tokens, 8), each.response and each.response[:8]
            )
            for each in requests[-count_to_warm:]
        ]
        replay(llm.llm_engine, warm, run, draftd_publish="never")
        time.sleep(0.25)
    llm.reset_prefix_cache()
    llm.collective_rpc("start_probe", args=(run.slowdown,))
    if daemon:
        daemon.take_times()
        if run.dead:
            daemon.kill()
    report = replay(llm.llm_engine, requests[:count], run, faults)
    report |= llm.collective_rpc("read_probe")[0]
    return report | (daemon.take_times() if daemon and not (faults or run.dead) else {})


def start_corpus(connection: Connection, documents: Path | None) -> None:
    """It holds those documents, and nothing from an earlier run."""
    if any(corpus.name == CORPUS for corpus in connection.corpora()):
        connection.drop_corpus(CORPUS)
    if documents:
        connection.load_corpus(CORPUS, read_documents(documents))


def main() -> None:
    flags = parse_flags()
    try:
        workloads = read_workloads(flags)
    except (OSError, ValueError) as error:
        raise SystemExit(str(error)) from None
    # The engine's worker is another process, and must find the probe.
    paths = [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    os.environ["DRAFTD_CORPUS"] = CORPUS
    os.environ.pop("DRAFTD_SERVER", None)  # The runs must not use a daemon that has other callers.
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        daemon = None
        if uses_own_daemon(flags):
            daemon = DaemonProcess(flags.draftd)
            os.environ["DRAFTD_SERVER"] = daemon.address
            stack.callback(daemon.close)
            daemon.start(["--device=cpu"])
        llm = start_engine(flags, Path(folder), [*itertools.chain(*workloads.values())])
        stack.callback(llm.llm_engine.engine_core.shutdown)
        if llm.collective_rpc("daemon_address")[0] == _native.default_address():
            raise SystemExit(
                "the engine has no private daemon: install draftd-server and stop any daemon at "
                f"{_native.default_address()}, or pass --draftd"
            )
        for run in flags.runs:
            requests, count = workloads[run.trace], run.requests or flags.requests
            heading = {"method": flags.method, "draft": flags.draft, "run": run.text}
            compilation = llm.llm_engine.vllm_config.compilation_config
            heading |= {
                "compiled": compilation.mode.name,
                "graphs": compilation.cudagraph_mode.name,
            }
            print(json.dumps(heading | measure(llm, daemon, run, requests, count)), flush=True)


if __name__ == "__main__":
    main()
