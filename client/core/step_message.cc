#include "client/core/step_message.h"

#include <algorithm>
#include <numeric>

#include "client/core/fields.h"
#include "client/core/wire.h"

namespace draftd::client::core {

DraftSettings DraftSettings::First(size_t rows) const {
  DraftSettings first = *this;
  const auto cut = [](auto& column, size_t size) {
    column = column.first(std::min(size, column.size()));
  };
  for (auto* column : {&first.max_draft, &first.tokens_left, &first.provisional_counts,
                       &first.mask_counts, &first.mask_words}) {
    cut(*column, rows);
  }
  cut(first.draft_cost, rows);
  cut(first.provisional_tokens,
      std::reduce(first.provisional_counts.begin(), first.provisional_counts.end(), int64_t{0}));
  cut(first.masks, std::inner_product(first.mask_counts.begin(), first.mask_counts.end(),
                                      first.mask_words.begin(), int64_t{0}));
  return first;
}

size_t DraftSettings::bytes() const {
  return 4 *
         (max_draft.size() + tokens_left.size() + draft_cost.size() + provisional_counts.size() +
          provisional_tokens.size() + mask_counts.size() + mask_words.size() + masks.size());
}

void StepMessage::Clear() {
  bytes_.clear();
  opens_ = 0;
  for (auto* ids : {&truncate_ids_, &append_ids_, &draft_ids_, &closes_}) ids->clear();
  for (auto* column : {&truncate_lengths_, &append_offsets_, &append_counts_, &append_tokens_}) {
    column->clear();
  }
  for (Forecasts& rows : forecasts_) rows.Clear();
}

void StepMessage::Forecasts::Clear() {
  ids.clear();
  for (auto* column : {&lengths, &counts, &widths}) column->clear();
  passes.Assign({});
}

void StepMessage::Open(uint64_t id, std::string_view settings, std::span<const int32_t> tokens,
                       int32_t output_length, std::string_view more) {
  ++opens_;
  nested_.assign(settings).append(more);
  WireWriter open(nested_);
  open.Fixed64(field::Open::kId, id);
  open.Column(field::Open::kTokens, tokens);
  open.Number(field::Open::kOutputLength, output_length);
  WireWriter(bytes_).Bytes(field::StepRequest::kOpens, nested_);
}

void StepMessage::Truncate(uint64_t id, int32_t length) {
  truncate_ids_.push_back(id);
  truncate_lengths_.push_back(length);
}

void StepMessage::Append(uint64_t id, int32_t offset, std::span<const int32_t> tokens) {
  append_ids_.push_back(id);
  append_offsets_.push_back(offset);
  append_counts_.push_back(static_cast<int32_t>(tokens.size()));
  append_tokens_.insert(append_tokens_.end(), tokens.begin(), tokens.end());
}

void StepMessage::Forecast(Forecaster whose, uint64_t id, int32_t length, const ForwardPass& pass) {
  const auto add = [](auto& column, auto values) {
    column.insert(column.end(), values.begin(), values.end());
  };
  Forecasts& rows = forecasts_[whose];
  rows.ids.push_back(id);
  rows.lengths.push_back(length);
  rows.counts.push_back(static_cast<int32_t>(pass.tokens.size()));
  rows.widths.push_back(static_cast<int32_t>(pass.width()));
  add(rows.passes.tokens, pass.tokens);
  add(rows.passes.parents, pass.parents);
  add(rows.passes.top_tokens, pass.top_tokens);
  add(rows.passes.top_logits, pass.top_logits);
}

std::string_view StepMessage::Serialize(const Header& header, const DraftSettings& settings) {
  using Step = field::StepRequest;
  WireWriter step(bytes_);
  WireWriter part(nested_);
  const auto finish_part = [&](int number) {
    if (!nested_.empty()) step.Bytes(number, nested_);
    nested_.clear();
  };
  step.Bytes(Step::kClientId, header.client_id);
  step.Number(Step::kSequence, header.sequence);
  nested_.clear();
  part.Column(field::Truncates::kIds, truncate_ids_);
  part.Column(field::Truncates::kLengths, truncate_lengths_);
  finish_part(Step::kTruncates);
  part.Column(field::Appends::kIds, append_ids_);
  part.Column(field::Appends::kOffsets, append_offsets_);
  part.Column(field::Appends::kCounts, append_counts_);
  part.Column(field::Appends::kTokens, append_tokens_);
  finish_part(Step::kAppends);
  WriteForecasts(forecasts_[kModel]);
  finish_part(Step::kForecasts);
  WriteForecasts(forecasts_[kHead]);
  finish_part(Step::kHeadForecasts);
  if (!draft_ids_.empty()) WriteDrafts(settings);
  finish_part(Step::kDrafts);
  step.Column(Step::kCloses, closes_);
  if (settings.wait_for_index) step.Number(Step::kWait, 1);
  if (header.last) step.Number(Step::kLast, 1);
  if (header.want_limits) step.Number(Step::kWantLimits, 1);
  return bytes_;
}

void StepMessage::WriteForecasts(const Forecasts& rows) {
  using Field = field::Forecasts;
  WireWriter forecasts(nested_);
  forecasts.Column(Field::kIds, rows.ids);
  forecasts.Column(Field::kLengths, rows.lengths);
  forecasts.Column(Field::kCounts, rows.counts);
  forecasts.Column(Field::kWidths, rows.widths);
  forecasts.Column(Field::kTokens, rows.passes.tokens);
  forecasts.Column(Field::kParents, rows.passes.parents);
  forecasts.Column(Field::kTopTokens, rows.passes.top_tokens);
  forecasts.Column(Field::kTopLogits, rows.passes.top_logits);
}

void StepMessage::WriteDrafts(const DraftSettings& settings) {
  using Drafts = field::Drafts;
  WireWriter drafts(nested_);
  drafts.Column(Drafts::kIds, draft_ids_);
  drafts.Column(Drafts::kMaxDraft, settings.max_draft);
  drafts.Column(Drafts::kTokensLeft, settings.tokens_left);
  drafts.Column(Drafts::kProvisionalCounts, settings.provisional_counts);
  drafts.Column(Drafts::kProvisionalTokens, settings.provisional_tokens);
  if (settings.threshold) drafts.Number(Drafts::kThreshold, *settings.threshold);
  drafts.Column(Drafts::kDraftCost, settings.draft_cost);
  if (settings.token_budget) drafts.Number(Drafts::kTokenBudget, *settings.token_budget);
  drafts.Column(Drafts::kMaskCounts, settings.mask_counts);
  drafts.Column(Drafts::kMaskWords, settings.mask_words);
  drafts.Column(Drafts::kMasks, settings.masks);
  if (settings.draft_past_masks) drafts.Number(Drafts::kDraftPastMasks, 1);
  if (settings.want_masks) drafts.Number(Drafts::kWantMasks, 1);
  drafts.Fixed64(Drafts::kBlankId, kBlankId);
}

size_t StepMessage::rows() const {
  return std::max({opens_, truncate_ids_.size(), append_ids_.size(), forecasts_[kModel].ids.size(),
                   forecasts_[kHead].ids.size(), draft_ids_.size(), closes_.size()});
}

}  // namespace draftd::client::core
