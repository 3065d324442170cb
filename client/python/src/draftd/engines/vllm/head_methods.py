"""What vLLM needs to know of draftd's methods beside a head before it loads a model.

vLLM takes a method's config by name. Under the name of any of vLLM's own methods, this module has
a subclass of that method's config.
"""

import dataclasses
import functools
import pkgutil
from typing import Any

from vllm.v1.worker.gpu.spec_decode.speculator_config import _CONFIG_BY_METHOD

from draftd.engines.vllm.method import ensure_plan
from draftd.engines.vllm.plan import for_the_head_alone


@functools.cache
def __getattr__(method: str) -> type:
    if method not in _CONFIG_BY_METHOD:
        raise AttributeError(method)
    base = pkgutil.resolve_name(_CONFIG_BY_METHOD[method])

    class BesideHead(base):  # type: ignore[misc, valid-type]
        """The operator's num_speculative_tokens stays the head's. The plan then widens vLLM's."""

        speculator_class = f"{__package__}.head.{base.speculator_class.replace('.', ':')}"
        supported_options = base.supported_options | {"speculator_options"}
        adaptive_verification_uses_draft_logits = False
        supports_pcp = False
        supports_watermarking = False

        @classmethod
        def configure(cls, spec: Any) -> None:
            plan = ensure_plan(spec, head=True)
            spec.num_speculative_tokens = plan.head_tokens or spec.num_speculative_tokens
            super().configure(spec)
            plan = dataclasses.replace(plan, head_tokens=spec.num_speculative_tokens)
            spec.speculator_options = plan.among(spec.speculator_options)
            spec.num_speculative_tokens = plan.width or plan.head_tokens
            # A token drawn from the head's distribution is verified against that distribution.
            if spec.draft_sample_method != "greedy":
                raise ValueError(f"{spec.custom_method} needs the draft_sample_method greedy")
            if type(for_the_head_alone(spec).speculator_config) is not base:
                raise ValueError(f"{spec.custom_method} does not know this model's kind of head")

        @property
        def num_lookahead_tokens(self) -> int:
            """Each request holds room in the cache for these."""
            return int(base(for_the_head_alone(self.spec_config)).num_lookahead_tokens)

    return BesideHead
