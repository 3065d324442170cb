"""SGLang's plug-in, which gives it the speculative algorithm DRAFTD.

Every SGLang process imports this, so the worker is imported only when it is made.
"""

from typing import Any

from sglang.srt.speculative.spec_info import SpeculativeAlgorithm
from sglang.srt.speculative.spec_registry import CustomSpecAlgo

from draftd.engines.settings import Settings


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
        SpeculativeAlgorithm.NGRAM.handle_server_args(server_args)

    def build_disagg_draft_input(self, *args: Any, **kwargs: Any) -> Any:
        return SpeculativeAlgorithm.NGRAM.build_disagg_draft_input(*args, **kwargs)


def _worker_class(server_args: Any) -> type:
    from draftd.engines.sglang_worker import DraftdWorker

    return DraftdWorker


def register() -> None:
    SpeculativeAlgorithm.register("DRAFTD", supports_overlap=True, spec_class=DraftdAlgorithm)(
        _worker_class
    )
