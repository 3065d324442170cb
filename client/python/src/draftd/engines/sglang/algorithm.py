"""What SGLang needs to know of the speculative algorithm DRAFTD before it loads a model."""

from collections.abc import Callable
from typing import Any
from unittest import mock

from sglang.srt.plugins.hook_registry import HookRegistry, HookType
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm
from sglang.srt.speculative.spec_registry import CustomSpecAlgo

from draftd.engines.common.boundary import Feature, Features
from draftd.engines.common.settings import Settings
from draftd.engines.sglang.names import TABLE

_NAME = "DRAFTD"
_CHECKS_BY_NAME = (
    "sglang.srt.arg_groups.lora_hook.check_lora_speculative_compatibility",
    "sglang.srt.arg_groups.validation_hook.check_watermark_server_args",
)
_ON_IDLE = "sglang.srt.managers.scheduler.Scheduler.on_idle"


class DraftdAlgorithm(CustomSpecAlgo):  # type: ignore[misc]
    """To the rest of SGLang it is NGRAM: a tree from the host, with no draft model."""

    def is_ngram(self) -> bool:
        return True

    def has_draft_kv(self) -> bool:
        return False

    def has_draft_model(self) -> bool:
        return False

    def handle_server_args(self, server_args: Any) -> None:
        Settings.load()  # So that a wrong one stops the start.
        features = Features([Feature.DRAFTS])
        features.check(TABLE)
        if Feature.DRAFTS in features:
            with features.guard(Feature.DRAFTS):
                SpeculativeAlgorithm.NGRAM.handle_server_args(server_args)
        if Feature.DRAFTS not in features:
            server_args.speculative_algorithm = None

    def build_disagg_draft_input(self, *args: Any, **kwargs: Any) -> Any:
        return SpeculativeAlgorithm.NGRAM.build_disagg_draft_input(*args, **kwargs)


def _worker_class(server_args: Any) -> type:
    from draftd.engines.sglang.worker import DraftdWorker

    return DraftdWorker


def _check_as_ngram(check: Callable[[Any], None], server_args: Any) -> None:
    """These checks know by its name what NGRAM's worker can do, which DRAFTD's can do too."""
    from sglang.srt.arg_groups.model_override_base import ResolvingConfig

    if ResolvingConfig(server_args).speculative_algorithm != _NAME:
        check(server_args)
        return
    with mock.patch.object(ResolvingConfig, "speculative_algorithm", "NGRAM", create=True):
        check(server_args)


def _after_idle(_: None, scheduler: Any) -> None:
    if close := getattr(scheduler.draft_worker, "close_ended_requests", None):
        close()


def register() -> None:
    SpeculativeAlgorithm.register(_NAME, supports_overlap=True, spec_class=DraftdAlgorithm)(
        _worker_class
    )
    for check in _CHECKS_BY_NAME:
        HookRegistry.register(check, _check_as_ngram, HookType.AROUND)
    HookRegistry.register(_ON_IDLE, _after_idle, HookType.AFTER)
