#include "draftd/step.h"

#include "base/column.h"
#include "client/src/draft_rows.h"
#include "client/src/from_wire.h"

namespace draftd::client {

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

void Step::Forecast(uint64_t id, int32_t length, const ForwardPass& pass) {
  const core::ForwardPass own = ToCore(pass);
  v1::Forecasts& forecasts =
      pass.is_heads ? *message_.mutable_head_forecasts() : *message_.mutable_forecasts();
  forecasts.add_ids(id);
  forecasts.add_lengths(length);
  // One that does not fit becomes a row that fails alone.
  forecasts.add_counts(own.Fits() ? static_cast<int32_t>(own.tokens.size()) : 0);
  forecasts.add_widths(own.Fits() ? static_cast<int32_t>(own.width()) : 0);
  if (!own.Fits()) return;
  forecasts.mutable_tokens()->Add(own.tokens.begin(), own.tokens.end());
  forecasts.mutable_parents()->Add(own.parents.begin(), own.parents.end());
  forecasts.mutable_top_tokens()->Add(own.top_tokens.begin(), own.top_tokens.end());
  forecasts.mutable_top_logits()->Add(own.top_logits.begin(), own.top_logits.end());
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
  const core::BasicDraftColumns<core::BorrowedColumn> columns = {
      Column(results.counts()),    Column(results.match_lengths()), Column(results.sources()),
      Column(results.tokens()),    Column(results.parents()),       Column(results.probabilities()),
      Column(results.dead_ends()), Column(results.mask_counts()),   Column(results.mask_words()),
      Column(results.masks())};
  if (!columns.Fit(rows)) {
    return absl::InternalError("the columns of the daemon's reply do not fit the step");
  }
  SplitIntoRows(columns, drafts_);
  return absl::OkStatus();
}

}  // namespace draftd::client
