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
    "request_corpus": ("deny", "allow", "ignore"),
    "lengths": ("", "auto", "fixed"),
    "shape": ("auto", "chain", "tree"),
    "grammar": ("on", "off"),
    "corpus_per": ("name", "prompt"),
}


@dataclasses.dataclass(frozen=True)
class Bounds:
    """What an engine knows of one request, and its user cannot overrule."""

    context: int | None = None  # The engine's longest text, and so the longest hint.
    publish: str = "running"  # The most that is safe.
    # Tells apart prompts that have the same tokens, and other images. None if nothing can.
    media: bytes | None = b""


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
    request_corpus: str = "deny"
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

    @classmethod
    def of_program(cls, given: Mapping[str, Any]) -> "Settings":
        """For a program that calls a library. It is its own operator, so its calls may choose."""
        return cls.load({**given, "request_corpus": given.get("request_corpus") or "allow"})

    @property
    def may_blend(self) -> bool:
        """Only that policy has corpora, trees and probabilities."""
        return self.policy in ("", "blend")

    @property
    def wants_forecasts(self) -> bool:
        return self.mode == "on" and self.may_blend

    def denies(self, request: Mapping[str, Any]) -> bool:
        """Whether it names another tenant or corpus, and may not. It then gets no corpus at all,
        since it was meant to be kept apart from the others."""
        if self.request_corpus != "deny":
            return False
        tenant, corpus = self._names_in(request)
        return tenant != self.tenant or corpus not in ("", self.corpus)

    def options_for(
        self,
        base: Options,
        request: Mapping[str, Any],
        prompt: ArrayLike = (),
        bounds: Bounds = Bounds(),
    ) -> Options:
        """`request` may always share less than the operator's settings do. Raises ValueError,
        naming its field at fault."""
        _check_names(request)
        tenant, corpus = self._names_in({} if self.request_corpus == "ignore" else request)
        if self.denies(request):
            tenant, corpus = self.tenant, ""
        if corpus and self.corpus_per == "prompt":
            digest = hashlib.sha256(_wire.column(prompt) + (bounds.media or b"")).hexdigest()
            corpus = "" if bounds.media is None else f"{corpus}/{digest[:32]}"
        publish = request.get("draftd_publish")
        if publish is None:
            publish = self.publish
        if not isinstance(publish, str) or publish not in _PUBLISH:
            raise ValueError(f"draftd_publish must be one of {_PUBLISH}")
        publish = min(publish, self.publish, bounds.publish, key=_PUBLISH.index)
        changes: dict[str, Any] = {
            # The daemon's own default might be a policy that has no trees.
            "policy": self.policy or ("blend" if base.tree else None),
            "draft_cost": self.draft_cost or None,
            "tenant": tenant,
            "corpus": corpus,
            "publish": publish if corpus else "never",
        }
        return dataclasses.replace(base, **changes)

    def _names_in(self, request: Mapping[str, Any]) -> tuple[str, str]:
        """The tenant and the corpus that it asks for. Tenant 0 is a tenant of its own."""
        tenant = _name(request, "draftd_tenant", "")
        corpus = _name(request, "draftd_corpus", self.corpus)
        return self.tenant if tenant in ("", None) else str(tenant), str(corpus or "")


def hint_of(request: Mapping[str, Any], longest: int | None = None) -> _wire.Int32s:
    """From a list, an array or a tensor, of which only the start is kept if it is too long. Raises
    ValueError, whose message holds no token."""
    hint = request.get("draftd_hint")
    if hint is None:
        return np.zeros(0, np.int32)
    try:
        hint = hint.tolist() if hasattr(hint, "tolist") else hint
        # Cut first, so that a huge one takes no time; and again, since it may have rows.
        tokens = _wire.integers(hint[:longest] if isinstance(hint, list) else hint)[:longest]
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


def _name(request: Mapping[str, Any], setting: str, default: str) -> str | float | None:
    value = request.get(setting, default)
    if not isinstance(value, str | int | float | None):
        raise ValueError(f"{setting} must be text, not {type(value).__name__}")
    return value
