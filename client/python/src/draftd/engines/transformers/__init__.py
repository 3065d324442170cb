"""Speculation for transformers: `model.generate(..., custom_generate=Speculator(tokenizer))`."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Mapping
from typing import Any

import torch
from numpy.typing import ArrayLike
from transformers import GenerationMixin
from transformers.generation import utils
from transformers.utils.logging import get_logger

from draftd.engines.common.boundary import Feature, Features, wrap
from draftd.engines.common.bridge import tokenizer_id
from draftd.engines.common.sequences import SequenceDrafts
from draftd.engines.common.settings import Bounds, Settings
from draftd.engines.transformers.constraint import constrained
from draftd.engines.transformers.lookahead import LookAhead, context_of
from draftd.engines.transformers.names import TABLE
from draftd.engines.transformers.safety import why_no_drafts, why_no_trees
from draftd.engines.transformers.schema import GrammarMasks
from draftd.grammar import Grammar, Vocabulary
from draftd.options import Options, Tokenizer

_PLACEHOLDERS = ("image_token_id", "video_token_id", "audio_token_id")
_OWN_ARGUMENTS = ("draftd_tenant", "draftd_corpus", "draftd_publish", "draftd_hint")


class Speculator:
    """Make one, and pass it to each `generate`, from any thread. `settings` are those of Settings.

    A call that is not known to be exact with drafts is generated as usual, and the log says why.
    """

    def __init__(
        self, tokenizer: Tokenizer | None = None, max_draft: int | None = None, **settings: Any
    ) -> None:
        chosen = Settings.of_program(settings)
        drafting, self._loop = Features([Feature.DRAFTS]), Features([Feature.SCHEMAS], quiet=True)
        drafting.check(TABLE)
        self._loop.check(TABLE)
        if Feature.SCHEMAS in self._loop:
            wrap(GenerationMixin, "_extract_generation_mode_kwargs", _keep_usual_arguments)
        else:
            wrap(GenerationMixin, "generate", _generate_as_usual)
        self._settings, self._tokenizer = chosen, tokenizer
        self._vocabularies: dict[tuple[int, ...], Vocabulary] = {}
        self._drafts: SequenceDrafts | None = None
        if chosen.mode != "off" and Feature.DRAFTS in drafting:
            options = Options(max_draft=max_draft, tokenizer_id=tokenizer_id(tokenizer))
            engine_log = get_logger("transformers.draftd")
            with drafting.guard(Feature.DRAFTS):
                self._drafts = SequenceDrafts("transformers", chosen, options, engine_log)
        self.bridge = self._drafts.bridge if self._drafts else None
        self.lock = self._drafts.lock if self._drafts else threading.Lock()
        self.max_draft = self._drafts.max_draft if self._drafts else max_draft or 0

    def __call__(
        self,
        model: Any,
        input_ids: torch.Tensor,
        *,
        generation_config: Any,
        inputs_tensor: torch.Tensor | None = None,
        draftd_tenant: str | None = None,
        draftd_corpus: str | None = None,
        draftd_publish: str | None = None,
        draftd_hint: ArrayLike | None = None,
        draftd_streamer: Any = None,
        draftd_schema: str | Mapping[str, Any] | Grammar | None = None,
        **kwargs: Any,
    ) -> Any:
        """`draftd_streamer` is a `streamer` that always gets its tokens as a matrix.

        With `draftd_schema`, a JSON schema or any Grammar, the output obeys it. That needs the
        daemon, and raises DraftdError without it.
        """
        if draftd_streamer is not None:
            draftd_streamer.put(input_ids.cpu())
            kwargs["streamer"] = _InColumns(draftd_streamer)
        mode = generation_config.get_generation_mode(kwargs.get("assistant_model"))
        name = utils.GENERATION_MODES_MAPPING[mode]
        if not hasattr(model, name):
            raise ValueError(f"{mode.value} needs custom_generate={name!r} in place of draftd's")
        method = functools.partial(getattr(type(model), name), generation_config=generation_config)
        given = (draftd_tenant, draftd_corpus, draftd_publish, draftd_hint)
        pairs = zip(_OWN_ARGUMENTS, given, strict=True)
        request = {key: value for key, value in pairs if value is not None}
        cause: str | None = mode.value.replace("_", " ")
        if self._drafts is not None and name == "_sample":
            cause = why_no_drafts(model, input_ids, generation_config, kwargs)
        with contextlib.ExitStack() as stack:
            grammar = None
            if draftd_schema is not None:
                if name != "_sample":
                    raise ValueError(f"draftd_schema does not work with {cause}")
                if not (ends := _end_tokens(generation_config)):
                    raise ValueError("draftd_schema needs an eos_token_id")
                grammar = self._grammar_of(draftd_schema, model, ends)
                tenant = self._settings.options_for(Options(), request).tenant
                masks = GrammarMasks(self._settings, tenant, grammar, input_ids, ends)
                kwargs |= constrained(stack.enter_context(masks), kwargs)
            if self._drafts is not None and cause is None:
                guide = grammar if self._settings.grammar == "on" else None
                ahead = stack.enter_context(
                    _look_ahead(
                        self._drafts, model, input_ids, generation_config, kwargs, request, guide
                    )
                )
                result = method(ahead, input_ids, **kwargs)
                ahead.text = getattr(result, "sequences", result)
                return result
            if self._drafts is not None and cause is not None:
                self._drafts.tell_why_none(cause)
            if "inputs_tensor" in inspect.signature(method).parameters:
                kwargs["inputs_tensor"] = inputs_tensor
            return method(model, input_ids, **kwargs)

    def _grammar_of(
        self, schema: str | Mapping[str, Any] | Grammar, model: Any, ends: list[int]
    ) -> Grammar:
        if isinstance(schema, Grammar):
            return schema
        if self._tokenizer is None:
            raise ValueError("draftd_schema needs the Speculator's tokenizer")
        size = model.config.get_text_config(decoder=True).vocab_size
        if (key := (size, *ends)) not in self._vocabularies:
            self._vocabularies[key] = Vocabulary.from_tokenizer(self._tokenizer, ends, size=size)
        return Grammar(self._vocabularies[key], json_schema=schema)


class _InColumns:
    def __init__(self, streamer: Any) -> None:
        self._streamer = streamer
        self.end = streamer.end

    def put(self, tokens: torch.Tensor) -> None:
        self._streamer.put(tokens.view(len(tokens), -1))


def _look_ahead(
    drafts: SequenceDrafts,
    model: Any,
    prompt: torch.Tensor,
    config: Any,
    arguments: dict[str, Any],
    request: dict[str, Any],
    grammar: Grammar | None,
) -> LookAhead:
    placeholders = (getattr(model.config, name, None) for name in _PLACEHOLDERS)
    size = model.config.get_text_config(decoder=True).vocab_size
    tree = drafts.bridge.settings.shape == "tree"
    if tree and (cause := why_no_trees(model, arguments)):
        drafts.tell_why_chains(cause)
        tree = False
    id = drafts.open(
        prompt[0].tolist(),
        request,
        bounds=Bounds(context_of(model)),
        tree=tree,
        grammar=grammar,
        vocab_size=size,
        stop_tokens=[end for end in _end_tokens(config) if 0 <= end < size],
        banned_tokens=[token for token in placeholders if token is not None and 0 <= token < size],
    )
    return LookAhead(model, drafts, id, prompt, config)


def _end_tokens(config: Any) -> list[int]:
    return (
        [] if config.eos_token_id is None else torch.as_tensor(config.eos_token_id).ravel().tolist()
    )


def _keep_usual_arguments(
    extract: Callable[..., Any], model: Any, custom_generate: Any, *others: Any
) -> Any:
    """`generate` keeps its streamer, tokenizer, assistant and synced_gpus from a custom method,
    and then stop strings fail and a streamer hangs. This changes that for a Speculator alone."""
    usual = extract(model, None, *others) if isinstance(custom_generate, Speculator) else {}
    return usual | extract(model, custom_generate, *others)


def _generate_as_usual(generate: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Takes a Speculator that cannot run the loop out of the call, with its arguments."""
    custom = kwargs.get("custom_generate")
    if not isinstance(custom, Speculator) or Feature.SCHEMAS in custom._loop:
        return generate(*args, **kwargs)
    if kwargs.get("draftd_schema") is not None:
        raise RuntimeError(f"draftd_schema needs transformers {TABLE.tested_with}")
    if (streamer := kwargs.get("draftd_streamer")) is not None:
        kwargs["streamer"] = _InColumns(streamer)
    usual = {name: value for name, value in kwargs.items() if not name.startswith("draftd_")}
    return generate(*args, **usual | {"custom_generate": None})
