#include "server/request/history.h"

#include <algorithm>

namespace draftd {

absl::StatusOr<History> History::Create(Heap host, std::span<const Token> hint,
                                        std::span<const Token> tokens, int32_t output_length) {
  History history(host);
  DRAFTD_RETURN_IF_ERROR(history.text_.Reserve(hint.size() + 1 + tokens.size()));
  if (!hint.empty()) {
    DRAFTD_RETURN_IF_ERROR(history.Append(hint));
    DRAFTD_RETURN_IF_ERROR(history.Append({&kSeparator, 1}));
  }
  history.prompt_begin_ = history.text_length_;
  DRAFTD_RETURN_IF_ERROR(history.Append(tokens));
  history.output_begin_ = history.text_length_ - output_length;
  return history;
}

absl::StatusOr<History> History::Clone() const {
  return Create(text_.heap(), text().first(std::max(prompt_begin_ - 1, 0)), tokens(),
                text_length_ - output_begin_);
}

void History::Truncate(int32_t length) {
  text_length_ = prompt_begin_ + length;
  output_begin_ = std::min(output_begin_, text_length_);
}

}  // namespace draftd
