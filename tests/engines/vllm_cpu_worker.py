"""Lets vLLM's CUDA wheel serve on a CPU, slowly: attention in PyTorch, and Triton interpreted."""

from vllm.v1.worker import cpu_worker  # isort: skip  It patches torch, so it is first.

import dataclasses
import functools
import os
import time
from unittest import mock

import torch
from planted import PLANTED
from prometheus_client import Counter
from triton.runtime import interpreter
from vllm import SamplingParams, _cpu_ops, _custom_ops
from vllm.v1.attention.backends import cpu_attn
from vllm.v1.sample.ops import topk_topp_sampler
from vllm.v1.worker.gpu import model_runner, warmup
from vllm.v1.worker.gpu.sample import gumbel
from vllm.v1.worker.gpu.spec_decode import adaptive_verification, rejection_sampler_utils

from draftd.engines.common.boundary import wrap
from draftd.engines.gpu.kernels import attention as attention_kernels
from draftd.engines.gpu.kernels import penalties as penalty_kernels
from draftd.engines.gpu.kernels import trees as tree_kernels
from draftd.engines.gpu.relay import Relay
from draftd.engines.gpu.tree_batch import TreeBatch
from draftd.engines.vllm.lengths import trimmer
from draftd.engines.vllm.lengths.masks import MaskApplier
from draftd.engines.vllm.trees import safety

FORWARD_TOKENS = Counter("test_forward_tokens", "Tokens that the model has run on")
MASKS = Counter("test_masks", "Rows of masks that the scheduler has sent")
PENALIZED = Counter("test_penalized_forecasts", "Those with a logit that only a penalty gives")
SIDE_BRANCHES = Counter("test_side_branches", "Accepted paths that did not start their draft")


def store(key, value, key_cache, value_cache, slots, *_, **__):
    rows = (slots >= 0).nonzero()[:, 0]
    blocks, places = slots[rows] // key_cache.shape[2], slots[rows] % key_cache.shape[2]
    key_cache[blocks, :, places], value_cache[blocks, :, places] = key[rows], value[rows]


def attend(
    query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_
):
    starts = query_start_loc.tolist()
    rows = zip(starts, starts[1:], seq_lens.tolist(), block_table.long(), strict=False)
    for start, end, length, blocks in rows:
        used = blocks[: -(-length // key_cache.shape[2])]
        keys, values = (
            cache[used].transpose(0, 1).flatten(1, 2)[:, :length]
            for cache in (key_cache, value_cache)
        )
        seen = torch.ones(end - start, length, dtype=torch.bool).tril(length - end + start)
        output[start:end] = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1), keys, values, seen, scale=scale, enable_gqa=True
        ).transpose(0, 1)


def keep_top(logits, k, p):
    logits[:] = topk_topp_sampler.apply_top_k_top_p_pytorch(logits.clone(), k, p)


def normalize(out, states, weight, epsilon):
    """With a row of weights for each layer, the states are by layer too."""
    shape = (*weight.shape[:-1], *[1] * (states.ndim - weight.ndim), -1)
    out[:] = torch.rms_norm(states, states.shape[-1:], eps=epsilon) * weight.view(shape)


def rotate(positions, keys, _, head_size, cosines_and_sines, is_neox):
    cosines, sines = cosines_and_sines[positions, None].chunk(2, -1)
    first, second = keys.view(len(keys), -1, head_size).chunk(2, -1)
    first[:], second[:] = first * cosines - second * sines, second * cosines + first * sines


def widen_tiles(function):
    """The interpreter's time goes by the number of tiles, so one takes the whole vocabulary."""
    constants = (
        1 << 16 if value in (1024, 8192) else value for value in function.__code__.co_consts
    )
    function.__code__ = function.__code__.replace(co_consts=tuple(constants))


def hasten_interpreter():
    """Most of its time goes on patching Triton's language again for each call within a kernel, and
    on preparing checks for overflow that only Triton's debug mode makes."""
    patch_once, builder = functools.cache(interpreter._patch_lang), interpreter.interpreter_builder

    def call(function, *args, **kwargs):
        patch_once(function.fn)
        return function.rewrite()(*args, **kwargs)

    interpreter.InterpretedFunction.__call__ = call
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)


class Worker(cpu_worker.CPUWorker):
    def __init__(self, vllm_config, *args, **kwargs):
        torch.ops._C.init_cpu_memory_env = lambda nodes: None
        # Otherwise each data-parallel engine would need a NUMA node of its own.
        cpu_worker.get_worker_memory_nodes = lambda assigned: [0]
        _cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
        _cpu_ops.cpu_attn_reshape_and_cache = store
        _cpu_ops.cpu_attention_with_kv_cache = attend
        _cpu_ops.cpu_topk_topp_exact = keep_top
        _custom_ops.rms_norm, _custom_ops.rotary_embedding = normalize, rotate  # For DFlash.
        topk_topp_sampler.HAS_TRITON = False  # That kernel fails in the interpreter.
        hasten_interpreter()
        widen_tiles(gumbel.gumbel_sample)
        widen_tiles(rejection_sampler_utils.rejection_sample)
        super().__init__(vllm_config, *args, **kwargs)

    def init_device(self):
        """It makes its runner as the worker for a GPU does."""
        cpu_worker.CPUModelRunner = lambda config, device: self._make_model_runner()
        super().init_device()

    def load_model(self, **options):
        super().load_model(**options)
        seconds = float(os.environ.get("TEST_SECONDS_FOR_A_TOKEN", 0))
        if not seconds:  # The first guess then stands, by which a token costs as on a GPU.
            trimmer.Trimmer._launch = lambda self, start: start()

        def count(model, inputs, hidden):
            FORWARD_TOKENS.inc(len(hidden))
            time.sleep(seconds * len(hidden))

        def count_masks(applier, logits, step, names, masks):
            MASKS.inc(len(masks))
            apply(applier, logits, step, names, masks)

        def count_forecasts(post, relay, logits, step):
            PENALIZED.inc(bool((logits < -100).any()))
            post(relay, logits, step)

        wrap(Relay, "post_forecasts", count_forecasts)
        self.model_runner.model.register_forward_hook(count)
        apply, MaskApplier.apply_grammar_bitmask = MaskApplier.apply_grammar_bitmask, count_masks


class AsyncWorker(Worker):
    """Schedules a step before the last one's drafts are known, as vLLM does on a GPU."""

    def __init__(self, vllm_config, *args, **kwargs):
        vllm_config.scheduler_config.async_scheduling = True
        super().__init__(vllm_config, *args, **kwargs)

    def load_model(self, **options):
        """Loading a head may resolve the config again, which on a CPU turns that off."""
        super().load_model(**options)
        self.scheduler_config.async_scheduling = True


class AdaptiveWorker(AsyncWorker):
    """Also runs vLLM's adaptive verification, which it keeps for GPUs with CUDA graphs."""

    def __init__(self, vllm_config, *args, **kwargs):
        from draftd.engines.vllm import layers

        vllm_config.speculative_config.speculator_options["draftd_plan"]["features"] += ["UNEVEN"]
        layers.why_layers_need_even_lengths = lambda *_: None
        type(vllm_config)._validate_adaptive_verification = lambda config: None
        model_runner.resolve_adaptive_cudagraph_mode = lambda mode, **_: mode
        adaptive_verification.get_query_lens_mismatch_unsupported_backend = lambda *_, **__: None
        adaptive_verification.get_varlen_cudagraph_unsupported_backend = lambda *_, **__: None
        super().__init__(vllm_config, *args, **kwargs)

    def compile_or_warm_up_model(self):
        """With the made-up steps by which vLLM compiles its kernels on a GPU."""
        options = {"top_p": 0.9, "repetition_penalty": 1.2, "_bad_words_token_ids": [[1, 2]]}
        plainer = SamplingParams(temperature=0.9, logprobs=1, **options)
        with mock.patch.object(SamplingParams, "for_sampler_warmup", return_value=plainer):
            warmup.warmup_kernels(self.model_runner, self.execute_model, self.sample_tokens)
        return super().compile_or_warm_up_model()


class TreeWorker(Worker):
    """Has FlashAttention's cache, and PyTorch in the place of its kernel, as trees need."""

    def __init__(self, vllm_config, *args, **kwargs):
        cpu_attn.CPUAttentionBackend.supports_batch_invariance = classmethod(lambda backend: True)
        attention = cpu_attn.CPUAttentionBackendImpl
        safety._BACK_ENDS["CPU_ATTN"] = cpu_attn.CPUAttentionBackend.__name__
        attention.do_kv_cache_update = store_side_by_side
        attention.forward = attend_side_by_side
        self._fault = PLANTED[os.environ.get("TEST_PLANTED", "nothing")]()
        self._fault.__enter__()
        super().__init__(vllm_config, *args, **kwargs)

    def compile_or_warm_up_model(self):
        """The proof is over by now, so its side branches do not count."""
        times = super().compile_or_warm_up_model()
        walk = TreeBatch.walk

        def counting_walk(batch, samples, positions, slots, *others):
            tokens, counts = walk(batch, samples, positions, slots, *others)
            for path, count in zip(batch.paths[slots].tolist(), counts.tolist(), strict=True):
                SIDE_BRANCHES.inc(path[: count - 1] != list(range(count - 1)))
            return tokens, counts

        TreeBatch.walk = counting_walk
        return times


class DecoyWorker(AsyncWorker, TreeWorker):
    """Puts a sibling before each of a draft's first nodes, so that every path is a side branch. Its
    token is the next node's, which would be penalized if the rows before that were counted."""

    def load_model(self, **options):
        super().load_model(**options)
        drafts = self.model_runner.speculator.drafts
        fetch, half = drafts.fetch, drafts.width // 2

        def fetch_with_decoys(step, *args, **kwargs):
            fetch(step, *args, **kwargs)
            tokens, parents = drafts.tokens[: step.num_reqs], drafts.trees.parents
            own, following = tokens[:, :half], tokens[:, 1 : half + 1]
            tokens[:] = torch.stack([following.where(following != own, 0), own], 2).flatten(1)
            above = parents[step.idx_mapping, :half]
            parents[step.idx_mapping] = (2 * above + 1).repeat_interleave(2, 1)

        drafts.fetch = fetch_with_decoys


class AsyncTreeWorker(AdaptiveWorker, TreeWorker):
    def compile_or_warm_up_model(self):
        """It fails the start unless the warm-up launches every kernel for trees."""
        kernels = {
            tree_kernels: ("lay_out", "walk", "move_paths", "move_rows"),
            penalty_kernels: ("penalize", "ban_words"),
            attention_kernels: ("attend_shares", "merge_shares"),
        }
        function = type(tree_kernels.walk)
        with mock.patch.object(function, "run", autospec=True, side_effect=function.run) as run:
            times = super().compile_or_warm_up_model()
        launched = [call.args[0] for call in run.call_args_list]
        for module, names in kernels.items():
            assert [name for name in names if getattr(module, name) not in launched] == []
        return times


def store_side_by_side(attention, layer, key, value, cache, slots):
    store(key, value, *cache.chunk(2, -1), slots)


def attend_side_by_side(attention, layer, query, key, value, cache, metadata, output, **_):
    if metadata is not None:
        starts, lengths = metadata.query_start_loc, metadata.seq_lens
        attend(
            query,
            *cache.chunk(2, -1),
            output,
            starts,
            lengths,
            attention.scale,
            metadata.block_table,
        )
    return output
