#include "server/coordinator/step_builder.h"

namespace draftd {

StepBuilder& StepBuilder::Open(draftd::Open open) {
  for (auto* tokens : {&open.tokens, &open.hint, &open.stop_tokens, &open.banned_tokens}) {
    *tokens = *open_tokens_.emplace_back(
        std::make_shared<std::vector<Token>>(tokens->begin(), tokens->end()));
  }
  opens_.push_back(std::move(open));
  return *this;
}

StepBuilder& StepBuilder::Fork(RequestId id, RequestId parent_id) {
  fork_ids_.push_back(id);
  parent_ids_.push_back(parent_id);
  return *this;
}

StepBuilder& StepBuilder::Truncate(RequestId id, int32_t length) {
  truncate_ids_.push_back(id);
  lengths_.push_back(length);
  return *this;
}

StepBuilder& StepBuilder::Append(RequestId id, int32_t offset, std::span<const Token> tokens) {
  append_ids_.push_back(id);
  offsets_.push_back(offset);
  counts_.push_back(static_cast<int32_t>(tokens.size()));
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  return *this;
}

void StepBuilder::Passes::Add(RequestId id, const ForwardPass& pass) {
  ids.push_back(id);
  lengths.push_back(pass.length);
  counts.push_back(static_cast<int32_t>(pass.tokens.size()));
  widths.push_back(pass.width);
  tokens.insert(tokens.end(), pass.tokens.begin(), pass.tokens.end());
  parents.insert(parents.end(), pass.parents.begin(), pass.parents.end());
  top_tokens.insert(top_tokens.end(), pass.top_tokens.begin(), pass.top_tokens.end());
  top_logits.insert(top_logits.end(), pass.top_logits.begin(), pass.top_logits.end());
}

StepBuilder& StepBuilder::Forecast(RequestId id, const ForwardPass& pass) {
  passes_.Add(id, pass);
  return *this;
}

StepBuilder& StepBuilder::HeadForecast(RequestId id, const ForwardPass& pass) {
  head_passes_.Add(id, pass);
  return *this;
}

StepBuilder& StepBuilder::Draft(RequestId id, const DraftSettings& row) {
  draft_ids_.push_back(id);
  max_draft_.push_back(row.max_draft);
  tokens_left_.push_back(row.tokens_left);
  provisional_counts_.push_back(static_cast<int32_t>(row.provisional.size()));
  provisional_tokens_.insert(provisional_tokens_.end(), row.provisional.begin(),
                             row.provisional.end());
  mask_counts_.push_back(
      row.masks.empty() ? 0 : static_cast<int32_t>(row.masks.size()) / row.mask_words);
  mask_words_.push_back(row.mask_words);
  masks_.insert(masks_.end(), row.masks.begin(), row.masks.end());
  return *this;
}

StepBuilder& StepBuilder::Close(RequestId id) {
  closes_.push_back(id);
  return *this;
}

StepInput StepBuilder::Build(absl::string_view client_id) const {
  return {.client_id = client_id,
          .opens = opens_,
          .forks = {fork_ids_, parent_ids_},
          .truncates = {truncate_ids_, lengths_},
          .appends = {append_ids_, offsets_, counts_, tokens_},
          .forecasts = passes_.columns(),
          .head_forecasts = head_passes_.columns(),
          .drafts = {.ids = draft_ids_,
                     .max_draft = max_draft_,
                     .tokens_left = tokens_left_,
                     .provisional_counts = provisional_counts_,
                     .provisional_tokens = provisional_tokens_,
                     .mask_counts = mask_counts_,
                     .mask_words = mask_words_,
                     .masks = masks_},
          .closes = closes_};
}

}  // namespace draftd
