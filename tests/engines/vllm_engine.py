"""vLLM with no GPU and no model.

Its own: the plug-in loader, configuration, scheduler, process groups, request state, and the model
runner's handling of new, finished and preempted requests. Its Triton kernels are interpreted. In
place of the forward pass and the sampler, each request counts round a cycle of tokens.
"""

import os

os.environ |= {
    "VLLM_TARGET_DEVICE": "cpu",
    "TRITON_INTERPRET": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "VLLM_CPU_KVCACHE_SPACE": "1",
}

import dataclasses
from unittest import mock

import numpy as np
import torch
import vllm.v1.worker.cpu.shm  # noqa: F401  Its patches for a machine with no GPU.
from conftest import MODEL
from vllm import SamplingParams
from vllm.config import set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.engine.arg_utils import EngineArgs
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheConfig, KVCacheGroup
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.worker.gpu.input_batch import InputBatch, InputBuffers, post_update
from vllm.v1.worker.gpu.model_runner import GPUModelRunner
from vllm.v1.worker.gpu.spec_decode import init_speculator
from vllm.v1.worker.gpu.states import RequestState

WIDTH = 4
BLOCK = 16
CPU = torch.device("cpu")


def configure(address, **options):
    options = {"server": address, "deadline_ms": 60_000, **options}
    speculation = {
        "method": "draftd",
        "num_speculative_tokens": WIDTH,
        "speculator_options": options,
    }
    arguments = EngineArgs(
        MODEL,
        max_model_len=256,
        max_num_seqs=4,
        max_num_batched_tokens=32,
        block_size=BLOCK,
        enable_prefix_caching=False,
        enforce_eager=True,
        speculative_config=speculation,
    )
    return arguments.create_engine_config()


def join(config, init_method, rank=0, ranks=1):
    with set_current_vllm_config(config):
        parallel_state.init_distributed_environment(ranks, rank, init_method, rank, "gloo")
        parallel_state.initialize_model_parallel(ranks)


def next_token(history):
    return history[-1] // 100 * 100 + (history[-1] + 1) % 10


class Engine:
    def __init__(self, config, blocks=100):
        layer = AttentionSpec(block_size=BLOCK, num_kv_heads=1, head_size=1, dtype=torch.float32)
        config.cache_config.num_gpu_blocks = blocks
        cache = KVCacheConfig(
            blocks, [], [KVCacheGroup({"layer": layer}, FullAttentionManager.config(), BLOCK)]
        )
        self.scheduler = Scheduler(config, cache, StructuredOutputManager(config), BLOCK)
        self.states = RequestState(4, 256, 32, WIDTH, config.model_config.get_vocab_size(), CPU)
        self.speculator = init_speculator(config, CPU, self.states)
        self.runner = mock.MagicMock(
            req_states=self.states, speculator=self.speculator, pooling_runner=None
        )
        self.runner._remove_request = lambda name: GPUModelRunner._remove_request(self.runner, name)
        self.requests = {}
        self.drafts = []  # Of each step, by request.
        self.preemptions = 0

    def add(self, name, prompt, max_tokens, **extra_args):
        sampling = SamplingParams(max_tokens=max_tokens, ignore_eos=True, extra_args=extra_args)
        self.requests[name] = Request(name, prompt, sampling, None)
        self.scheduler.add_request(self.requests[name])

    def abort(self, name):
        self.scheduler.finish_requests(name, RequestStatus.FINISHED_ABORTED)

    def run(self):
        while self.scheduler.has_requests():
            self.step()

    def step(self):
        plan = self.scheduler.schedule()
        self.preemptions += len(plan.preempted_req_ids or ())
        GPUModelRunner.finish_requests(self.runner, plan)
        GPUModelRunner.add_requests(self.runner, plan)
        names = list(plan.num_scheduled_tokens)
        sampled = [
            self.sample(name, plan.scheduled_spec_decode_tokens.get(name, [])) for name in names
        ]
        drafts = self.propose(names, sampled) if names else []
        self.scheduler.update_from_output(
            plan, ModelRunnerOutput(req_ids=names, sampled_token_ids=sampled)
        )
        self.scheduler.update_draft_token_ids(DraftTokenIds(names, drafts))
        self.drafts.append(dict(zip(names, drafts, strict=True)))

    def sample(self, name, draft):
        request = self.requests[name]
        if request.num_computed_tokens < request.num_tokens:
            return []
        sampled = [next_token(request.all_token_ids)]
        while draft[: len(sampled)] == sampled:
            sampled.append(next_token(sampled))
        return sampled

    def propose(self, names, sampled):
        states, slots = self.states, np.int32([self.states.req_id_to_index[name] for name in names])
        batch = InputBatch.make_dummy(len(names), len(names), InputBuffers(4, 32, CPU))
        batch = dataclasses.replace(
            batch, req_ids=names, idx_mapping=torch.tensor(slots), idx_mapping_np=slots
        )
        counts = torch.tensor(list(map(len, sampled)), dtype=torch.int32)
        padded = torch.tensor([row + [-1] * (WIDTH + 1 - len(row)) for row in sampled])
        last, rejected = states.last_sampled_tokens, torch.zeros_like(counts)
        post_update(
            batch.idx_mapping,
            states.num_computed_tokens.gpu,
            last,
            None,
            padded,
            counts,
            rejected,
            batch.query_start_loc,
            states.all_token_ids.gpu,
            states.total_len.gpu,
        )
        drafts = self.speculator.propose(
            batch,
            {},
            {},
            None,
            None,
            counts,
            rejected,
            last,
            None,
            None,
            None,
            num_speculative_tokens=WIDTH,
            dp_sync_state=None,
            mm_inputs=None,
        )
        states.draft_tokens[batch.idx_mapping] = drafts
        return drafts.tolist()
