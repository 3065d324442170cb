#include "server/request/request.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/core/checks.h"
#include "server/policy/policies.h"
#include "server/request/grammar_tracker.h"

namespace draftd {
namespace {

// What a new request is charged before its history and index are allocated.
struct Admission {
  MemoryBudget::Charge own;
  MemoryBudget::Charge index;
};

// Fails unless there is room, as new work, for a request and the index that it will need.
absl::StatusOr<Admission> Admit(const IndexSpec& spec, size_t text_length, size_t forbidden,
                                size_t name_bytes = 0) {
  constexpr size_t kOwnBytes = 2 * sizeof(Request);
  // The handle on a corpus has its own copy of the stop tokens.
  const size_t own_bytes = kOwnBytes + 2 * forbidden * sizeof(Token) + name_bytes;
  const size_t index_bytes = spec.EstimateBytes(text_length);
  const size_t history_bytes = WithHeadroom(text_length) * sizeof(Token);
  Admission admission;
  DRAFTD_ASSIGN_OR_RETURN(admission.index,
                          spec.place.heap.budget->Take(own_bytes + index_bytes + history_bytes,
                                                       MemoryBudget::Purpose::kNewWork));
  admission.own = admission.index.Split(own_bytes);
  admission.index.Release(/*kept=*/index_bytes);
  return admission;
}

[[gnu::cold]] absl::Status WrongOffset(int32_t offset, int32_t length) {
  const bool inside = offset >= 0 && offset <= length;
  return absl::OutOfRangeError(absl::StrCat(
      inside ? "the tokens for offset " : "cannot append at offset ", offset,
      inside ? " differ from those stored" : "", ": the history has ", length, " tokens"));
}

}  // namespace

Request::Request(Resources& resources, const DraftOptions& options, int64_t vocab_size,
                 std::vector<Token> forbidden, History history, IndexUpdater updater)
    : resources_(&resources),
      policy_(updater.spec().policy),
      options_(options),
      vocab_size_(vocab_size),
      forbidden_(std::move(forbidden)),
      history_(std::move(history)),
      updater_(std::move(updater)) {}

Request::Request(Request&&) noexcept = default;
Request& Request::operator=(Request&&) noexcept = default;
Request::~Request() = default;

absl::StatusOr<Request> Request::Create(Resources& resources, const Open& open) {
  const bool uses_corpus = !open.corpus.name.empty();
  DRAFTD_ASSIGN_OR_RETURN(const Policy* const policy, ChoosePolicy(open.options, uses_corpus));
  DRAFTD_RETURN_IF_ERROR(CheckOpen(open, resources.limits));
  // A stop token is the verifier's own token at no cost, so it is never worth a place in a draft.
  std::vector<Token> forbidden(open.stop_tokens.begin(), open.stop_tokens.end());
  forbidden.insert(forbidden.end(), open.banned_tokens.begin(), open.banned_tokens.end());
  std::ranges::sort(forbidden);
  // Before any memory is taken, so that an open which is refused evicts nothing.
  if (uses_corpus) DRAFTD_RETURN_IF_ERROR(CorpusHandle::Check(resources.corpora, open.corpus));

  DRAFTD_ASSIGN_OR_RETURN(MemoryBudget* const budget, resources.budgets.Of(open.corpus.tenant));
  Backend* const backend = resources.backend.get();
  const IndexSpec spec = {policy, {backend, {&backend->memory(), budget}, resources.hash_seed}};
  DRAFTD_ASSIGN_OR_RETURN(Admission admission, Admit(spec, open.hint.size() + open.tokens.size(),
                                                     forbidden.size(), open.name.size()));
  DRAFTD_ASSIGN_OR_RETURN(History history, History::Create({&HostMemory(), budget}, open.hint,
                                                           open.tokens, open.output_length));
  Request request(resources, open.options, open.vocab_size, std::move(forbidden),
                  std::move(history), IndexUpdater(spec, resources.indexer));
  request.name_ = std::string(open.name);
  request.own_charge_ = std::move(admission.own);
  request.admission_ = std::move(admission.index);
  request.state_ = policy->NewState(spec.place.heap);
  if (open.grammar) {
    DRAFTD_ASSIGN_OR_RETURN(request.grammar_,
                            GrammarTracker::Create(*resources.grammars, open, *budget));
  }
  if (uses_corpus) {
    DRAFTD_ASSIGN_OR_RETURN(request.corpus_, CorpusHandle::Create(resources.corpora, open));
  }
  return request;
}

absl::StatusOr<Request> Request::Fork() {
  admission_.Release();
  int32_t allowance = std::numeric_limits<int32_t>::max();
  DRAFTD_RETURN_IF_ERROR(updater_.Prepare(history_, allowance).status());
  DRAFTD_ASSIGN_OR_RETURN(Admission admission,
                          Admit(updater_.spec(), history_.text().size(), forbidden_.size()));
  // An index that is copied now pays for itself.
  if (updater_.indexed().bytes() > 0) admission.index.Release();
  DRAFTD_ASSIGN_OR_RETURN(History history, history_.Clone());
  DRAFTD_ASSIGN_OR_RETURN(IndexUpdater updater, updater_.Clone());
  Request fork(*resources_, options_, vocab_size_, forbidden_, std::move(history),
               std::move(updater));
  fork.own_charge_ = std::move(admission.own);
  fork.admission_ = std::move(admission.index);
  fork.last_draft_ = last_draft_;
  if (state_) {
    DRAFTD_ASSIGN_OR_RETURN(fork.state_, state_->Clone());
  }
  if (corpus_) fork.corpus_ = corpus_->Fork(history_.output_length());
  if (grammar_) fork.grammar_ = grammar_->Fork();
  return fork;
}

absl::Status Request::Append(int32_t offset, std::span<const Token> tokens, StepOutput& output) {
  const int32_t length = history_.length();
  if (offset < 0 || offset > length) return WrongOffset(offset, length);
  DRAFTD_RETURN_IF_ERROR(
      CheckLength("the history", offset + tokens.size(), resources_->limits.request_tokens));
  DRAFTD_RETURN_IF_ERROR(CheckTokens(tokens, vocab_size_, "tokens"));
  const size_t repeated = std::min<size_t>(length - offset, tokens.size());
  if (!std::ranges::equal(tokens.first(repeated), history_.tokens().subspan(offset, repeated))) {
    return WrongOffset(offset, length);
  }
  const std::span<const Token> added = tokens.subspan(repeated);
  DRAFTD_RETURN_IF_ERROR(history_.Append(added));
  LastDraft::Accepted accepted = last_draft_.Follow(added);
  if (grammar_) accepted = grammar_->sent().Follow(added);
  output.accepted.AddChain(options_.policy, accepted.tokens);
  output.forecasts.accepted_tokens += accepted.from_forecasts;
  return absl::OkStatus();
}

absl::Status Request::TakeForecasts(const ForwardPass& pass, ForecastCounts& counts) {
  DRAFTD_RETURN_IF_ERROR(CheckPass(pass, history_.length(), vocab_size_));
  bool kept = false;
  if (policy_->traits().forecasts && resources_->limits.takes_forecasts) {
    if (!forecasts_) forecasts_ = std::make_unique<RequestForecasts>(updater_.spec().place.heap);
    DRAFTD_ASSIGN_OR_RETURN(kept, forecasts_->Take(pass, history_));
  }
  (kept ? counts.kept : counts.ignored) += 1 + std::ssize(pass.tokens);
  return absl::OkStatus();
}

absl::Status Request::TakeHeadForecasts(const ForwardPass& pass, ForecastCounts& counts) {
  DRAFTD_RETURN_IF_ERROR(CheckPass(pass, history_.length(), vocab_size_));
  DRAFTD_RETURN_IF_ERROR(CheckIsChain(pass));
  int32_t kept = 0;
  if (policy_->traits().forecasts) {
    if (!head_) head_ = std::make_unique<HeadForecasts>(updater_.spec().place.heap.budget);
    DRAFTD_ASSIGN_OR_RETURN(kept, head_->Take(pass, history_));
  }
  counts.kept_of_heads += kept;
  counts.ignored_of_heads += 1 + std::ssize(pass.tokens) - kept;
  return absl::OkStatus();
}

absl::Status Request::Truncate(int32_t length) {
  if (length < 0 || length > history_.length()) {
    return absl::OutOfRangeError(absl::StrCat("cannot truncate to ", length, ": the history has ",
                                              history_.length(), " tokens"));
  }
  if (length == history_.length()) return absl::OkStatus();
  last_draft_.Forget();
  history_.Truncate(length);
  if (corpus_) corpus_->Truncate(history_.output_length());
  updater_.Truncate(history_.text_length());
  if (grammar_) grammar_->Truncate(history_.output_length());
  return absl::OkStatus();
}

absl::Status Request::PlanDraft(const AskedDraft& draft_row, DraftParams& params) const {
  const auto& [drafts, row, provisional, mask_words] = draft_row;
  int32_t room = drafts.max_draft.empty() ? options_.max_draft : drafts.max_draft[row];
  DRAFTD_RETURN_IF_ERROR(CheckRange("max_draft", room, 0, kMaxDraftTokens));
  if (!drafts.tokens_left.empty()) {
    const int32_t left = drafts.tokens_left[row];
    DRAFTD_RETURN_IF_ERROR(CheckRange("tokens_left", left, 0, std::numeric_limits<int32_t>::max()));
    room = std::min(room, left - 1);
  }
  if (!provisional.empty()) {
    DRAFTD_RETURN_IF_ERROR(
        CheckLength("the provisional draft", provisional.size(), kMaxDraftTokens));
    DRAFTD_RETURN_IF_ERROR(CheckTokens(provisional, vocab_size_, "provisional_tokens"));
    params.provisional = provisional;
  }
  params.draft_cost = options_.draft_cost;
  if (!drafts.draft_cost.empty()) {
    params.draft_cost = drafts.draft_cost[row];
    DRAFTD_RETURN_IF_ERROR(CheckDraftCost(params.draft_cost));
  }
  if (!drafts.mask_counts.empty()) {
    if (grammar_ && drafts.mask_counts[row] > 0) {
      return absl::InvalidArgumentError("a request with a grammar takes no masks");
    }
    DRAFTD_ASSIGN_OR_RETURN(params.masks, DraftMasks::Create(mask_words, drafts.mask_counts[row],
                                                             vocab_size_, drafts.draft_past_masks));
  }
  room = std::max(0, room - static_cast<int32_t>(provisional.size()));
  const int32_t depth = params.masks.max_depth;
  params.max_draft = options_.tree && depth > 0 ? room : std::min(room, depth);
  return absl::OkStatus();
}

absl::Status Request::FillRow(const DraftParams& params, size_t index, WorkFilling& filling) {
  Row& row = filling.work.rows[index];
  Outcome& outcome = filling.work.outcomes[index];
  if (admission_.bytes() > 0 || !updater_.keeps_up(history_)) [[unlikely]] {
    admission_.Release();
    DRAFTD_ASSIGN_OR_RETURN(const bool ready, updater_.Prepare(history_, filling.allowance));
    if (!ready) {
      outcome.source = Source::kNotReady;
      return absl::OkStatus();
    }
  }
  if (absl::Status status = PrepareRow(params, row, outcome); !status.ok()) {
    row = {};
    return status;
  }

  std::vector<Token>& payload = filling.work.payload;
  row.payload_begin = static_cast<int32_t>(payload.size());
  const auto add = [&](const auto& part) {
    if (!part.empty()) payload.insert(payload.end(), part.begin(), part.end());
  };
  add(history_.text().subspan(row.stored));
  add(params.provisional);
  add(forbidden_);
  row.forbidden_count = static_cast<int32_t>(forbidden_.size());
  if (!params.masks.words.empty()) {
    const std::span<const uint32_t> masks = params.masks.Below(params.max_draft);
    add(masks);
    row.mask_words = params.masks.width;
    row.mask_count = static_cast<int32_t>(masks.size()) / params.masks.width;
  }
  if (forecasts_) forecasts_->FillRow(row, payload);
  if (head_) head_->FillRow(row, payload);
  row.draft_begin = std::exchange(filling.draft_tokens, filling.draft_tokens + params.max_draft);
  return absl::OkStatus();
}

inline absl::Status Request::PrepareRow(const DraftParams& params, Row& row, Outcome& outcome) {
  row.length = history_.text_length();
  row.provisional = static_cast<int32_t>(params.provisional.size());
  row.prompt_begin = history_.prompt_begin();
  row.output_begin = history_.output_begin();
  row.max_draft = params.max_draft;
  row.max_depth = params.masks.max_depth;
  row.min_match = options_.min_ngram;
  row.max_match = options_.max_ngram;
  row.blend.max_token = static_cast<Token>(vocab_size_ - 1);
  DRAFTD_RETURN_IF_ERROR(updater_.indexed().PrepareRow(row, outcome));
  if (params.max_draft == 0 || history_.length() + row.provisional == 0) return absl::OkStatus();
  row.method = policy_->MethodFor(options_, row.provisional > 0);
  if (!state_) return absl::OkStatus();
  return state_->PrepareRow({.tree = options_.tree,
                             .draft_cost = params.draft_cost,
                             .cursor = last_draft_.cursor(),
                             .corpus_tag = corpus_ ? corpus_->tag() : blend::kContextTag},
                            row);
}

void Request::ApplyResult(const Work& work, size_t index) {
  const Row& row = work.rows[index];
  const Outcome& outcome = work.outcomes[index];
  if (row.text != nullptr) updater_.indexed().ApplyResult(row, outcome);
  if (grammar_ && row.method != Method::kNone) last_draft_.Set(work, index);
  NoteSentDraft(work, index);
}

void Request::NoteSentDraft(const Work& work, size_t index) {
  if (work.rows[index].method == Method::kNone) return;
  const Outcome& outcome = work.outcomes[index];
  last_match_length_ = outcome.match_length;
  last_source_ = outcome.source;
  (grammar_ ? grammar_->sent() : last_draft_).Set(work, index);
  if (state_) state_->ApplyResult(outcome);
}

void Request::DiscardIndex() {
  updater_.Discard();
  if (forecasts_) forecasts_->Forget();
  last_draft_.Forget();
}

RequestInfo Request::info() const {
  return {.policy = options_.policy,
          .length = history_.length(),
          .prompt_length = history_.output_begin() - history_.prompt_begin(),
          .indexed_length = std::max(0, updater_.indexed().synced() - history_.prompt_begin()),
          .last_match_length = last_match_length_,
          .last_source = last_source_,
          .host_bytes = history_.bytes() + own_charge_.bytes() +
                        (forecasts_ ? forecasts_->host_bytes() : 0) + (head_ ? head_->bytes() : 0),
          .backend_bytes = updater_.indexed().bytes() + (state_ ? state_->bytes() : 0) +
                           (forecasts_ ? forecasts_->backend_bytes() : 0)};
}

Explanation Request::Explain(size_t last_tokens) {
  const std::span<const Token> tokens = history_.tokens();
  const std::span<const Token> shown = tokens.last(std::min(last_tokens, tokens.size()));
  const std::shared_ptr<Corpus> corpus = corpus_ ? corpus_->corpus() : nullptr;
  return {.length = history_.length(),
          .prompt_length = history_.length() - history_.output_length(),
          .history = {shown.begin(), shown.end()},
          .last_draft =
              ExplainDraft(grammar_ ? grammar_->sent() : last_draft_, history_, corpus.get())};
}

}  // namespace draftd
