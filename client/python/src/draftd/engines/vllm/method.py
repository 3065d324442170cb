"""What vLLM needs to know of the speculative method "draftd" before it loads a model."""

from typing import Any

from vllm.v1.worker.gpu.spec_decode.speculator_config import SpeculatorConfig

from draftd.engines.common.boundary import Feature
from draftd.engines.vllm.config import features_for
from draftd.engines.vllm.lengths.ceilings import USUAL_WIDTH
from draftd.engines.vllm.plan import Plan, plan_of, settings_from


def ensure_plan(spec: Any, head: bool) -> Plan:
    """A speculative config that config.py has not seen gets chains of a fixed length."""
    if (plan := plan_of(spec)) is None:
        settings = settings_from(spec.speculator_options)
        features = features_for(settings, head)
        lost = Feature.LENGTHS, Feature.SEEDS, Feature.TREES, Feature.FEWER_MASKS
        features.turn_off(lost, "EngineArgs did not make the config")
        plan = Plan(settings.mode, sorted(each.name for each in features.on))
        spec.speculator_options = plan.among(spec.speculator_options)
    return plan


class DraftdConfig(SpeculatorConfig):  # type: ignore[misc]
    speculator_class = f"{__package__}.speculator.DraftdSpeculator"
    supported_options = frozenset({"speculator_options"})
    adaptive_verification_uses_draft_logits = False

    @classmethod
    def default_model(cls, spec: Any) -> str:
        return "draftd"

    @classmethod
    def configure(cls, spec: Any) -> None:
        width = ensure_plan(spec, head=False).width
        spec.num_speculative_tokens = width or spec.num_speculative_tokens or USUAL_WIDTH
        super().configure(spec)
