"""vLLM's plug-in, which gives it the speculative method "draftd", and "draftd_" before each method
that runs a head. docs/design/vllm.md says how its parts fit.

Every vLLM process calls `register`, whether it uses draftd or not. So that imports little, and
says nothing: what it finds missing is told to an operator who asks for one of the methods.
"""

import pkgutil

from draftd._log import logger
from draftd.engines.common.boundary import wrap
from draftd.engines.vllm import names
from draftd.engines.vllm.config import METHODS, create_config
from draftd.engines.vllm.plan import with_even_lengths, with_no_places
from draftd.engines.vllm.scheduler import followed_scheduler


def register() -> None:
    from vllm.logger import init_logger

    logger.parent = init_logger("vllm.draftd")  # vLLM prints only what reaches its own loggers.
    if not names.ARGUMENTS.fault():
        wrap(pkgutil.resolve_name(names.ARGUMENTS.owner), "create_engine_config", create_config)
    # A process that is spawned gets a config that another has made, and must resolve it alike.
    if not names.CONFIG.fault():
        config_class = pkgutil.resolve_name(names.CONFIG.owner)
        wrap(config_class, "get_decode_cudagraph_query_lens", with_even_lengths)
    if not names.PLACES.fault():
        wrap(pkgutil.resolve_name(names.PLACES.owner), names.PLACES.members, with_no_places)
    if not names.SCHEDULER.fault():
        wrap(pkgutil.resolve_name(names.SCHEDULER.owner), "get_scheduler_cls", followed_scheduler)
    if not names.REGISTRY.fault():
        registry = pkgutil.resolve_name(names.REGISTRY.owner)
        for method, config in METHODS.items():
            registry.register_speculative_method(method, f"{__name__}.{config}")
