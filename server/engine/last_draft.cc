#include "server/engine/last_draft.h"

#include <algorithm>

namespace draftd {

void LastDraft::Set(const Work& work, size_t row) {
  const Row& asked = work.rows[row];
  text_length_ = asked.length;
  queries_ = asked.max_draft;
  const auto provisional =
      work.payload.begin() + (asked.payload_begin + asked.length - asked.stored);
  provisional_.clear();
  if (asked.provisional > 0) provisional_.assign(provisional, provisional + asked.provisional);
  length_ = work.outcomes[row].draft_length;
  if (std::ssize(tokens_) < length_) tokens_.resize(length_);
  std::copy_n(work.drafts.data() + asked.draft_begin, length_, tokens_.data());
  if (!asked.blend.tree) return;
  parents_.resize(length_);
  for (int32_t i = 0; i < length_; ++i) parents_[i] = work.nodes[asked.draft_begin + i].parent;
}

int32_t LastDraft::Accepted(int32_t text_length, std::span<const Token> added) const {
  if (text_length != text_length_ || !SkipProvisional(added)) return 0;
  return Follow(added, kMaxDraftTokens).length;
}

// The last query whose context is a proper prefix of the text. With none, the draft starts where
// the last one did, so drafting twice gives the same result.
int32_t LastDraft::CursorFor(std::span<const Token> text) const {
  if (text_length_ < 0) return -1;
  std::span<const Token> added = text.subspan(text_length_);
  if (!SkipProvisional(added) || added.empty()) return 0;
  return Follow(added.first(added.size() - 1), queries_ - 1).tip + 2;
}

bool LastDraft::SkipProvisional(std::span<const Token>& added) const {
  if (std::ranges::mismatch(provisional_, added).in1 != provisional_.end()) return false;
  added = added.subspan(provisional_.size());
  return true;
}

LastDraft::Path LastDraft::Follow(std::span<const Token> tokens, int32_t node_count) const {
  const std::span nodes(tokens_.data(), std::min(node_count, length_));
  if (parents_.empty()) {
    const auto length =
        static_cast<int32_t>(std::ranges::mismatch(nodes, tokens).in1 - nodes.begin());
    return {length, length - 1};
  }
  Path path;
  for (int32_t i = 0; i < std::ssize(nodes) && path.length < std::ssize(tokens); ++i) {
    if (parents_[i] == path.tip && nodes[i] == tokens[path.length]) path = {path.length + 1, i};
  }
  return path;
}

}  // namespace draftd
