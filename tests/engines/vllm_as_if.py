"""Has vLLM resolve real configurations as it would on a GPU, on a host with none.

    vllm_as_if.py A100|H100|B200 RESULTS.json [CASE...]

vLLM settles its platform as it is imported, so each GPU takes a process.
"""

# ruff: noqa: E402  The platform must be in place before the rest of vLLM is imported.
import contextlib
import copy
import json
import linecache
import logging
import multiprocessing
import os
import pickle
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

from vllm_cases import CASES, GPUS, MODELS

GPU = sys.argv[1]
os.environ["CUDA_VISIBLE_DEVICES"] = ""  # vLLM then keeps Triton, though that has no driver.
for name in "_C_stable_libtorch", "_moe_C_stable_libtorch":
    sys.modules[f"vllm.{name}"] = types.ModuleType(name)
for name in "_vllm_fa2_C", "_vllm_fa3_C":
    sys.modules[f"vllm.vllm_flash_attn.{name}"] = types.ModuleType(name)

import torch
import transformers
from vllm import platforms
from vllm.platforms.cuda import NonNvmlCudaPlatform
from vllm.platforms.interface import DeviceCapability


class Platform(NonNvmlCudaPlatform):
    get_device_capability = classmethod(lambda cls, device_id=0: DeviceCapability(*GPUS[GPU]))
    get_device_name = classmethod(lambda cls, device_id=0: f"NVIDIA {GPU}")
    get_device_total_memory = classmethod(lambda cls, device_id=0: 80 << 30)
    current_device = classmethod(lambda cls: "meta")
    device_count = classmethod(lambda cls: 8)
    is_integrated_gpu = classmethod(lambda cls, device_id=0: False)
    num_compute_units = classmethod(lambda cls, device_id=0: 132)


find = type(torch.ops._C).__getattr__


def any_kernel(namespace, name):
    """vLLM's own kernels are there for code that uses them, and absent for code that asks."""
    try:
        return find(namespace, name)
    except AttributeError:
        caller = sys._getframe(1)
        asks = "hasattr" in linecache.getline(caller.f_code.co_filename, caller.f_lineno)
        if asks or name.startswith("__") or namespace.name not in ("_C", "_moe_C", "_C_cache_ops"):
            raise
        return mock.MagicMock()


class WithoutGpu(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if str((kwargs or {}).get("device")).startswith("cuda"):
            kwargs["device"] = "meta"
        return function(*args, **kwargs or {})


platforms._current_platform = Platform()
type(torch.ops._C).__getattr__ = any_kernel
torch.cuda.Stream = torch.cuda.Event = torch.Event = mock.MagicMock
torch.cuda.get_device_properties = lambda device=0: mock.MagicMock(multi_processor_count=132)

from vllm import distributed
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.config.compilation import (
    decode_cudagraph_capture_max_tokens,
    decode_cudagraph_capture_shapes,
)
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.model_executor.models import registry
from vllm.plugins import load_general_plugins
from vllm.usage.usage_lib import UsageContext
from vllm.utils.torch_utils import set_default_torch_dtype

from draftd.engines.common.boundary import Feature
from draftd.engines.vllm.plan import plan_of, set_uneven

registry._run_in_subprocess = lambda inspect: inspect()


def resolve(folder, options):
    arguments = AsyncEngineArgs(model=folder, skip_tokenizer_init=True, **options)
    return arguments.create_engine_config(UsageContext.OPENAI_API_SERVER)


def back_ends(config):
    """Builds the model's layers with no weights, and returns those that they chose."""
    from draftd.engines.vllm.layers import layers_of

    config.device_config.device = torch.device("meta")
    with set_default_torch_dtype(config.model_config.dtype), torch.device("meta"), WithoutGpu():
        initialize_model(config)
    return [layer.get_attn_backend().get_name() for layer in layers_of(config)]


def decode_graphs(config):
    """With even lengths: the requests and the tokens of each."""
    graphs = config.compilation_config
    return decode_cudagraph_capture_shapes(
        graphs.decode_cudagraph_capture_request_sizes,
        config.get_decode_cudagraph_query_lens(config.uniform_decode_query_len),
        decode_cudagraph_capture_max_tokens(graphs),
    )


def load(config, plan):
    """What draftd's runner settles as it loads the model."""
    from draftd.engines.vllm import layers
    from draftd.engines.vllm.trees.safety import why_chains_for_engine

    features = plan.to_features(quiet=False)
    if Feature.UNEVEN in features:
        set_uneven(config, True)
    with layers.usual_attention():
        names = back_ends(config)
    if cause := why_chains_for_engine(config, layers.layers_of(config)):
        features.turn_off([Feature.TREES], cause)
    if cause := layers.why_layers_need_even_lengths(config, Feature.TREES in features):
        features.turn_off([Feature.UNEVEN], cause)
    return names, [feature.name for feature in features.on]


def resolve_again(pickled):
    """As the engine's core does in a process of its own, once its workers are up. By then a worker
    may have turned uneven lengths on, or on and off again. Returns what went wrong, if anything."""
    load_general_plugins()
    config = pickle.loads(pickled)
    plan = plan_of(config.speculative_config)
    sizes = copy.copy(config.compilation_config.cudagraph_capture_sizes)
    try:
        config.__post_init__()
        for on in (True, False) if plan and plan.has(Feature.UNEVEN) else ():
            set_uneven(config, on)
            config.__post_init__()
    except Exception as error:
        return repr(error)
    return None if config.compilation_config.cudagraph_capture_sizes == sizes else "other graphs"


def describe(folder, case, core):
    options = {"speculative_config": {"method": "draftd"}} | case.options
    with mock.patch.dict(os.environ, case.environment):
        config = resolve(folder, options)
    spec = config.speculative_config
    plan = plan_of(spec)
    result = {
        "features": plan.features if plan else [],
        "method": spec and (spec.custom_method or spec.method),
        "width": config.num_speculative_tokens,
        "places": config.num_spec_tokens_for_verification,
        "ceilings": plan and plan.ceilings and plan.ceiling_by_batch(256),
        "adaptive": bool(spec and spec.enable_adaptive_verification),
        "graph_tokens": config.compilation_config.max_decode_cudagraph_capture_tokens,
    }
    result["in_the_core"] = core.apply(resolve_again, [pickle.dumps(config)])
    if case.with_layers:
        plain = resolve(folder, options | {"speculative_config": None})
        result["graphs"], result["usual_graphs"] = map(decode_graphs, (config, plain))
        with set_current_vllm_config(plain):
            result["usual_back_ends"] = back_ends(plain)
        with set_current_vllm_config(config):
            result["back_ends"], result["features"] = load(config, plan)
    return result


@contextlib.contextmanager
def log_lines():
    lines, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: lines.append(record.getMessage())
    logging.getLogger("draftd").addHandler(handler)
    yield lines
    logging.getLogger("draftd").removeHandler(handler)


def main(root, core):
    with set_current_vllm_config(VllmConfig()):
        distributed.init_distributed_environment(1, 0, f"file://{root}/ranks", 0, "gloo")
        with mock.patch.object(Platform, "is_cuda_alike", return_value=False):
            distributed.initialize_model_parallel(backend="gloo")
    results = {}
    for name in sys.argv[3:] or CASES:
        kind, architecture, changes = MODELS[CASES[name].model]
        fields = {"architectures": [architecture], "dtype": "bfloat16"} | changes
        getattr(transformers, kind)(**fields).save_pretrained(folder := f"{root}/{kind}")
        with log_lines() as lines:
            try:
                results[name] = describe(folder, CASES[name], core) | {"lines": lines}
            except Exception as error:
                logging.exception(name)
                results[name] = {"error": repr(error)}
    assert not torch.cuda.is_initialized()
    Path(sys.argv[2]).write_text(json.dumps(results))


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as root,
        multiprocessing.get_context("spawn").Pool(1) as core,
    ):
        main(root, core)
