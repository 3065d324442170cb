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
  is_tree_ = asked.blend.tree;
  had_forecasts_ = asked.blend.has_forecasts();
  nodes_.clear();
  if (asked.has_nodes()) {
    const auto first = work.nodes.begin() + asked.draft_begin;
    nodes_.assign(first, first + length_);
  }
  copied_from_ = work.outcomes[row].copied_from;
  history_length_ = asked.length - asked.prompt_begin;
  starts_ = TextStarts(asked);
}

blend::Node LastDraft::node(int32_t index) const {
  if (!nodes_.empty()) return nodes_[index];
  return {.parent = static_cast<int16_t>(index - 1),
          .origin = static_cast<uint32_t>(copied_from_ + index)};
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
    if (had_forecasts_ && nodes_[walk.node].origin == blend::kFromForecast) {
      ++accepted.from_forecasts;
    }
  }
  const bool first = !std::exchange(walk.begun, true);
  walk_ = walk;
  return first ? accepted : Accepted{};
}

int32_t LastDraft::ChildWith(int32_t node, Token token) const {
  if (!is_tree_) return node + 1 < length_ && tokens_[node + 1] == token ? node + 1 : -1;
  for (int32_t i = node + 1; i < length_; ++i) {
    if (nodes_[i].parent == node && tokens_[i] == token) return i;
  }
  return -1;
}

}  // namespace draftd
