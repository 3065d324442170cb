#include "server/engine/request.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/engine/checks.h"

namespace draftd {
namespace {

ReplicaSpec SpecFor(Resources& resources, MemoryBudget* budget, Policy policy) {
  return {
      policy, resources.backend.get(), {&resources.backend->memory(), budget}, resources.hash_seed};
}

// Fails unless there is room, as new work, for a request and the replica that it will need. Holds
// the replica's place.
absl::StatusOr<MemoryBudget::Charge> Admit(const ReplicaSpec& spec, MemoryBudget& budget,
                                           size_t text_length) {
  const size_t replica_bytes = spec.EstimateBytes(text_length);
  const size_t history_bytes = WithHeadroom(text_length) * sizeof(Token);
  DRAFTD_ASSIGN_OR_RETURN(
      auto charge, budget.Take(history_bytes + replica_bytes, MemoryBudget::Purpose::kNewWork));
  charge.Release(/*kept=*/replica_bytes);
  return charge;
}

[[gnu::cold]] absl::Status WrongOffset(int32_t offset, int32_t length) {
  const bool inside = offset >= 0 && offset <= length;
  return absl::OutOfRangeError(absl::StrCat(
      inside ? "the tokens for offset " : "cannot append at offset ", offset,
      inside ? " differ from those stored" : "", ": the history has ", length, " tokens"));
}

}  // namespace

Request::Request(Resources& resources, MemoryBudget* budget, const DraftOptions& options,
                 int64_t vocab_size, std::vector<Token> forbidden, History history,
                 Replicator replicator)
    : resources_(&resources),
      budget_(budget),
      options_(options),
      vocab_size_(vocab_size),
      forbidden_(std::move(forbidden)),
      history_(std::move(history)),
      replicator_(std::move(replicator)) {}

absl::StatusOr<Request> Request::Create(Resources& resources, const Open& open) {
  DRAFTD_RETURN_IF_ERROR(CheckOpen(open, resources.limits));
  DRAFTD_ASSIGN_OR_RETURN(MemoryBudget* const budget, resources.budgets.Of(open.corpus.tenant));
  const ReplicaSpec spec = SpecFor(resources, budget, open.options.policy);
  DRAFTD_ASSIGN_OR_RETURN(auto admission,
                          Admit(spec, *budget, open.hint.size() + open.tokens.size()));
  DRAFTD_ASSIGN_OR_RETURN(History history, History::Create({&HostMemory(), budget}, open.hint,
                                                           open.tokens, open.output_length));
  // A stop token is the verifier's own token at no cost, so it is never worth a place in a draft.
  std::vector<Token> forbidden(open.stop_tokens.begin(), open.stop_tokens.end());
  forbidden.insert(forbidden.end(), open.banned_tokens.begin(), open.banned_tokens.end());
  std::ranges::sort(forbidden);
  Request request(resources, budget, open.options, open.vocab_size, std::move(forbidden),
                  std::move(history), Replicator(spec, resources.indexer));
  request.admission_ = std::move(admission);
  if (open.options.policy == Policy::kBlend) {
    DRAFTD_ASSIGN_OR_RETURN(request.blend_, BlendState::Create(resources, budget, open));
  }
  return request;
}

absl::StatusOr<Request> Request::Fork() {
  admission_.Release();
  int32_t allowance = std::numeric_limits<int32_t>::max();
  DRAFTD_RETURN_IF_ERROR(replicator_.Prepare(history_, allowance).status());
  DRAFTD_ASSIGN_OR_RETURN(auto admission, Admit(SpecFor(*resources_, budget_, options_.policy),
                                                *budget_, history_.text().size()));
  // A replica that is copied now pays for itself.
  if (replicator_.replica().bytes() > 0) admission.Release();
  DRAFTD_ASSIGN_OR_RETURN(History history, history_.Clone());
  DRAFTD_ASSIGN_OR_RETURN(Replicator replicator, replicator_.Clone());
  Request fork(*resources_, budget_, options_, vocab_size_, forbidden_, std::move(history),
               std::move(replicator));
  fork.admission_ = std::move(admission);
  fork.last_draft_ = last_draft_;
  if (blend_) {
    DRAFTD_ASSIGN_OR_RETURN(fork.blend_, blend_->Fork(history_.length()));
  }
  return fork;
}

absl::Status Request::Append(int32_t offset, std::span<const Token> tokens, TokenCounts& accepted) {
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
  accepted.AddChain(options_.policy, last_draft_.Follow(added));
  return absl::OkStatus();
}

absl::Status Request::Truncate(int32_t length) {
  if (length < 0 || length > history_.length()) {
    return absl::OutOfRangeError(absl::StrCat("cannot truncate to ", length, ": the history has ",
                                              history_.length(), " tokens"));
  }
  if (length < history_.length()) last_draft_.Forget();
  if (link() != nullptr) link()->Truncate(length);
  history_.Truncate(length);
  replicator_.Truncate(history_.text_length());
  return absl::OkStatus();
}

absl::Status Request::PlanDraft(const DraftRow& draft_row, DraftCall& call) const {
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
    call.provisional = provisional;
  }
  call.draft_cost = options_.draft_cost;
  if (!drafts.draft_cost.empty()) {
    call.draft_cost = drafts.draft_cost[row];
    DRAFTD_RETURN_IF_ERROR(CheckDraftCost(call.draft_cost));
  }
  if (!drafts.mask_counts.empty()) {
    DRAFTD_ASSIGN_OR_RETURN(call.masks, DraftMasks::Create(mask_words, drafts.mask_counts[row],
                                                           vocab_size_, drafts.draft_past_masks));
  }
  room = std::max(0, room - static_cast<int32_t>(provisional.size()));
  const int32_t depth = call.masks.max_depth;
  call.max_draft = options_.tree && depth > 0 ? room : std::min(room, depth);
  return absl::OkStatus();
}

Drafter Request::DrafterFor(const DraftCall& call) const {
  if (call.max_draft == 0 || history_.length() + call.provisional.size() == 0) {
    return Drafter::kNone;
  }
  if (blend_) return Drafter::kBlend;
  if (options_.split_prompt) return Drafter::kSplitScan;
  // An automaton cannot take tokens back, so it is never shown provisional ones.
  const bool scan = options_.policy == Policy::kNgram || !call.provisional.empty();
  return scan ? Drafter::kScan : Drafter::kAutomaton;
}

absl::Status Request::FillRow(const DraftCall& call, size_t index, WorkFilling& filling) {
  Row& row = filling.work.rows[index];
  Outcome& outcome = filling.work.outcomes[index];
  if (admission_.bytes() > 0 || !replicator_.keeps_up(history_)) [[unlikely]] {
    admission_.Release();
    DRAFTD_ASSIGN_OR_RETURN(const bool ready, replicator_.Prepare(history_, filling.allowance));
    if (!ready) {
      outcome.source = Source::kNotReady;
      return absl::OkStatus();
    }
  }
  if (absl::Status status = Bind(call, row, outcome); !status.ok()) {
    row = {};
    return status;
  }

  std::vector<Token>& payload = filling.work.payload;
  row.payload_begin = static_cast<int32_t>(payload.size());
  const auto add = [&](const auto& part) {
    if (!part.empty()) payload.insert(payload.end(), part.begin(), part.end());
  };
  add(history_.text().subspan(row.stored));
  add(call.provisional);
  add(forbidden_);
  row.forbidden_count = static_cast<int32_t>(forbidden_.size());
  if (!call.masks.words.empty()) {
    const std::span<const uint32_t> masks = call.masks.Below(call.max_draft);
    add(masks);
    row.mask_words = call.masks.width;
    row.mask_count = static_cast<int32_t>(masks.size()) / call.masks.width;
  }
  row.draft_begin = std::exchange(filling.draft_tokens, filling.draft_tokens + call.max_draft);
  return absl::OkStatus();
}

inline absl::Status Request::Bind(const DraftCall& call, Row& row, Outcome& outcome) {
  row.length = history_.text_length();
  row.provisional = static_cast<int32_t>(call.provisional.size());
  row.prompt_begin = history_.prompt_begin();
  row.output_begin = history_.output_begin();
  row.max_draft = call.max_draft;
  row.max_depth = call.masks.max_depth;
  row.min_match = options_.min_ngram;
  row.max_match = options_.max_ngram;
  row.drafter = DrafterFor(call);
  row.blend.max_token = static_cast<Token>(vocab_size_ - 1);
  row.blend.tree = options_.tree;
  DRAFTD_RETURN_IF_ERROR(replicator_.replica().Bind(row, outcome));
  if (row.drafter != Drafter::kBlend) return absl::OkStatus();
  row.blend.resume = last_draft_.cursor();
  return blend_->Bind(call.draft_cost, row);
}

void Request::Absorb(const Work& work, size_t index) {
  const Row& row = work.rows[index];
  const Outcome& outcome = work.outcomes[index];
  if (row.text != nullptr) replicator_.replica().Absorb(row, outcome);
  if (row.drafter == Drafter::kNone) return;
  last_match_length_ = outcome.match_length;
  last_source_ = outcome.source;
  last_draft_.Set(work, index);
  if (blend_) blend_->Absorb(outcome);
}

void Request::Discard() {
  replicator_.Discard();
  last_draft_.Forget();
}

RequestInfo Request::info() const {
  return {.policy = options_.policy,
          .length = history_.length(),
          .prompt_length = history_.output_begin() - history_.prompt_begin(),
          .indexed_length = std::max(0, replicator_.replica().synced() - history_.prompt_begin()),
          .last_match_length = last_match_length_,
          .last_source = last_source_,
          .host_bytes = history_.bytes(),
          .backend_bytes = replicator_.replica().bytes() + (blend_ ? blend_->bytes() : 0)};
}

}  // namespace draftd
