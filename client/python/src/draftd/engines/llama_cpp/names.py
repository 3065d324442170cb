"""Every private name of llama-cpp-python that the adapter uses or replaces."""

from draftd.engines.common.boundary import Feature, Table, Use

_DRAFTS = {Feature.DRAFTS}

# fmt: off
TABLE = Table("llama-cpp-python", "0.3.38", [
    Use(_DRAFTS, "Replaced, since a draft model is not told where a generation starts and ends.",
        "llama_cpp:Llama",
        "generate(tokens top_k top_p min_p typical_p temp repeat_penalty reset) draft_model"),
    Use(_DRAFTS, "A generation's state, which is set back if it stops inside a draft.",
        "llama_cpp:Llama", "input_ids n_tokens n_batch _sampler _requires_eval"),
    Use(_DRAFTS, "Says whether a rejected token can be taken back.", "llama_cpp:Llama",
        "_is_recurrent _is_hybrid context_params model"),
    Use(_DRAFTS, "Has the vocabulary.", "llama_cpp:Llama", "_model"),
    Use(_DRAFTS, "Gives it a fingerprint.", "llama_cpp._internals:LlamaModel",
        "token_get_text(token)"),
    Use(_DRAFTS, "The size of a sliding window.", "llama_cpp", "llama_model_n_swa"),
    Use(_DRAFTS, "Whether that window's cache is whole.", "llama_cpp:llama_context_params",
        "swa_full"),
])
# fmt: on
