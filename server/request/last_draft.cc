#include "server/request/last_draft.h"

#include <algorithm>
#include <utility>

namespace draftd {

void LastDraft::Set(const Work& work, size_t row) {
  const Row& asked = work.rows[row];
  walk_ = {.cursor = 0, .on_draft = true};
  const auto provisional =
      work.payload.begin() + (asked.payload_begin + asked.length - asked.stored);
  provisional_.clear();
  if (asked.provisional > 0) provisional_.assign(provisional, provisional + asked.provisional);
  length_ = work.outcomes[row].draft_length;
  if (std::ssize(tokens_) < length_) tokens_.resize(length_);
  std::copy_n(work.drafts.data() + asked.draft_begin, length_, tokens_.data());
  from_forecasts_.reset();
  for (int32_t i = 0; i < length_ && asked.blend.has_forecasts(); ++i) {
    from_forecasts_[i] = work.nodes[asked.draft_begin + i].origin == blend::kFromForecast;
  }
  if (!asked.blend.tree) return;
  parents_.resize(length_);
  for (int32_t i = 0; i < length_; ++i) parents_[i] = work.nodes[asked.draft_begin + i].parent;
}

LastDraft::Accepted LastDraft::Follow(std::span<const Token> added) {
  if (added.empty()) return {};
  Walk walk = walk_;
  auto token = added.begin();
  for (; walk.provisional < provisional_.size() && walk.on_draft && token != added.end(); ++token) {
    walk.on_draft = provisional_[walk.provisional++] == *token;
  }
  Accepted accepted;
  for (; walk.on_draft && token != added.end(); ++token) {
    walk.cursor = walk.node + 2;
    walk.node = ChildWith(walk.node, *token);
    walk.on_draft = walk.node >= 0;
    if (!walk.on_draft) break;
    ++accepted.tokens;
    accepted.from_forecasts += from_forecasts_[walk.node] ? 1 : 0;
  }
  const bool first = !std::exchange(walk.begun, true);
  walk_ = walk;
  return first ? accepted : Accepted{};
}

int32_t LastDraft::ChildWith(int32_t node, Token token) const {
  if (parents_.empty()) return node + 1 < length_ && tokens_[node + 1] == token ? node + 1 : -1;
  for (int32_t i = node + 1; i < length_; ++i) {
    if (parents_[i] == node && tokens_[i] == token) return i;
  }
  return -1;
}

}  // namespace draftd
