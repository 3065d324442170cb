"""Every name of vLLM's that the adapter uses or replaces, apart from the fields of its documented
configuration. One of those that is missing raises at start-up, which turns features off too."""

from draftd.engines.common.boundary import Feature, Table, Use

_DRAFTS, _HEAD, _TREES = {Feature.DRAFTS}, {Feature.HEAD}, {Feature.TREES}
_LENGTHS, _UNEVEN = {Feature.LENGTHS}, {Feature.UNEVEN}
_PUBLISHING, _MASKS = {Feature.PUBLISHING}, {Feature.FEWER_MASKS}
_FORECASTS, _GRAMMAR_TREES = {Feature.FORECASTS}, {Feature.GRAMMAR_TREES}
_WALK = {Feature.SEEDS} | _TREES
_RUNNER = _UNEVEN | _TREES
_WORKER = _LENGTHS | _RUNNER | _WALK | _MASKS | _FORECASTS | {Feature.NODES}

_GPU = "vllm.v1.worker.gpu"
_SPEC = f"{_GPU}.spec_decode"
_MODEL_RUNNER = f"{_GPU}.model_runner:GPUModelRunner"
_RANKS = "vllm.distributed.parallel_state"
_STEP = "vllm.v1.core.sched.output"
_TRITON = "vllm.v1.attention.backends.triton_attn"
_METADATA = "num_actual_tokens max_query_len block_table query_start_loc seq_lens"
_PROPOSE = """propose(input_batch attn_metadata slot_mappings last_hidden_states aux_hidden_states
    num_sampled num_rejected last_sampled next_prefill_tokens temperature seeds dp_sync_state
    dummy_run skip_attn_for_dummy_run mm_inputs is_profile num_speculative_tokens)"""
_GRAPHS = """__init__(vllm_config device cudagraph_mode decode_query_lens lora_capture_cases
    varlen_decode)"""

# fmt: off
ARGUMENTS = Use(
    _WORKER, "Replaced, to plan from the resolved configuration.",
    "vllm.engine.arg_utils:EngineArgs", """create_engine_config(usage_context headless)
    speculative_config spec_method spec_model spec_tokens nnodes""")
REGISTRY = Use(
    _DRAFTS, "Adds the methods.",
    f"{_SPEC}.speculator_config", "register_speculative_method(name config_cls)")
CONFIG = Use(
    _LENGTHS, "The first is replaced, so that each even length has CUDA graphs.",
    "vllm.config:VllmConfig", """get_decode_cudagraph_query_lens(decode_query_len)
    get_varlen_decode_cudagraph_token_sizes(decode_query_len)""")
PLACES = Use(
    _DRAFTS, "Replaced, so that shadow mode has none.",
    "vllm.config:VllmConfig", "num_spec_tokens_for_verification")
PROCESSOR = Use(
    {Feature.PREDICTIONS}, "Replaced, to tokenize a prediction.",
    "vllm.v1.engine.input_processor:InputProcessor",
    "process_inputs(request_id prompt params supported_tasks) vllm_config tokenizer")
CHAT = Use(
    {Feature.PREDICTIONS}, "Replaced, since it drops a request's prediction.",
    "vllm.entrypoints.openai.chat_completion.protocol:ChatCompletionRequest",
    "to_sampling_params(max_tokens default_sampling_params)")
SCHEDULER = Use(
    _PUBLISHING | _MASKS, "Replaced, to find the scheduler.",
    "vllm.config:SchedulerConfig", "get_scheduler_cls()")

TABLE = Table("vllm", "0.36.0", [
    ARGUMENTS, REGISTRY, CONFIG, PLACES, PROCESSOR, CHAT, SCHEDULER,

    Use(_DRAFTS, "The base of the method's config.", f"{_SPEC}.speculator_config:SpeculatorConfig",
        """configure(spec) default_model(spec) speculator_class supported_options
        adaptive_verification_uses_draft_logits"""),
    Use(_DRAFTS, "The base of the speculator.", f"{_SPEC}.speculator:BaseSpeculator",
        f"""{_PROPOSE} add_request(req_index new_req_data) on_requests_finished(finished_req_ids)
        init_cudagraph_manager(cudagraph_mode) capture() shutdown()"""),
    Use(_DRAFTS, "Gives a speculator the runner's tables.", _SPEC,
        "init_speculator(vllm_config device req_states)"),
    Use(_DRAFTS, "A request that starts or resumes.", f"{_STEP}:NewRequestData",
        "req_id prefill_token_ids prompt_len sampling_params mm_features prompt_embeds"),
    Use(_DRAFTS, "What ends it.", "vllm.sampling_params:SamplingParams",
        "eos_token_id stop_token_ids stop repetition_detection"),
    Use(_DRAFTS, "One of its images.", "vllm.multimodal.inputs:MultiModalFeatureSpec",
        "identifier"),
    Use(_DRAFTS, "The requests' tokens, by slot.", f"{_GPU}.states:RequestState",
        "all_token_ids total_len max_seq_len max_num_reqs"),
    Use(_DRAFTS, "A table on the GPU.", f"{_GPU}.buffer_utils:StagedWriteTensor", "gpu"),
    Use(_DRAFTS, "A step's slots.", f"{_GPU}.input_batch:InputBatch",
        "num_reqs idx_mapping idx_mapping_np"),
    Use(_DRAFTS, "The ranks that run a step.", _RANKS, "get_tp_group()"),
    Use(_DRAFTS, "Rank 0 decides for all.", f"{_RANKS}:GroupCoordinator",
        "rank_in_group broadcast(input_ src) broadcast_object(obj src)"),
    Use(_DRAFTS, "Tells corpora of different tokenizers apart.", "vllm.tokenizers",
        "cached_tokenizer_from_config(model_config)"),
    Use(_DRAFTS, "Says what the device can do.", "vllm.platforms.interface:Platform",
        "is_confidential_compute() is_cuda()"),

    Use(_PUBLISHING, "Both are replaced, to tell the worker each request's salt and true output.",
        "vllm.v1.core.sched.scheduler:Scheduler", "__init__ schedule() requests"),
    Use(_PUBLISHING, "A request in the scheduler.", "vllm.v1.request:Request",
        "cache_salt output_token_ids status"),
    Use(_PUBLISHING, "How a stop string ends it.", "vllm.v1.request:RequestStatus",
        "FINISHED_ABORTED"),
    Use(_PUBLISHING, "Takes those to the worker.", f"{_STEP}:SchedulerOutput",
        "scheduled_new_reqs finished_req_ids"),
    Use({Feature.PREDICTIONS}, "A request as the front end leaves it.",
        "vllm.v1.engine:EngineCoreRequest", "sampling_params"),
    Use({Feature.GRAMMARS}, "A request's grammar.", "vllm.sampling_params:StructuredOutputsParams",
        "json json_object regex choice grammar structural_tag"),
    Use({Feature.NODES}, "All nodes' ranks.", _RANKS, "get_world_group()"),

    Use(_WORKER, "Overridden, to make the runner and to know when serving starts.",
        "vllm.v1.worker.gpu_worker:Worker",
        "_make_model_runner() compile_or_warm_up_model() extend_kv_cache(num_blocks) model_runner"),
    Use(_WORKER, "Holds the drafts.", _MODEL_RUNNER, "speculator vllm_config device"),

    Use(_LENGTHS, "Overridden, to cut the step.", "vllm.v1.worker.gpu_worker:Worker",
        "execute_model(scheduler_output)"),
    Use(_LENGTHS | _MASKS, "The step that is cut.", f"{_STEP}:SchedulerOutput",
        """scheduled_spec_decode_tokens num_scheduled_tokens total_num_scheduled_tokens
        scheduled_cached_reqs has_structured_output_requests has_structured_output_spec_decode"""),
    Use(_LENGTHS, "The histories that a step reads.", f"{_STEP}:CachedRequestData",
        "num_computed_tokens"),
    Use(_LENGTHS, "Says when a step is launched.", _MODEL_RUNNER, "step_timing"),
    Use(_LENGTHS, "Replaced, for that.", f"{_GPU}.async_utils:StepTimingCollector",
        "forward_start()"),
    Use(_LENGTHS, "Is given the ceilings that vLLM's config refuses.",
        "vllm.v1.core.sched.scheduler:Scheduler", "dynamic_sd_lookup"),

    Use(_MASKS, "The first is replaced, to leave out the masks of unused places.",
        "vllm.v1.core.sched.scheduler:Scheduler",
        "get_grammar_bitmask(scheduler_output) structured_output_manager"),
    Use(_MASKS, "Is told how many places a step uses.",
        "vllm.v1.structured_output:StructuredOutputManager", "vllm_config"),
    Use(_MASKS, "Those masks.", f"{_STEP}:GrammarOutput",
        "structured_output_request_ids grammar_bitmask"),
    Use(_MASKS, "Overridden, to shorten the drafts that get masks.",
        "vllm.v1.worker.gpu_worker:Worker", "take_draft_token_ids()"),
    Use(_MASKS, "Those drafts.", "vllm.v1.outputs:DraftTokenIds", "req_ids draft_token_ids"),
    Use(_MASKS, "The first is replaced, to apply the masks.", _MODEL_RUNNER,
        "structured_outputs_worker vocab_size req_states"),
    Use(_MASKS, "What it must do.", f"{_GPU}.structured_outputs:StructuredOutputsWorker",
        "apply_grammar_bitmask(logits input_batch grammar_req_ids grammar_bitmask)"),
    Use(_MASKS, "Takes them to the GPU.", f"{_GPU}.buffer_utils:UvaBufferPool",
        "__init__(size dtype) copy_to_uva(x)"),
    Use(_MASKS, "The rows that they are for.", f"{_GPU}.input_batch:InputBatch",
        "req_ids cu_num_logits logits_indices input_ids num_draft_tokens"),
    Use(_MASKS | _UNEVEN, "The drafts, by slot.", f"{_GPU}.states:RequestState", "draft_tokens"),

    Use(_FORECASTS, "The first is replaced, to learn of the step that is sampled.", _MODEL_RUNNER,
        "sample(hidden_states input_batch grammar_output) model_state sampler vocab_size"),
    Use(_FORECASTS | _TREES, "Replaced, to read the logits.",
        f"{_GPU}.model_states.interface:ModelState",
        "compute_sample_logits(hidden_states)"),
    Use(_FORECASTS, "The rows that they are for.", f"{_GPU}.input_batch:InputBatch",
        """input_ids logits_indices expanded_idx_mapping expanded_local_pos
        has_structured_output_reqs"""),
    Use(_FORECASTS, "Has the penalties.", f"{_GPU}.sample.sampler:Sampler", "penalties_state"),
    Use(_FORECASTS, "The first is replaced, to read the logits after them.",
        f"{_GPU}.sample.penalties:PenaltiesState", "apply(logits ctx) use_penalty"),

    Use(_RUNNER, "The base of the runner.", _MODEL_RUNNER,
        """__init__(vllm_config device) load_model(load_dummy_weights)
        initialize_kv_cache(kv_cache_config) speculative_config"""),
    Use(_RUNNER, "Finds the layers that attend.",
        "vllm.model_executor.layers.attention_layer_base:AttentionLayerBase", "get_attn_backend()"),

    Use(_UNEVEN, "Overridden, to settle adaptive verification once the layers are known.",
        _MODEL_RUNNER,
        """_init_runtime_state(eplb_models_added load_dummy_weights) profile_adaptive_verification()
        cudagraph_manager adaptive_verification"""),
    Use(_UNEVEN, "Works out the graphs' sizes again, when that has changed.",
        "vllm.config:VllmConfig", "_set_cudagraph_sizes()"),
    Use(_UNEVEN, "Replaced while the model loads, so that its back ends do not change.",
        "vllm.v1.attention.selector", "_cached_get_attn_backend(backend attn_selector_config)"),
    Use(_UNEVEN, "Is hidden from that choice.",
        "vllm.v1.attention.selector:AttentionSelectorConfig", "use_adaptive_verification"),
    Use(_UNEVEN, "Says if a back end takes them.", "vllm.v1.attention.backend:AttentionBackend",
        "supports_device_cpu_query_lens_mismatch() get_builder_cls()"),
    Use(_UNEVEN, "The same within a graph.", "vllm.v1.attention.backend:AttentionMetadataBuilder",
        """get_cudagraph_support(vllm_config kv_cache_spec)
        get_varlen_cudagraph_max_query_len(vllm_config kv_cache_spec)"""),
    Use(_UNEVEN, "Replaced while the cache is made, to give the runner our shares.",
        f"{_GPU}.model_runner", "maybe_create_adaptive_verification_manager"),
    Use(_UNEVEN, "Their base.", f"{_SPEC}.adaptive_verification:AdaptiveVerificationManager",
        """__init__(req_states query_start_loc num_bonus_tokens max_total_logits) _batch_budget
        warmup_budget_kernel() add_request(req_idx) record_confidences(confidence_probs input_batch)
        get_num_tokens(scheduled_tokens scheduled_drafts slots) reallocate_drafts(idx_mapping)"""),
    Use(_UNEVEN, "Takes a step's places to the GPU.", "vllm.utils.torch_utils", "async_tensor_h2d"),
    Use(_UNEVEN, "Gets more graphs, for short drafts.", f"{_GPU}.cudagraph_utils:CudaGraphManager",
        f"{_GRAPHS} vllm_config device max_num_reqs varlen_decode _capture_descs _candidates"),
    Use(_UNEVEN, "One of those graphs.", f"{_GPU}.cudagraph_utils:BatchExecutionDescriptor",
        "num_tokens max_query_len"),

    Use(_WALK, "The first is replaced, to walk drafts.", _MODEL_RUNNER,
        "rejection_sampler sampler req_states speculative_config"),
    Use(_WALK, "Its base.", f"{_SPEC}.rejection_sampler:RejectionSampler",
        """__init__(sampler spec_config device) __call__(logits input_batch draft_logits) sampler
        _verify(logits draft_logits draft_sampled pos cu_num_logits idx_mapping idx_mapping_np
        expanded_idx_mapping expanded_local_pos seq_lens_upper_bound_np)"""),
    Use(_WALK, "Draws a token at each node.", f"{_GPU}.sample.sampler:Sampler",
        """sample(logits expanded_idx_mapping idx_mapping idx_mapping_np pos input_ids
        expanded_local_pos seq_lens_upper_bound_np return_logprobs) trace_replay_state"""),
    Use(_WALK, "What the walk reads.", f"{_GPU}.states:RequestState",
        "draft_tokens prefill_len prompt_len"),
    Use(_WALK, "A table that the GPU can read.", f"{_GPU}.buffer_utils:UvaBackedTensor", "gpu np"),
    Use(_WALK, "Recorded responses.", f"{_GPU}.sample.trace_replay:TraceReplayState",
        "trace_token_ids trace_len"),

    Use(_TREES, "The first two are overridden, to lay trees out.", _MODEL_RUNNER,
        """prepare_attn(input_batch) prepare_dummy_attn(input_batch valid_state_slots)
        _init_runtime_state(eplb_models_added load_dummy_weights) kv_cache_config model_config"""),
    Use(_TREES, "Says which back end is likely.", "vllm.platforms.interface:Platform",
        "is_device_capability_family(capability)"),
    Use(_TREES, "Replaced during the warm-up, so that it takes no more memory than a step can.",
        f"{_GPU}.warmup", "_cap_num_warmup_reqs(model_runner num_reqs num_tokens_per_req)"),
    Use(_TREES, "A step's rows.", f"{_GPU}.input_batch:InputBatch",
        """cu_num_logits query_start_loc positions num_draft_tokens num_draft_tokens_per_req
        num_reqs_after_padding has_prefill"""),
    Use(_TREES, "A layer and its cache.", "vllm.model_executor.layers.attention:Attention",
        """impl layer_name attn_type kv_cache kv_cache_dtype kv_sharing_target_layer_name
        num_kv_heads head_size head_size_v sliding_window"""),
    Use(_TREES, "Gives a layer _q_scale, _k_scale and _v_scale, for a cache in FP8.",
        "vllm.model_executor.layers.attention.attention", "set_default_quant_scales"),
    Use(_TREES, "Layers that keep a token in the same place.",
        "vllm.v1.kv_cache_interface:KVCacheGroup", "layer_names block_size"),
    Use(_TREES, "The first is replaced in each layer, by attention for trees.",
        "vllm.v1.attention.backend:AttentionImpl",
        "forward(layer query key value kv_cache attn_metadata output) get_impl_variants() scale"),
    Use(_TREES, "How it scores keys.", f"{_TRITON}:TritonAttentionImpl",
        "logits_soft_cap sinks alibi_slopes chunk_lookback"),
    Use(_TREES, "What that attention reads.", f"{_TRITON}:TritonAttentionMetadata", _METADATA),
    Use(_TREES, "The same for FlashAttention.",
        "vllm.v1.attention.backends.flash_attn:FlashAttentionMetadata", _METADATA),
    Use(_TREES, "The paths' lengths.", f"{_GPU}.sample.output:SamplerOutput", "num_sampled"),
    Use(_TREES, "What must follow a path.", f"{_GPU}.sample.sampler:Sampler",
        "logits_processors penalties_state logprobs_mode get_logprobs_dims(idx_mapping_np)"),
    Use(_TREES, "The first is replaced, for that.", f"{_GPU}.sample.penalties:PenaltiesState",
        """apply(logits ctx) use_penalty repetition_penalty frequency_penalty presence_penalty
        prompt_bin_mask output_bin_counts"""),
    Use(_TREES, "The same.", f"{_GPU}.sample.bad_words:BadWordsState",
        "apply(logits ctx) bad_word_token_ids bad_word_offsets num_bad_words"),
    Use(_TREES, "Their rows.", f"{_GPU}.sample.logits_processor.interface:LogitsContext",
        "idx_mapping_np expanded_idx_mapping expanded_local_pos"),

    Use(_TREES, "Runs the proof's steps.", _MODEL_RUNNER,
        """execute_model(scheduler_output) sample_tokens(grammar_output) model_state eplb kv_caches
        dtype vocab_size max_model_len num_speculative_steps"""),
    Use(_TREES, "One of those.", f"{_STEP}:SchedulerOutput",
        """make_empty() scheduled_new_reqs scheduled_cached_reqs scheduled_spec_decode_tokens
        num_scheduled_tokens total_num_scheduled_tokens finished_req_ids"""),
    Use(_TREES, "Its request.", f"{_STEP}:NewRequestData",
        """__init__(req_id prompt_token_ids mm_features sampling_params pooling_params block_ids
        num_computed_tokens lora_request prefill_token_ids)"""),
    Use(_TREES, "The same in later steps.", f"{_STEP}:CachedRequestData",
        "req_ids num_computed_tokens new_block_ids"),
    Use(_TREES, "Its slot, and the others.", f"{_GPU}.states:RequestState", "req_id_to_index"),
    Use(_TREES, "Its blocks.", f"{_GPU}.warmup:_WarmupBlockIds",
        """__init__(model_runner) num_reqs_fitting(block_counts) ensure(num_reqs block_counts)
        alloc(block_counts)"""),
    Use(_TREES, "Keeps it out of the experts' loads.", f"{_GPU}.eplb_utils:EPLBController",
        "suppress()"),
    Use(_TREES, "All ranks must pass it.", f"{_RANKS}:GroupCoordinator", "world_size cpu_group"),

    Use(_GRAMMAR_TREES, "Both are replaced, to make a mask for each node.",
        "vllm.v1.structured_output:StructuredOutputManager",
        """grammar_bitmask(requests structured_output_request_ids scheduled_spec_decode_tokens)
        _fill_bitmasks(batch)"""),
    Use(_GRAMMAR_TREES, "Replaced, to tell the worker so.",
        "vllm.v1.core.sched.scheduler:Scheduler", "schedule()"),
    Use(_GRAMMAR_TREES, "Keeps drafts for the scheduler.", _MODEL_RUNNER, "draft_tokens_handler"),
    Use(_GRAMMAR_TREES, "Replaced, to tag them with their parents.",
        f"{_SPEC}.utils:DraftTokensHandler", "set_draft_tokens(input_batch draft_tokens)"),
    Use(_GRAMMAR_TREES, "Says if it needs them.", f"{_GPU}.input_batch:InputBatch",
        "has_structured_output_reqs"),

    Use(_HEAD, "Names the bases of the methods' configs.", f"{_SPEC}.speculator_config",
        "_CONFIG_BY_METHOD"),
    Use(_HEAD, "What they say of a head.", f"{_SPEC}.speculator_config:SpeculatorConfig",
        "spec_config num_lookahead_tokens parallel_drafting uses_target_hidden_states"),
    Use(_HEAD, "Says which of them it is.", "vllm.config:SpeculativeConfig",
        "custom_method speculator_config max_num_new_slots_for_drafting"),
    Use(_HEAD, "The base of their speculators. The second is replaced, to take the forecasts.",
        f"{_SPEC}.speculator:DraftModelSpeculator",
        """__init__(vllm_config device) sample_draft(hidden_states sample_src_positions idx_mapping
        temperature seeds draft_step draft_logits spec_step_idx num_steps) load_model(target_model)
        compute_draft_logits(hidden_states spec_step_idx) use_local_argmax_reduction dp_size
        get_draft_top_tokens(hidden_states spec_step_idx) vllm_config speculative_config"""),
    Use(_HEAD, "Graphs for the head's first pass, which is as wide as draftd's drafts.",
        f"{_SPEC}.autoregressive.speculator:AutoRegressiveSpeculator", "prefill_cudagraph_manager"),
    Use(_HEAD, "Their widths.", "vllm.config:VllmConfig",
        "get_decode_cudagraph_query_lens(decode_query_len)"),
    Use(_HEAD, "Replaced while a draft model runs, to tell it of uneven lengths.",
        f"{_SPEC}.speculator", "build_attn_metadata"),
    Use(_HEAD, "The same.", f"{_GPU}.cudagraph_utils:CudaGraphManager",
        "dispatch(num_reqs num_tokens uniform_token_count num_active_loras max_query_len)"),
    Use(_HEAD, "What that takes.", f"{_GPU}.input_batch:InputBatch",
        "num_scheduled_tokens num_tokens decode_graph_eligible input_ids"),
])
# fmt: on
