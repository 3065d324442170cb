"""vLLM's plug-in, which gives its V2 model runner the speculative methods "draftd", "draftd_mtp",
"draftd_eagle" and "draftd_eagle3".

Every vLLM process imports this, whether it uses draftd or not, so all else is only named here.
"""

import importlib
from typing import Any

from draftd._log import logger
from draftd.engines.versions import HookChangedError, require_hooks

_METHODS = {
    "draftd": "DraftdConfig",
    "draftd_mtp": "DraftdMTPConfig",
    "draftd_eagle": "DraftdEagleConfig",
    "draftd_eagle3": "DraftdEagle3Config",
}
_CONFIGS = "draftd.engines.vllm_config"
_REGISTRY = "vllm.v1.worker.gpu.spec_decode.speculator_config"
_HOOKS = {
    f"{_REGISTRY}:register_speculative_method": "name config_cls",
    f"{_REGISTRY}:SpeculatorConfig.configure": "spec",
    "vllm.config:VllmConfig.__post_init__": "",
    "vllm.config:VllmConfig.get_decode_cudagraph_query_lens": "decode_query_len",
}


def register() -> None:
    from vllm.logger import init_logger

    logger.parent = init_logger("vllm.draftd")  # vLLM prints only what reaches its own loggers.
    try:
        require_hooks("vllm", _HOOKS)
    except HookChangedError as error:
        logger.warning("%s, so its speculative methods are not available", error)
        return
    from vllm.v1.worker.gpu.spec_decode.speculator_config import register_speculative_method

    from draftd.engines import vllm_setup

    for method, config in _METHODS.items():
        register_speculative_method(method, f"{_CONFIGS}.{config}")
    vllm_setup.install()


def __getattr__(name: str) -> Any:
    if name in _METHODS.values():
        return getattr(importlib.import_module(_CONFIGS), name)
    raise AttributeError(name)
