"""SGLang's server on any CPU, slowly: PyTorch and interpreted Triton stand in for sgl_kernel.

SGLang's processes each import this file, since it is their main module.
"""

# ruff: noqa: E402  The stand-in must be in place before SGLang is imported.
import ctypes
import importlib.machinery
import sys
import types
from unittest import mock

import torch


def assign_req_to_token_pool_cpu(rows, req_to_token, starts, ends, places, _):
    for row, start, end, some in zip(rows, starts, ends, _split(places, starts, ends), strict=True):
        req_to_token[row, start:end] = some


def assign_extend_cache_locs_cpu(rows, req_to_token, starts, ends, places, _):
    for row, start, end, some in zip(rows, starts, ends, _split(places, starts, ends), strict=True):
        some[:] = req_to_token[row, start:end]


def _split(places, starts, ends):
    counts = (ends - starts).tolist()
    return places[: sum(counts)].split(counts)


def fill_accept_out_cache_loc_cpu(accepted, places, accepted_places):
    nodes = accepted[accepted >= 0].long()
    accepted_places[: len(nodes)] = places[nodes]


def copy_all_layer_kv_cache_cpu(addresses, strides, targets, sources, *_):
    for address, stride in zip(addresses.tolist(), strides.tolist(), strict=True):
        rows = [ctypes.string_at(address + row * stride, stride) for row in sources.tolist()]
        for row, content in zip(targets.tolist(), rows, strict=True):
            ctypes.memmove(address + row * stride, content, stride)


def reconstruct_indices_from_tree_mask(*arguments):
    from sglang.kernels.ops.speculative import reconstruct_tree

    reconstruct_tree.reconstruct_indices_from_tree_mask_triton(*arguments)


def verify_tree_greedy_cpu(**arguments):
    from sglang.kernels.ops.speculative import spec_tree

    spec_tree.verify_tree_greedy_triton(*arguments.values())


class Kernels(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)

        return globals().get(name) or mock.MagicMock(side_effect=NotImplementedError(name))


class KernelFinder:
    def find_spec(self, name, *_):
        if name.split(".")[0] == "sgl_kernel":
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return Kernels(spec.name)

    def exec_module(self, module):
        pass


sys.meta_path.insert(0, KernelFinder())

from sglang.srt.arg_groups import speculative_hook
from sglang.srt.distributed.device_communicators import pynccl
from sglang.srt.layers.attention.torch_native_backend import KVWriteLoc, TorchNativeAttnBackend

extend = TorchNativeAttnBackend.forward_extend


def extend_or_verify(backend, q, k, v, layer, batch, *args, **kwargs):
    """A node of a tree attends to the history and to its own ancestors."""
    if not batch.forward_mode.is_target_verify():
        return extend(backend, q, k, v, layer, batch, *args, **kwargs)
    backend.kv_layers.layer(layer.layer_id).store(layer, KVWriteLoc(batch.out_cache_loc), k, v)
    cache, nodes = backend.kv_layers.read(layer.layer_id), batch.spec_info.draft_token_num
    queries = q.view(-1, nodes, layer.tp_q_head_num, layer.qk_head_dim).transpose(1, 2)
    trees = batch.spec_info.custom_mask.view(-1, nodes, nodes)
    rows, outputs = zip(queries, trees, batch.req_pool_indices, batch.seq_lens, strict=True), []
    for query, tree, row, length in rows:
        places = backend.req_to_token_pool.req_to_token[row, : length + nodes].long()
        keys, values = (part[places].transpose(0, 1) for part in (cache.key(), cache.value()))
        seen = torch.cat([tree.new_ones(nodes, length), tree], 1)
        output = torch.nn.functional.scaled_dot_product_attention(
            query, keys, values, seen, scale=layer.scaling, enable_gqa=True
        )
        outputs.append(output.transpose(0, 1).flatten(1))
    return torch.cat(outputs)


TorchNativeAttnBackend.forward_extend = extend_or_verify
pynccl.NCCLLibrary = mock.Mock(side_effect=OSError)  # So that ranks talk over gloo.
# Overlap is the default on a GPU, and gives the adapter its tokens a step late.
speculative_hook._disable_overlap_schedule_for_cpu = lambda arguments: None

if __name__ == "__main__":
    from sglang import launch_server

    launch_server.load_plugins()
    launch_server.run_server(launch_server.prepare_server_args(sys.argv[1:]))
