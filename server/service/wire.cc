#include "server/service/wire.h"

#include <algorithm>
#include <string>

#include "base/column.h"
#include "server/core/checks.h"

namespace draftd::service {
namespace {

// These enums cross by value.
static_assert(static_cast<int>(Source::kNone) == v1::SOURCE_NONE &&
              static_cast<int>(Source::kNotReady) == v1::SOURCE_NOT_READY &&
              static_cast<int>(Source::kHint) == v1::SOURCE_HINT &&
              static_cast<int>(Source::kPrompt) == v1::SOURCE_PROMPT &&
              static_cast<int>(Source::kOutput) == v1::SOURCE_OUTPUT &&
              static_cast<int>(Source::kCorpus) == v1::SOURCE_CORPUS &&
              static_cast<int>(Source::kGrammar) == v1::SOURCE_GRAMMAR &&
              static_cast<int>(Source::kForecast) == v1::SOURCE_FORECAST);
static_assert(static_cast<int>(TokenEncoding::kByteFallback) ==
                  v1::Vocabulary::ENCODING_BYTE_FALLBACK &&
              static_cast<int>(TokenEncoding::kByteLevel) == v1::Vocabulary::ENCODING_BYTE_LEVEL);
static_assert(static_cast<int>(Whitespace::kSpaces) == v1::Grammar::WHITESPACE_SPACES &&
              static_cast<int>(Whitespace::kNone) == v1::Grammar::WHITESPACE_NONE);
static_assert(static_cast<int>(PolicyId::kNgram) == v1::POLICY_NGRAM &&
              static_cast<int>(PolicyId::kAutomaton) == v1::POLICY_AUTOMATON &&
              static_cast<int>(PolicyId::kBlend) == v1::POLICY_BLEND);
static_assert(static_cast<int>(Publish::kNever) == v1::PUBLISH_NEVER &&
              static_cast<int>(Publish::kRunning) == v1::PUBLISH_RUNNING &&
              static_cast<int>(Publish::kClose) == v1::PUBLISH_CLOSE);
static_assert(static_cast<int>(Section::kOpens) == v1::RowError::SECTION_OPENS &&
              static_cast<int>(Section::kForks) == v1::RowError::SECTION_FORKS &&
              static_cast<int>(Section::kTruncates) == v1::RowError::SECTION_TRUNCATES &&
              static_cast<int>(Section::kAppends) == v1::RowError::SECTION_APPENDS &&
              static_cast<int>(Section::kDrafts) == v1::RowError::SECTION_DRAFTS &&
              static_cast<int>(Section::kCloses) == v1::RowError::SECTION_CLOSES &&
              static_cast<int>(Section::kForecasts) == v1::RowError::SECTION_FORECASTS &&
              static_cast<int>(Section::kHeadForecasts) == v1::RowError::SECTION_HEAD_FORECASTS);

template <typename From, typename To>
void SetColumn(const std::vector<From>& values, google::protobuf::RepeatedField<To>* field) {
  const auto size = static_cast<int>(values.size());
  field->Clear();
  field->Reserve(size);
  std::ranges::transform(values, field->AddNAlreadyReserved(size),
                         [](From value) { return static_cast<To>(value); });
}

DraftOptions FromWire(const v1::DraftOptions& wire, DraftOptions options) {
  if (wire.policy() != v1::POLICY_UNSPECIFIED) {
    options.policy = static_cast<PolicyId>(wire.policy());
  }
  if (wire.has_max_draft()) options.max_draft = wire.max_draft();
  if (wire.has_min_ngram()) options.min_ngram = wire.min_ngram();
  if (wire.has_max_ngram()) options.max_ngram = wire.max_ngram();
  options.split_prompt = wire.split_prompt();
  options.tree = wire.tree();
  if (wire.has_draft_cost()) options.draft_cost = wire.draft_cost();
  return options;
}

VocabularySpec FromWire(const v1::Vocabulary& wire) {
  return {.id = wire.id(),
          .encoding = static_cast<TokenEncoding>(wire.encoding()),
          .size = wire.size(),
          .lengths = Column(wire.lengths()),
          .text = wire.text(),
          .end_tokens = Column(wire.end_tokens()),
          .control_tokens = Column(wire.control_tokens())};
}

std::pair<GrammarKind, absl::string_view> SourceIn(const v1::Grammar& wire) {
  if (wire.has_json_schema()) return {GrammarKind::kJsonSchema, wire.json_schema()};
  if (wire.has_regex()) return {GrammarKind::kRegex, wire.regex()};
  if (wire.has_ebnf()) return {GrammarKind::kEbnf, wire.ebnf()};
  if (wire.has_structural_tag()) return {GrammarKind::kStructuralTag, wire.structural_tag()};
  return {GrammarKind::kUnknown, ""};
}

GrammarSpec FromWire(const v1::Grammar& wire) {
  const auto [kind, source] = SourceIn(wire);
  return {kind,
          source,
          static_cast<Whitespace>(wire.whitespace()),
          wire.vocabulary_id(),
          Column(wire.start_after()),
          wire.engine_decides()};
}

Open FromWire(const v1::Open& wire, const DraftOptions& defaults) {
  return {.id = wire.id(),
          .tokens = Column(wire.tokens()),
          .output_length = wire.output_length(),
          .options = FromWire(wire.options(), defaults),
          .vocab_size = VocabSizeOrAny(wire.vocab_size()),
          .hint = Column(wire.hint()),
          .stop_tokens = Column(wire.stop_tokens()),
          .banned_tokens = Column(wire.banned_tokens()),
          .replace = wire.replace(),
          .corpus = {wire.corpus(), wire.tokenizer_id(), wire.tenant()},
          .publish = v1::Publish_IsValid(wire.publish()) ? static_cast<Publish>(wire.publish())
                                                         : Publish::kUnknown,
          .grammar = wire.has_grammar() ? std::optional(FromWire(wire.grammar())) : std::nullopt,
          .vocabulary =
              wire.has_vocabulary() ? std::optional(FromWire(wire.vocabulary())) : std::nullopt,
          .name = wire.name()};
}

StepInput::Drafts FromWire(const v1::Drafts& wire) {
  return {
      .ids = Column(wire.ids()),
      .max_draft = Column(wire.max_draft()),
      .tokens_left = Column(wire.tokens_left()),
      .provisional_counts = Column(wire.provisional_counts()),
      .provisional_tokens = Column(wire.provisional_tokens()),
      .threshold = wire.has_threshold() ? std::optional(wire.threshold()) : std::nullopt,
      .draft_cost = Column(wire.draft_cost()),
      .token_budget = wire.has_token_budget() ? std::optional(wire.token_budget()) : std::nullopt,
      .mask_counts = Column(wire.mask_counts()),
      .mask_words = Column(wire.mask_words()),
      .masks = Column(wire.masks()),
      .draft_past_masks = wire.draft_past_masks(),
      .explain = wire.explain(),
      .blank_id = wire.has_blank_id() ? std::optional(wire.blank_id()) : std::nullopt,
      .want_masks = wire.want_masks()};
}

ForecastColumns FromWire(const v1::Forecasts& wire) {
  return {Column(wire.ids()),        Column(wire.lengths()),   Column(wire.counts()),
          Column(wire.widths()),     Column(wire.tokens()),    Column(wire.parents()),
          Column(wire.top_tokens()), Column(wire.top_logits())};
}

void SetError(const ItemError& error, v1::RowError& wire) {
  wire.set_section(static_cast<v1::RowError::Section>(error.section));
  wire.set_row(error.row);
  wire.set_id(error.id);
  service::ToWire(error.status, *wire.mutable_error());
  if (error.length) wire.set_length(*error.length);
}

void SetDrafts(const StepOutput& output, v1::DraftResults& wire) {
  SetColumn(output.counts, wire.mutable_counts());
  SetColumn(output.match_lengths, wire.mutable_match_lengths());
  SetColumn(output.tokens, wire.mutable_tokens());
  SetColumn(output.parents, wire.mutable_parents());
  SetColumn(output.probabilities, wire.mutable_probabilities());
  SetColumn(output.sources, wire.mutable_sources());
  SetColumn(output.origin_sources, wire.mutable_origin_sources());
  SetColumn(output.origin_positions, wire.mutable_origin_positions());
  SetColumn(output.dead_ends, wire.mutable_dead_ends());
  SetColumn(output.mask_counts, wire.mutable_mask_counts());
  SetColumn(output.mask_words, wire.mutable_mask_words());
  SetColumn(output.masks, wire.mutable_masks());
  wire.set_logits_rows(output.logits_rows);
}

void SetDraft(const ExplainedDraft& draft, v1::ExplainReply::Draft& wire) {
  wire.set_history_length(draft.history_length);
  SetColumn(draft.provisional, wire.mutable_provisional_tokens());
  SetColumn(draft.tokens, wire.mutable_tokens());
  SetColumn(draft.parents, wire.mutable_parents());
  SetColumn(draft.probabilities, wire.mutable_probabilities());
  for (const QuotedPassage& passage : draft.passages) {
    v1::ExplainReply::Passage& added = *wire.add_passages();
    SetColumn(passage.nodes, added.mutable_nodes());
    added.set_source(static_cast<v1::Source>(passage.place.source));
    added.set_position(passage.place.position);
    SetColumn(passage.before, added.mutable_before());
    SetColumn(passage.after, added.mutable_after());
  }
}

void SetTimes(const StepTimes& times, v1::StepTimes& wire) {
  wire.set_queue(times.batches.queue.count());
  wire.set_host((times.total - times.batches.queue - times.batches.backend).count());
  wire.set_copies(std::max(Nanoseconds(0), times.batches.backend - times.kernels).count());
  wire.set_kernels(times.kernels.count());
}

}  // namespace

StepInput FromWire(const v1::StepRequest& request, const DraftOptions& defaults,
                   std::vector<Open>& opens) {
  opens.clear();
  for (const v1::Open& open : request.opens()) opens.push_back(FromWire(open, defaults));
  const v1::Appends& appends = request.appends();
  return {.client_id = request.client_id(),
          .sequence = request.sequence(),
          .opens = opens,
          .forks = {Column(request.forks().ids()), Column(request.forks().parent_ids())},
          .truncates = {Column(request.truncates().ids()), Column(request.truncates().lengths())},
          .appends = {Column(appends.ids()), Column(appends.offsets()), Column(appends.counts()),
                      Column(appends.tokens())},
          .forecasts = FromWire(request.forecasts()),
          .head_forecasts = FromWire(request.head_forecasts()),
          .drafts = FromWire(request.drafts()),
          .closes = Column(request.closes()),
          .wait = request.wait(),
          .last = request.last(),
          .timed = request.timed()};
}

v1::BrokerOutcome ToWire(fleet::Outcome outcome) {
  return outcome == fleet::Outcome::kStored   ? v1::BROKER_STORED
         : outcome == fleet::Outcome::kQueued ? v1::BROKER_QUEUED
                                              : v1::BROKER_REFUSED;
}

void ToWire(const fleet::Fleet& fleet, v1::BrokerStatus& wire) {
  const fleet::Health health = fleet.health();
  wire.set_connected(health.connected);
  wire.set_problem(health.problem);
  wire.set_lag_seconds(health.lag_seconds);
  wire.set_corpora(health.corpora);
  const fleet::Totals& totals = fleet.totals();
  wire.set_sent_tokens(totals.sent_tokens);
  wire.set_received_tokens(totals.received_tokens);
  wire.set_waiting_tokens(totals.waiting_tokens);
  wire.set_unsent_tokens(totals.unsent_tokens);
  wire.set_missed_tokens(totals.missed_tokens);
  wire.set_bad_messages(totals.bad_messages);
}

void ToWire(const CorpusInfo& info, v1::CorpusInfo& wire) {
  wire.set_name(info.name);
  wire.set_tokenizer_id(info.tokenizer_id);
  wire.set_tokens(info.tokens);
  wire.set_bytes(info.bytes);
}

void ToWire(const absl::Status& status, v1::Error& wire) {
  wire.set_code(static_cast<int32_t>(status.code()));
  wire.set_message(std::string(status.message()));
}

void ToWire(const StepInput& step, const absl::Status& status, const StepOutput& output,
            v1::StepReply& wire) {
  wire.set_sequence(step.sequence);
  wire.clear_errors();
  wire.clear_grammar_errors();
  wire.clear_refusal();
  wire.clear_times();
  if (!status.ok()) {
    wire.clear_drafts();
    return ToWire(status, *wire.mutable_refusal());
  }
  for (const ItemError& error : output.errors) SetError(error, *wire.add_errors());
  for (const ItemError& error : output.grammar_errors) SetError(error, *wire.add_grammar_errors());
  SetDrafts(output, *wire.mutable_drafts());
  if (step.timed) SetTimes(output.times, *wire.mutable_times());
}

void ToWire(const DraftOptions& options, v1::DraftOptions& wire) {
  wire.set_policy(static_cast<v1::Policy>(options.policy));
  wire.set_max_draft(options.max_draft);
  wire.set_min_ngram(options.min_ngram);
  wire.set_max_ngram(options.max_ngram);
  wire.set_draft_cost(options.draft_cost);
}

void ToWire(const Limits& limits, v1::Limits& wire) {
  wire.set_memory_bytes(limits.memory_bytes);
  wire.set_tenant_memory_bytes(limits.tenant_memory_bytes);
  wire.set_max_request_tokens(limits.request_tokens);
  wire.set_max_step_rows(limits.step_rows);
  wire.set_max_client_requests(limits.client_requests);
  wire.set_max_clients(limits.clients);
  wire.set_max_queued_rows(limits.queued_rows);
  wire.set_lease_seconds(static_cast<int32_t>(limits.lease.count()));
  wire.set_max_draft(kMaxDraftTokens);
  wire.set_max_ngram(kMaxMatchLength);
  wire.set_max_forbidden_tokens(kMaxForbiddenTokens);
  wire.set_max_corpus_bytes(limits.corpus_bytes);
  wire.set_max_corpora(limits.corpora);
  wire.set_corpus_idle_seconds(static_cast<int32_t>(limits.corpus_idle.count()));
  wire.set_max_head_forecasts(blend::kMostHeadForecasts);
  wire.set_grammar_seconds(static_cast<int32_t>(limits.grammar_time.count()));
  wire.set_grammar_memory_bytes(limits.grammar_memory_bytes);
}

void ToWire(const Totals& totals, v1::InspectReply& wire) {
  wire.set_used_bytes(totals.used_bytes);
  wire.set_steps(totals.steps);
  wire.set_batches(totals.batches);
  wire.set_drafted_tokens(totals.drafted_tokens);
  for (const ClientInfo& info : totals.clients) {
    v1::InspectReply::Client& client = *wire.add_clients();
    client.set_id(info.id);
    client.set_requests(info.requests);
    client.set_tokens(info.tokens);
    client.set_bytes(info.bytes);
    v1::InspectReply::Activity& activity = *client.mutable_activity();
    activity.set_steps(info.activity.steps);
    activity.set_appends(info.activity.appends);
    activity.set_appended_tokens(info.activity.appended_tokens);
    activity.set_drafted_tokens(info.activity.drafted_tokens);
    activity.set_row_errors(info.activity.row_errors);
    activity.mutable_step_times()->Assign(info.activity.step_times.begin(),
                                          info.activity.step_times.end());
  }
}

void ToWire(const RequestInfo& info, v1::InspectReply::Request& wire) {
  wire.set_id(info.id);
  wire.set_policy(static_cast<v1::Policy>(info.policy));
  wire.set_length(info.length);
  wire.set_prompt_length(info.prompt_length);
  wire.set_indexed_length(info.indexed_length);
  wire.set_last_match_length(info.last_match_length);
  wire.set_last_source(static_cast<v1::Source>(info.last_source));
  wire.set_host_bytes(info.host_bytes);
  wire.set_device_bytes(info.backend_bytes);
  wire.set_name(info.name);
}

void ToWire(const Explanation& explanation, v1::ExplainReply::Request& wire) {
  wire.set_client_id(explanation.client_id);
  wire.set_name(explanation.name);
  wire.set_length(explanation.length);
  wire.set_prompt_length(explanation.prompt_length);
  SetColumn(explanation.history, wire.mutable_history());
  SetDraft(explanation.last_draft, *wire.mutable_last_draft());
}

}  // namespace draftd::service
