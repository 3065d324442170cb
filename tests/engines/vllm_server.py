"""`vllm serve` on the CPU, with so little room that requests are split and preempted."""

import json
import random
import sys
from pathlib import Path

from engine_server import model_folder, serving
from small_model import SPOKEN, Model

ACCEPTED = "vllm:spec_decode_num_accepted_tokens_total"
SIDE_BRANCHES = "test_side_branches_total"
CONTEXT = 224
ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "DRAFTD_DEADLINE_MS": "5000",
    "OPENBLAS_NUM_THREADS": "1",  # Its idle threads would spin beside Triton's interpreter.
    "TRITON_INTERPRET": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_TARGET_DEVICE": "cpu",
}


def vllm(speculation, daemon=None, worker="Worker", *flags, model=None, ranks=1, **environment):
    command = [
        Path(sys.executable).with_name("vllm"),
        "serve",
        model or model_folder(),
        "--dtype=float32",
        "--enforce-eager",
        '--compilation-config={"custom_ops": ["none"]}',
        '--kernel-config={"enable_jit_warmup": false}',
        '--structured-outputs-config={"backend": "xgrammar", "disable_any_whitespace": true}',
        f"--worker-cls=vllm_cpu_worker.{worker}",
        f"--tensor-parallel-size={ranks}",
        f"--distributed-executor-backend={'uni' if ranks == 1 else 'mp'}",
        f"--max-model-len={CONTEXT}",
        "--max-num-seqs=4",
        "--max-num-batched-tokens=80",
        "--block-size=32",
        "--num-gpu-blocks-override=10",
        "--no-scheduler-reserve-full-isl",
        f"--kv-cache-memory-bytes={1 << 26}",
        *flags,
    ]
    if speculation:
        command.append(f"--speculative-config={json.dumps(speculation)}")
    server = {"DRAFTD_SERVER": daemon.address} if daemon else {}
    return serving(command, ENVIRONMENT | server | environment)


class SmallEngine:
    """Serves a model that takes seconds, where the real one would take minutes."""

    PROMPT, COUNT = random.Random(0).choices(range(SPOKEN), k=100), 32

    def __init__(self, folder):
        self.model = Model(folder, "cpu", layers=2)
        self.model.add_tokenizer()
        self.expected = self.model.greedy(self.PROMPT, self.COUNT)

    def serve(self, speculation, daemon, worker, *flags, **environment):
        return vllm(speculation, daemon, worker, *flags, model=self.model.folder, **environment)

    def answer(self, server):
        return server.complete(self.PROMPT, self.COUNT)
