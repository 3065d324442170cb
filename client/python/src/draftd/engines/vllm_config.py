"""What vLLM needs to know of draftd's speculative methods before it loads a model."""

from typing import Any

from vllm.v1.worker.gpu.spec_decode.eagle.config import (
    Eagle3SpeculatorConfig,
    EagleSpeculatorConfig,
)
from vllm.v1.worker.gpu.spec_decode.mtp.config import MTPSpeculatorConfig
from vllm.v1.worker.gpu.spec_decode.speculator_config import SpeculatorConfig

from draftd.engines.vllm_setup import choices_of, settings_of


class DraftdConfig(SpeculatorConfig):  # type: ignore[misc]
    speculator_class = "draftd.engines.vllm_speculator.DraftdSpeculator"
    supported_options = frozenset({"speculator_options"})
    adaptive_verification_uses_draft_logits = False

    @classmethod
    def default_model(cls, spec: Any) -> str:
        return "draftd"

    @classmethod
    def configure(cls, spec: Any) -> None:
        settings_of(spec)  # So that a wrong one stops the start.
        choices_of(spec)
        if spec.num_speculative_tokens is None:
            spec.num_speculative_tokens = 8
        super().configure(spec)


class _BesideHead(EagleSpeculatorConfig):  # type: ignore[misc]
    """The operator's num_speculative_tokens stays the head's. vllm_setup then widens vLLM's."""

    adaptive_verification_uses_draft_logits = False
    supports_pcp = False
    supports_watermarking = False

    @classmethod
    def configure(cls, spec: Any) -> None:
        settings_of(spec)
        choices = choices_of(spec)
        spec.num_speculative_tokens = choices.head_tokens or choices.most_tokens
        super().configure(spec)
        choices.head_tokens = spec.num_speculative_tokens
        # A token drawn from the head's distribution is verified against that distribution.
        if spec.draft_sample_method != "greedy":
            raise ValueError(f"{spec.custom_method} needs the draft_sample_method greedy")
        special = getattr(spec.draft_model_config, "speculator_config_class", None)
        plain = {f"{base.__module__}.{base.__name__}" for base in cls.__mro__}
        if spec.use_multi_module_mtp() or special not in (None, *plain):
            raise ValueError(f"{spec.custom_method} does not know this model's kind of head")


class DraftdEagleConfig(_BesideHead):
    speculator_class = "draftd.engines.vllm_head.DraftdEagleSpeculator"
    supported_options = EagleSpeculatorConfig.supported_options | {"speculator_options"}


class DraftdEagle3Config(DraftdEagleConfig, Eagle3SpeculatorConfig):  # type: ignore[misc]
    pass


class DraftdMTPConfig(_BesideHead, MTPSpeculatorConfig):  # type: ignore[misc]
    speculator_class = "draftd.engines.vllm_head.DraftdMTPSpeculator"
    supported_options = MTPSpeculatorConfig.supported_options | {"speculator_options"}
