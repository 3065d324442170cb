"""What vLLM needs to know of draftd's methods beside a head before it loads a model."""

import dataclasses
from typing import Any

from vllm.v1.worker.gpu.spec_decode.eagle.config import (
    Eagle3SpeculatorConfig,
    EagleSpeculatorConfig,
)
from vllm.v1.worker.gpu.spec_decode.mtp.config import MTPSpeculatorConfig

from draftd.engines.vllm.method import ensure_plan


class _BesideHead(EagleSpeculatorConfig):  # type: ignore[misc]
    """The operator's num_speculative_tokens stays the head's. The plan then widens vLLM's."""

    adaptive_verification_uses_draft_logits = False
    supports_pcp = False
    supports_watermarking = False

    @classmethod
    def configure(cls, spec: Any) -> None:
        plan = ensure_plan(spec, head=True)
        spec.num_speculative_tokens = plan.head_tokens or spec.num_speculative_tokens
        super().configure(spec)
        # A token drawn from the head's distribution is verified against that distribution.
        if spec.draft_sample_method != "greedy":
            raise ValueError(f"{spec.custom_method} needs the draft_sample_method greedy")
        special = getattr(spec.draft_model_config, "speculator_config_class", None)
        plain = {f"{base.__module__}.{base.__name__}" for base in cls.__mro__}
        if spec.use_multi_module_mtp() or special not in (None, *plain):
            raise ValueError(f"{spec.custom_method} does not know this model's kind of head")
        plan = dataclasses.replace(plan, head_tokens=spec.num_speculative_tokens)
        spec.speculator_options = plan.among(spec.speculator_options)
        spec.num_speculative_tokens = plan.width or plan.head_tokens


class DraftdEagleConfig(_BesideHead):
    speculator_class = f"{__package__}.head.DraftdEagleSpeculator"
    supported_options = EagleSpeculatorConfig.supported_options | {"speculator_options"}


class DraftdEagle3Config(DraftdEagleConfig, Eagle3SpeculatorConfig):  # type: ignore[misc]
    pass


class DraftdMTPConfig(_BesideHead, MTPSpeculatorConfig):  # type: ignore[misc]
    speculator_class = f"{__package__}.head.DraftdMTPSpeculator"
    supported_options = MTPSpeculatorConfig.supported_options | {"speculator_options"}
