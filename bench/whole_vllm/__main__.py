"""Times a whole vLLM that replays recorded responses, and prints a line of JSON for each run.

The model has the shape of Llama 3 8B and random weights. vLLM's own trace replay makes it give each
recorded response, so the times are real and the drafts meet real text.
"""

import argparse
import itertools
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from daemon_process import DaemonProcess
from replay import replay
from run import Run
from workload import Request, read_documents, read_workload

from draftd import Connection
from draftd.connection import DEFAULT_ADDRESS

LLAMA_8B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 200064,
    "max_position_embeddings": 1 << 17,
    "rms_norm_eps": 1e-5,
    "torch_dtype": "bfloat16",
}
# As by default, steps of up to 512 tokens run in CUDA graphs, even those with a prefill. The model
# is not compiled, and there are fewer sizes, so that the engine starts in seconds.
GRAPHS = {
    "mode": 0,
    "cudagraph_mode": "FULL_AND_PIECEWISE",
    "prefill_cudagraph_capture_token_sizes": list(range(32, 513, 32)),
}
CORPUS = "bench"
RECONNECT_SECONDS = 1.5  # More than a client's longest pause between two attempts.


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/whole_vllm", description=__doc__)
    parser.add_argument("method", choices=["none", "ngram", "suffix", "draftd"])
    parser.add_argument("runs", nargs="+", type=Run, help=Run.__doc__)
    parser.add_argument("--traces", nargs="+", type=Path, required=True, help="taken in turn")
    parser.add_argument("--equal-tokens", action="store_true", help="from each of the traces")
    parser.add_argument("--draft", type=int, help="num_speculative_tokens")
    parser.add_argument("--requests", type=int, default=450, help="the most in a run")
    parser.add_argument("--max-prompt", type=int, default=3000, help="longer ones are left out")
    parser.add_argument("--max-response", type=int, default=256, help="longer ones are cut")
    parser.add_argument("--draftd", help="a daemon's program, in place of the engine's private one")
    parser.add_argument("--speculative", type=json.loads, default={}, help="more of its config")
    parser.add_argument("--engine", type=json.loads, default={}, help="more arguments of LLM")
    parser.add_argument("--model", type=json.loads, default={}, help="changes to config.json")
    flags = parser.parse_args()
    for run in flags.runs:
        if run.needs_own_daemon and not (flags.method == "draftd" and flags.draftd):
            parser.error(f"the run {run.text} needs the method draftd, and --draftd")
    return flags


def read_workloads(flags: argparse.Namespace) -> dict[Path | None, list[Request]]:
    """By a run's own trace, or None for --traces."""
    limits = flags.max_prompt, flags.max_response, flags.equal_tokens
    return {
        trace: read_workload([trace] if trace else flags.traces, *limits)
        for trace in {run.trace for run in flags.runs}
    }


def start_engine(flags: argparse.Namespace, folder: Path, requests: Iterable[Request]) -> Any:
    from vllm import LLM

    highest = max(max(request.prompt + request.response) for request in requests)
    model = LLAMA_8B | {"vocab_size": max(200064, highest + 1)} | flags.model
    (folder / "config.json").write_text(json.dumps(model))
    speculative = {"method": flags.method}
    if flags.draft:
        speculative |= {"num_speculative_tokens": flags.draft}
    if flags.method == "ngram":
        speculative |= {"prompt_lookup_min": 1, "prompt_lookup_max": 8}
    settings = {
        "load_format": "dummy",
        "skip_tokenizer_init": True,
        "enable_trace_replay": True,
        "max_model_len": flags.max_prompt + flags.max_response + 256,
        "max_num_seqs": max(run.batch for run in flags.runs),
        "max_num_batched_tokens": 8192,
        "kv_cache_memory_bytes": 24 << 30,
        "worker_extension_cls": "probe.Probe",
        "compilation_config": GRAPHS,
        "speculative_config": None if flags.method == "none" else speculative | flags.speculative,
    }
    return LLM(str(folder), **settings | flags.engine)


def measure(
    llm: Any, daemon: DaemonProcess | None, run: Run, requests: Sequence[Request], count: int
) -> dict[str, Any]:
    faults: list[Callable[[], None]] = []
    if daemon:
        daemon.start(run.flags)
        time.sleep(RECONNECT_SECONDS)
        if run.faults:
            faults = [daemon.kill, lambda: daemon.launch(run.flags), daemon.freeze, daemon.resume]
    if address := llm.collective_rpc("daemon_address")[0]:
        start_corpus(Connection(address), run.load)
    # This loads the kernels for long and short prompts, and lets the client connect again.
    for prompt, count_to_warm in (64, run.batch), (None, 6), (64, run.batch):
        warm = [Request(r.prompt[:prompt], r.response[:8]) for r in requests[-count_to_warm:]]
        replay(llm.llm_engine, warm, run.batch, draftd_publish="never")
        time.sleep(0.25)
    llm.reset_prefix_cache()
    llm.collective_rpc("start_probe")
    if daemon:
        daemon.take_times()
        if run.dead:
            daemon.kill()
    report = replay(llm.llm_engine, requests[:count], run.batch, faults)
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
    # Without it, a model that is not compiled has no graphs for the steps with a prefill.
    os.environ.setdefault("VLLM_USE_BREAKABLE_CUDAGRAPH", "1")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        daemon = None
        if flags.method == "draftd" and flags.draftd:
            address = os.environ["DRAFTD_SERVER"] = f"unix:{folder}/draftd.sock"
            daemon = DaemonProcess(flags.draftd, address)
            stack.callback(daemon.kill)
            daemon.start(["--device=cpu"])
        llm = start_engine(flags, Path(folder), itertools.chain(*workloads.values()))
        stack.callback(llm.llm_engine.engine_core.shutdown)
        if llm.collective_rpc("daemon_address")[0] == DEFAULT_ADDRESS:
            raise SystemExit(
                "the engine has no private daemon: install draftd-server and stop any daemon at "
                f"{DEFAULT_ADDRESS}, or pass --draftd"
            )
        for run in flags.runs:
            requests, count = workloads[run.trace], run.requests or flags.requests
            heading = {"method": flags.method, "draft": flags.draft, "run": run.text}
            heading["graphs"] = llm.llm_engine.vllm_config.compilation_config.cudagraph_mode.name
            print(json.dumps(heading | measure(llm, daemon, run, requests, count)), flush=True)


if __name__ == "__main__":
    main()
