#include "kernels/blend/trail.h"

#include <algorithm>

namespace draftd::blend {

absl::StatusOr<Trail> Trail::Clone() const {
  Trail clone(words_.heap());
  DRAFTD_ASSIGN_OR_RETURN(clone.words_, words_.Clone());
  clone.length_ = length_;
  clone.queries_ = queries_;
  clone.provisional_ = provisional_;
  clone.Absorb(tokens_, nodes_);
  return clone;
}

absl::Status Trail::Bind(std::span<const Token> text, std::span<const Token> provisional,
                         Row& row) {
  DRAFTD_RETURN_IF_ERROR(words_.Reserve((1 + row.max_draft) * (sizeof(Cursor) / sizeof(uint32_t))));
  row.blend.trail = reinterpret_cast<Cursor*>(words_.data());
  row.blend.resume = CursorFor(text);
  length_ = row.length;
  queries_ = row.max_draft;
  provisional_.assign(provisional.begin(), provisional.end());
  return absl::OkStatus();
}

void Trail::Absorb(std::span<const Token> tokens, std::span<const Node> nodes) {
  tokens_.assign(tokens.begin(), tokens.end());
  nodes_.assign(nodes.begin(), nodes.end());
}

// The last query whose context is a proper prefix of the text. With none, the draft starts where
// the last one did, so drafting twice gives the same result.
int32_t Trail::CursorFor(std::span<const Token> text) const {
  if (length_ < 0) return -1;
  std::span<const Token> added = text.subspan(length_);
  if (added.size() <= provisional_.size() ||
      !std::ranges::equal(provisional_, added.first(provisional_.size()))) {
    return 0;
  }
  added = added.subspan(provisional_.size());
  int32_t tip = -1;
  for (int32_t i = 0; i < std::ssize(tokens_) && i + 1 < queries_ && added.size() > 1; ++i) {
    if (nodes_[i].parent != tip || tokens_[i] != added.front()) continue;
    tip = i;
    added = added.subspan(1);
  }
  return tip + 2;
}

}  // namespace draftd::blend
