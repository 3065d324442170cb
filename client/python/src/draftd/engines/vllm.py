"""vLLM's plug-in, which gives its V2 model runner the speculative method "draftd".

Every vLLM process imports this, so the speculator itself is only named here.
"""

from typing import Any

from vllm.v1.worker.gpu.spec_decode.speculator_config import (
    SpeculatorConfig,
    register_speculative_method,
)

from draftd.engines.settings import Settings


class DraftdConfig(SpeculatorConfig):  # type: ignore[misc]
    speculator_class = "draftd.engines.vllm_speculator.DraftdSpeculator"
    supported_options = frozenset({"speculator_options"})
    adaptive_verification_uses_draft_logits = False

    @classmethod
    def default_model(cls, spec: Any) -> str:
        return "draftd"

    @classmethod
    def configure(cls, spec: Any) -> None:
        Settings.load(spec.speculator_options)  # So that a wrong one stops the start.
        if spec.num_speculative_tokens is None:
            spec.num_speculative_tokens = 8
        super().configure(spec)


def register() -> None:
    register_speculative_method("draftd", DraftdConfig)
