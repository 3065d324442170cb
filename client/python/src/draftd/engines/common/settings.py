"""An operator's settings, which are the same for every engine."""

import dataclasses
import hashlib
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from draftd import _wire
from draftd.options import Options

_PUBLISH = ("never", "close", "running")  # From the one that shares least.
_REQUEST_SETTINGS = ("draftd_tenant", "draftd_corpus", "draftd_publish", "draftd_hint")
_CHOICES = {
    "mode": ("on", "shadow", "off"),
    "policy": ("", "blend", "automaton", "ngram"),
    "publish": _PUBLISH,
    "round_trip": ("side_thread", "blocking"),
    "request_corpus": ("allow", "ignore"),
    "lengths": ("", "auto", "fixed"),
    "shape": ("auto", "chain", "tree"),
    "grammar": ("on", "off"),
    "corpus_per": ("name", "prompt"),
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
    lengths: str = ""
    shape: str = "auto"
    grammar: str = "on"
    corpus_per: str = "name"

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
        settings = cls(**values)
        if settings.corpus and not settings.may_blend:
            raise ValueError("draftd's corpus needs the blend policy")
        if settings.corpus_per == "prompt" and not settings.corpus:
            raise ValueError("draftd's corpus_per prompt needs a corpus, to begin the names with")
        if settings.shape == "tree" and not settings.may_blend:
            raise ValueError("draftd's shape tree needs the blend policy")
        return settings

    @property
    def may_blend(self) -> bool:
        """Only that policy has corpora, trees and probabilities."""
        return self.policy in ("", "blend")

    def options_for(
        self, base: Options, request: Mapping[str, Any], prompt: ArrayLike = ()
    ) -> Options:
        """`request` may choose draftd_tenant, draftd_corpus ("" for none) and a draftd_publish that
        shares less than the operator's. Raises ValueError, naming the one at fault."""
        _check_names(request)
        chosen = request if self.request_corpus == "allow" else {}
        corpus = _name(chosen, "draftd_corpus", self.corpus)
        if corpus and self.corpus_per == "prompt":
            corpus += "/" + hashlib.sha256(_wire.column(prompt)).hexdigest()[:32]
        publish = request.get("draftd_publish")
        if publish is None:
            publish = self.publish
        if not isinstance(publish, str) or publish not in _PUBLISH:
            raise ValueError(f"draftd_publish must be one of {_PUBLISH}")
        changes: dict[str, Any] = {
            # The daemon's own default might be a policy that has no trees.
            "policy": self.policy or ("blend" if base.tree else None),
            "draft_cost": self.draft_cost or None,
            "tenant": _name(chosen, "draftd_tenant", "") or self.tenant,
            "corpus": corpus,
            "publish": min(publish, self.publish, key=_PUBLISH.index) if corpus else "never",
        }
        return dataclasses.replace(base, **changes)


def hint_of(request: Mapping[str, Any]) -> _wire.Int32s:
    """From a list, an array or a tensor. Raises ValueError, whose message holds no token."""
    hint = request.get("draftd_hint")
    if hint is None:
        return np.zeros(0, np.int32)
    try:
        tokens = _wire.integers(hint.tolist() if hasattr(hint, "tolist") else hint)
    except (TypeError, ValueError):
        raise ValueError("draftd_hint must be token ids, which are whole numbers") from None
    if (tokens < 0).any():
        raise ValueError("draftd_hint holds a number that is outside any vocabulary")
    return tokens


def _check_names(request: Mapping[str, Any]) -> None:
    """A misspelt draftd_publish must not end in text being shared."""
    if not isinstance(request, Mapping):
        raise ValueError(f"its settings must be an object, not {type(request).__name__}")
    for name in map(str, request):
        if name.startswith("draftd_") and name not in _REQUEST_SETTINGS:
            raise ValueError(f"there is no {name[:40]}; there are {', '.join(_REQUEST_SETTINGS)}")


def _name(request: Mapping[str, Any], setting: str, default: str) -> str:
    value = request.get(setting, default)
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"{setting} must be text, not {type(value).__name__}")
    return str(value or "")
