"""Every name of SGLang's that the adapter uses or replaces, apart from its documented options."""

from draftd.engines.common.boundary import Feature, Table, Use

_DRAFTS, _FORECASTS, _GRAMMARS = {Feature.DRAFTS}, {Feature.FORECASTS}, {Feature.GRAMMARS}
_SRT = "sglang.srt"
_REQUEST = f"{_SRT}.managers.req:Req"
_SAMPLING = f"{_SRT}.sampling.sampling_params:SamplingParams"

# fmt: off
REGISTRIES = Table("sglang", "1.0.1", [
    Use(_DRAFTS, "Adds the algorithm.", f"{_SRT}.speculative.spec_info:SpeculativeAlgorithm",
        """register(name supports_overlap validate_server_args spec_class) NGRAM
        handle_server_args(server_args) build_disagg_draft_input"""),
    Use(_DRAFTS, "The base of the algorithm.", f"{_SRT}.speculative.spec_registry:CustomSpecAlgo",
        "is_ngram() handle_server_args(server_args)"),
    Use(_DRAFTS, "Wraps SGLang's functions.", f"{_SRT}.plugins.hook_registry:HookRegistry",
        "register(target hook hook_type)"),
    Use(_DRAFTS, "Says how.", f"{_SRT}.plugins.hook_registry:HookType", "AROUND AFTER"),
])

TABLE = Table("sglang", REGISTRIES.tested_with, [
    *REGISTRIES.uses,
    Use(_DRAFTS, "Wrapped, since it knows NGRAM by name.", f"{_SRT}.arg_groups.lora_hook",
        "check_lora_speculative_compatibility(server_args)"),
    Use(_DRAFTS, "The same.", f"{_SRT}.arg_groups.validation_hook",
        "check_watermark_server_args(server_args)"),
    Use(_DRAFTS, "Shows those two another name.", f"{_SRT}.arg_groups.model_override_base",
        "ResolvingConfig"),
    Use(_DRAFTS, "Wrapped, to close ended requests.", f"{_SRT}.managers.scheduler:Scheduler",
        "on_idle() draft_worker"),
    Use(_DRAFTS, "Replaced, so that no trie is built.", f"{_SRT}.speculative.ngram_worker",
        "NgramCorpus"),
    Use(_DRAFTS, "The base of the worker.", f"{_SRT}.speculative.ngram_worker:NGRAMWorker",
        """_prepare_draft_tokens(batch) _update_ngram_corpus(batch) insert_prompt_tails(batch)
        note_request_finished(rid natural_stop) draft_token_num topk model_runner target_worker"""),
    Use(_DRAFTS, "The ranks that run a step.", f"{_SRT}.runtime_context", "get_parallel()"),
    Use(_DRAFTS, "A step.", f"{_SRT}.managers.schedule_batch:ScheduleBatch",
        "reqs chunked_req spec_info"),
    Use(_DRAFTS, "The last step's tokens.", f"{_SRT}.speculative.ngram_info:NgramVerifyInput",
        "accept_tokens accept_lens"),
    Use(_DRAFTS, "A request.", _REQUEST,
        """rid origin_input_ids_unpadded output_ids output_ids_through_stop inflight_steps
        sampling_params finished() origin_input_ids input_embeds eos_token_ids tokenizer"""),
    Use(_DRAFTS, "The longest hint.", f"{_SRT}.configs.model_config:ModelConfig", "context_len"),
    Use(_DRAFTS, "Its choices.", _SAMPLING,
        "custom_params max_new_tokens stop_token_ids ignore_eos"),

    Use(_FORECASTS, "Replaced, to read the logits of a step that verifies.",
        f"{_SRT}.managers.tp_worker:TpModelWorker", "forward_batch_generation(batch)"),
    Use(_FORECASTS, "What it returns.", f"{_SRT}.managers.utils:GenerationBatchResult",
        "logits_output"),
    Use(_FORECASTS, "Those logits.", f"{_SRT}.layers.logits_processor:LogitsProcessorOutput",
        "next_token_logits"),

    Use({Feature.PUBLISHING}, "A request's salt.", _REQUEST,
        "_plain_cache_salt() extra_key lora_id"),
    Use({Feature.PUBLISHING}, "The stops that only its text shows.", _SAMPLING,
        "stop_strs stop_regex_strs"),

    Use(_GRAMMARS, "A request's grammar.", _SAMPLING,
        "json_schema regex ebnf ebnf_full_assistant structural_tag"),
    Use(_GRAMMARS, "Whether it reasons first.", _REQUEST, "require_reasoning"),
    Use(_GRAMMARS, "Where that ends.", f"{_SRT}.parser.reasoning_parser", "ReasoningParser"),
    Use(_GRAMMARS, "The server's options.", f"{_SRT}.runtime_context", "get_serving()"),
])
# fmt: on
