"""Times a whole vLLM that replays recorded responses, and prints a line of JSON for each run.

The model has the shape of Llama 3 8B and random weights. vLLM's own trace replay makes it give each
recorded response, so the times are real and the drafts meet real text.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from daemon_process import DaemonProcess
from replay import replay
from workload import Request, read_workload

from draftd.engines.settings import Settings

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
MOST_TOKENS_IN_A_GRAPH = 2048


class Run:
    """BATCH, and then any of: ,cuda (the daemon is on the engine's GPU) ,dead (it is killed
    first) ,faults (it is killed, restarted, frozen and resumed) and ,FLAG=VALUE (one of its flags,
    such as cpu-threads=4)."""

    def __init__(self, text: str) -> None:
        batch, *words = text.split(",")
        self.text, self.batch, self.faults = text, int(batch), "faults" in words
        self.dead = "dead" in words
        flags = [word for word in words if word not in ("cuda", "dead", "faults")]
        if self.batch < 1 or any("=" not in flag for flag in flags):
            raise ValueError(text)
        self.flags = ["--device=" + ("cuda" if "cuda" in words else "cpu")]
        self.flags += ["--" + flag for flag in flags]


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser("bench/whole_vllm", description=__doc__)
    parser.add_argument("method", choices=["none", "ngram", "suffix", "draftd"])
    parser.add_argument("runs", nargs="+", type=Run, help=Run.__doc__)
    parser.add_argument("--traces", nargs="+", type=Path, required=True, help="taken in turn")
    parser.add_argument("--equal-tokens", action="store_true", help="from each of the traces")
    parser.add_argument(
        "--draft", type=int, default=8, help="tokens in a chain; the most, if DRAFTD_LENGTHS=auto"
    )
    parser.add_argument("--requests", type=int, help="default: 9 for each in the batch, up to 450")
    parser.add_argument("--max-prompt", type=int, default=3000, help="longer ones are left out")
    parser.add_argument("--max-response", type=int, default=256, help="longer ones are cut")
    parser.add_argument("--draftd", default="build/bin/draftd", help="the daemon's program")
    parser.add_argument("--speculative", type=json.loads, default={}, help="more of its config")
    parser.add_argument("--engine", type=json.loads, default={}, help="more arguments of LLM")
    parser.add_argument("--model", type=json.loads, default={}, help="changes to config.json")
    return parser.parse_args()


def graph_sizes(most_requests: int, lengths: Sequence[int]) -> list[int]:
    batches = {1, 2, 4, 8, 12, *range(16, most_requests, 16), most_requests}
    sizes = {batch * (1 + k) for batch in batches if batch <= most_requests for k in lengths}
    return sorted(size for size in sizes if size <= MOST_TOKENS_IN_A_GRAPH)


def start_engine(flags: argparse.Namespace, folder: Path, requests: Sequence[Request]) -> Any:
    from vllm import LLM

    highest = max(max(request.prompt + request.response) for request in requests)
    model = LLAMA_8B | {"vocab_size": max(200064, highest + 1)} | flags.model
    (folder / "config.json").write_text(json.dumps(model))
    speculative = {"method": flags.method, "num_speculative_tokens": flags.draft}
    if flags.method == "ngram":
        speculative |= {"prompt_lookup_min": 1, "prompt_lookup_max": 8}
    most_requests = max(run.batch for run in flags.runs)
    lengths = [0 if flags.method == "none" else flags.draft]
    if flags.method == "draftd" and (chosen := Settings.load()).mode != "on":
        lengths = [0]
    elif flags.method == "draftd" and (
        chosen.lengths == "auto" or (chosen.shape == "tree" and not chosen.lengths)
    ):
        lengths = [length for length in (0, 1, 2, 4, 8, 16, 32) if length <= flags.draft]
    settings = {
        "load_format": "dummy",
        "skip_tokenizer_init": True,
        "enable_trace_replay": True,
        "max_model_len": flags.max_prompt + flags.max_response + 256,
        "max_num_seqs": most_requests,
        "max_num_batched_tokens": 8192,
        "kv_cache_memory_bytes": 24 << 30,
        "worker_extension_cls": "probe.Probe",
        # Decode steps run in CUDA graphs, and those with a prefill run eagerly.
        "compilation_config": {
            "mode": 0,
            "cudagraph_mode": "FULL_DECODE_ONLY",
            "cudagraph_capture_sizes": graph_sizes(most_requests, lengths),
        },
        "speculative_config": None if flags.method == "none" else speculative | flags.speculative,
    }
    return LLM(str(folder), **settings | flags.engine)


def measure(
    llm: Any, daemon: DaemonProcess | None, run: Run, requests: Sequence[Request], count: int
) -> dict[str, Any]:
    faults: list[Callable[[], None]] = []
    if daemon:
        daemon.start(run.flags)  # A new one, with an empty corpus.
        if run.faults:
            faults = [daemon.kill, lambda: daemon.launch(run.flags), daemon.freeze, daemon.resume]
    # This loads the kernels for long and short prompts, and lets the client connect again.
    for prompt, count_to_warm in (64, run.batch), (None, 12), (64, run.batch):
        warm = [Request(r.prompt[:prompt], r.response[:16]) for r in requests[-count_to_warm:]]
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


def main() -> None:
    flags = parse_flags()
    try:
        requests = read_workload(
            flags.traces, flags.max_prompt, flags.max_response, flags.equal_tokens
        )
    except (OSError, ValueError) as error:
        raise SystemExit(str(error)) from None
    # The engine's worker is another process, and must find the probe.
    paths = [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        os.environ.update(DRAFTD_SERVER=f"unix:{folder}/draftd.sock", DRAFTD_CORPUS="bench")
        daemon = None
        if flags.method == "draftd":
            daemon = DaemonProcess(flags.draftd, os.environ["DRAFTD_SERVER"])
            stack.callback(daemon.kill)
            daemon.start(["--device=cpu"])
        llm = start_engine(flags, Path(folder), requests)
        stack.callback(llm.llm_engine.engine_core.shutdown)
        for run in flags.runs:
            count = flags.requests or min(9 * run.batch, 450)
            heading = {"method": flags.method, "draft": flags.draft, "run": run.text}
            print(json.dumps(heading | measure(llm, daemon, run, requests, count)), flush=True)


if __name__ == "__main__":
    main()
