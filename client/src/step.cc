#include "draftd/step.h"

#include <algorithm>
#include <numeric>

#include "client/core/reply.h"
#include "client/src/draft_rows.h"
#include "client/src/from_wire.h"

namespace draftd::client {
namespace {

bool ColumnsFit(const v1::DraftResults& results, int rows) {
  const auto& counts = results.counts();
  return (results.parents().empty() || results.parents_size() == results.tokens_size()) &&
         results.probabilities_size() == results.parents_size() && counts.size() == rows &&
         results.match_lengths_size() == rows && results.sources_size() == rows &&
         std::all_of(counts.begin(), counts.end(), [](int32_t count) { return count >= 0; }) &&
         std::all_of(results.dead_ends().begin(), results.dead_ends().end(),
                     [&](int32_t row) { return row >= 0 && row < rows; }) &&
         core::MasksFit(Column(results.mask_counts()), Column(results.mask_words()),
                        results.masks_size(), rows) &&
         std::accumulate(counts.begin(), counts.end(), int64_t{0}) == results.tokens_size();
}

}  // namespace

v1::Open& Step::Open(uint64_t id, std::span<const int32_t> prompt) {
  v1::Open& open = *message_.add_opens();
  open.set_id(id);
  open.mutable_tokens()->Assign(prompt.begin(), prompt.end());
  return open;
}

void Step::Fork(uint64_t id, uint64_t parent_id) {
  message_.mutable_forks()->add_ids(id);
  message_.mutable_forks()->add_parent_ids(parent_id);
}

void Step::Truncate(uint64_t id, int32_t length) {
  message_.mutable_truncates()->add_ids(id);
  message_.mutable_truncates()->add_lengths(length);
}

void Step::Append(uint64_t id, int32_t offset, std::span<const int32_t> tokens) {
  v1::Appends& appends = *message_.mutable_appends();
  appends.add_ids(id);
  appends.add_offsets(offset);
  appends.add_counts(static_cast<int32_t>(tokens.size()));
  appends.mutable_tokens()->Add(tokens.begin(), tokens.end());
}

void Step::Draft(uint64_t id) { message_.mutable_drafts()->add_ids(id); }

void Step::Draft(uint64_t id, const DraftRow& row) {
  v1::Drafts& drafts = *message_.mutable_drafts();
  drafts.add_ids(id);
  drafts.add_max_draft(row.max_draft);
  drafts.add_tokens_left(row.tokens_left);
  drafts.add_provisional_counts(static_cast<int32_t>(row.provisional.size()));
  drafts.mutable_provisional_tokens()->Add(row.provisional.begin(), row.provisional.end());
  if (row.masks.empty() && drafts.mask_counts().empty()) return;
  drafts.mutable_mask_counts()->Resize(drafts.ids_size() - 1, 0);
  drafts.mutable_mask_words()->Resize(drafts.ids_size() - 1, 0);
  drafts.add_mask_counts(
      row.mask_words > 0 ? static_cast<int32_t>(row.masks.size()) / row.mask_words : 0);
  drafts.add_mask_words(row.mask_words);
  drafts.mutable_masks()->Add(row.masks.begin(), row.masks.end());
}

void Step::Close(uint64_t id) { message_.add_closes(id); }

absl::Status Reply::FirstError() const {
  return message_.errors().empty() ? absl::OkStatus() : FromWire(message_.errors(0).error());
}

absl::Status Reply::Unpack(int rows) {
  if (message_.has_refusal()) return FromWire(message_.refusal());
  const v1::DraftResults& results = message_.drafts();
  if (!ColumnsFit(results, rows)) {
    return absl::InternalError("the columns of the daemon's reply do not fit the step");
  }
  SplitIntoRows(
      {Column(results.counts()), Column(results.match_lengths()), Column(results.sources()),
       Column(results.tokens()), Column(results.parents()), Column(results.probabilities()),
       Column(results.dead_ends()), Column(results.mask_counts()), Column(results.mask_words()),
       Column(results.masks())},
      drafts_);
  return absl::OkStatus();
}

}  // namespace draftd::client
