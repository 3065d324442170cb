"""SGLang with no GPU and no model.

Its own: the plug-in loader, server arguments, process groups, requests and batches, and the
worker's preparation of a tree, with its Triton kernels interpreted. Its compiled kernels need a
GPU, and are mocks. In place of the scheduler and the model, each request counts round a cycle.
"""

# ruff: noqa: E402  The mocks must be in place before SGLang is imported.
import importlib.machinery
import os
import sys
from array import array
from unittest import mock

os.environ["TRITON_INTERPRET"] = "1"


class MockKernels:
    def find_spec(self, name, *_):
        if name.split(".")[0] == "sgl_kernel":
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return mock.MagicMock(__path__=[], __spec__=spec)

    def exec_module(self, module):
        pass


sys.meta_path.insert(0, MockKernels())

import torch
from conftest import MODEL
from sglang.srt import runtime_context
from sglang.srt.distributed import parallel_state
from sglang.srt.managers.schedule_batch import FINISH_ABORT, Req, ScheduleBatch
from sglang.srt.plugins import load_plugins
from sglang.srt.sampling.sampling_params import SamplingParams
from sglang.srt.server_args import ServerArgs
from sglang.srt.speculative.ngram_info import NgramVerifyInput
from sglang.srt.speculative.ngram_worker import _derive_tree_links
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

NODES = 6


def join(init_method, rank=0, ranks=1):
    load_plugins()
    arguments = ServerArgs(
        model_path=MODEL,
        device="cpu",
        tp_size=ranks,
        speculative_algorithm="DRAFTD",
        speculative_num_draft_tokens=NODES,
    )
    runtime_context.publish(
        arguments, role="scheduler", ranks=runtime_context.SpawnRanks(world_rank=rank)
    )
    parallel_state.init_distributed_environment(ranks, rank, init_method, rank, "gloo")
    with mock.patch("sglang.srt.distributed.device_communicators.pynccl.PyNcclCommunicator"):
        parallel_state.initialize_model_parallel()
    return arguments


def next_token(token):
    return token // 100 * 100 + (token + 1) % 10


class Engine:
    def __init__(self, arguments, overlap=False):
        target = mock.MagicMock(tokenizer=None)
        target.model_runner.model_config.vocab_size = 1000
        algorithm = SpeculativeAlgorithm.from_string(arguments.speculative_algorithm)
        self.worker = algorithm.create_worker(arguments)(
            server_args=arguments, gpu_id=0, nccl_port=0, target_worker=target
        )
        self.overlap = overlap
        self.requests = {}
        self.late = {}  # With overlap, a step's tokens reach their request after the next launch.
        self.trees = []

    def add(self, rid, prompt, max_tokens, **custom_params):
        sampling = SamplingParams(max_new_tokens=max_tokens, custom_params=custom_params)
        self.requests[rid] = Req(rid, "", array("q", prompt), sampling)
        self.prefill(rid)

    def prefill(self, rid):
        """Also how a retracted request comes back."""
        req = self.requests[rid]
        self.worker.insert_prompt_tails(ScheduleBatch(reqs=[req]))
        self.finish({rid: [next_token(self.text(rid)[-1])]})

    def abort_while_waiting(self, rid):
        self.requests[rid].finished_reason = FINISH_ABORT()

    def text(self, rid):
        req = self.requests[rid]
        return [*req.origin_input_ids_unpadded, *req.output_ids, *self.late.get(rid, ())]

    def decode(self, rids):
        late = [self.late.get(rid, []) for rid in rids]
        batch = ScheduleBatch(reqs=[self.requests[rid] for rid in rids])
        batch.spec_info = NgramVerifyInput(
            draft_token_num=NODES,
            new_seq_lens=torch.tensor([len(self.text(rid)) for rid in rids]),
            accept_tokens=torch.tensor([row + [0] * (NODES - len(row)) for row in late]).flatten(),
            accept_lens=torch.tensor(list(map(len, late))),
        )
        for req, row in zip(batch.reqs, late, strict=True):
            req.inflight_steps = 2 if row else 1
        tokens, masks = self.worker._prepare_draft_tokens(batch)
        self.trees.append((tokens.tolist(), masks.tolist()))
        links = _derive_tree_links(masks.astype(bool), len(rids), NODES)
        rows = zip(
            rids,
            tokens.reshape(-1, NODES).tolist(),
            *(link.tolist() for link in links),
            strict=True,
        )
        self.finish({rid: self.verify(rid, *tree) for rid, *tree in rows})

    def verify(self, rid, tokens, first_child, next_sibling):
        assert tokens[0] == self.text(rid)[-1]
        accepted, node = [next_token(tokens[0])], first_child[0]
        while node >= 0:
            if tokens[node] == accepted[-1]:
                accepted.append(next_token(tokens[node]))
                node = first_child[node]
            else:
                node = next_sibling[node]
        return accepted

    def finish(self, results):
        if self.overlap:
            results, self.late = self.late, results
        for rid, tokens in results.items():
            req = self.requests[rid]
            left = req.sampling_params.max_new_tokens - len(req.output_ids)
            req.output_ids.extend(tokens[:left])
            if 0 < left <= len(tokens):
                self.worker.note_request_finished(rid=rid, natural_stop=False)

    def running(self):
        return [
            rid
            for rid, req in self.requests.items()
            if len(req.output_ids) < req.sampling_params.max_new_tokens and not req.finished()
        ]
