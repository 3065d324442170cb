"""SGLang's plug-in, which gives it the speculative algorithm DRAFTD.

Every SGLang process calls `register`, so the worker is imported only when it is made.
"""

import logging

from draftd._log import logger
from draftd.engines.common.boundary import Feature, Features
from draftd.engines.sglang.names import REGISTRIES


def register() -> None:
    logger.parent = logging.getLogger("sglang")
    features = Features([Feature.DRAFTS])
    features.check(REGISTRIES)
    if Feature.DRAFTS in features:
        from draftd.engines.sglang import algorithm

        algorithm.register()
