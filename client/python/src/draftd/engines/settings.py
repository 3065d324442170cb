"""An operator's settings, which are the same for every engine."""

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import Any

from draftd.options import Options

_CHOICES = {
    "mode": ("on", "shadow", "off"),
    "policy": ("", "blend", "automaton", "ngram"),
    "publish": ("running", "close", "never"),
    "round_trip": ("side_thread", "blocking"),
    "request_corpus": ("allow", "ignore"),
}


@dataclasses.dataclass(frozen=True)
class Settings:
    """Each can also be set in the environment, as DRAFTD_SERVER and so on. See docs/engines.md."""

    server: str = ""
    routing_key: str = ""
    mode: str = "on"
    deadline_ms: float = 5.0
    policy: str = ""
    draft_cost: float = 0.0
    tenant: str = ""
    corpus: str = ""
    publish: str = "running"
    request_corpus: str = "allow"
    round_trip: str = "side_thread"

    @classmethod
    def load(cls, given: Mapping[str, Any] | None = None) -> "Settings":
        """Raises ValueError, naming the setting at fault. The environment wins over `given`, so
        that DRAFTD_MODE=off always works."""
        values = dict(given or {})
        defaults = dataclasses.asdict(cls())
        if unknown := values.keys() - defaults.keys():
            raise ValueError(
                f"draftd has no setting {min(unknown)!r}; it has {', '.join(defaults)}"
            )
        for name, default in defaults.items():
            value = os.environ.get(f"DRAFTD_{name.upper()}", "").strip() or values.get(name)
            try:
                values[name] = value = default if value is None else type(default)(value)
            except (TypeError, ValueError):
                raise ValueError(f"draftd's {name} must be a number, not {value!r}") from None
            if isinstance(value, float) and not 0 <= value < math.inf:
                raise ValueError(f"draftd's {name} cannot be {value}")
            if value not in _CHOICES.get(name, (value,)):
                raise ValueError(f"draftd's {name} must be one of {_CHOICES[name]}, not {value!r}")
        if values["corpus"] and values["policy"] not in ("", "blend"):
            raise ValueError("draftd's corpus needs the blend policy")
        return cls(**values)

    def options_for(self, base: Options, request: Mapping[str, Any]) -> Options:
        """`request` may choose draftd_tenant, draftd_corpus ("" for none) and draftd_publish."""
        chosen = request if self.request_corpus == "allow" else {}
        corpus = chosen.get("draftd_corpus", self.corpus)
        changes: dict[str, Any] = {
            "policy": self.policy or None,
            "draft_cost": self.draft_cost or None,
            "tenant": str(chosen.get("draftd_tenant") or self.tenant),
            "corpus": str(corpus or ""),
            "publish": request.get("draftd_publish", self.publish) if corpus else "never",
        }
        return dataclasses.replace(base, **changes)
