// A request's tokens on the host. This copy is the truth: the back end's can be rebuilt from it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "kernels/batch/token.h"
#include "kernels/runtime/buffer.h"

namespace draftd {

// The hint is kept in front of the history, behind a separator, so that every policy copies from it
// with no code of its own. A failed call changes nothing. Callers check tokens and limits.
class History {
 public:
  // The last `output_length` of `tokens` are output, and the rest are the prompt.
  static absl::StatusOr<History> Create(Heap host, std::span<const Token> hint,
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
  absl::StatusOr<History> Clone() const {
    return Create(text_.heap(), text().first(std::max(prompt_begin_ - 1, 0)), tokens(),
                  output_length());
  }

  absl::Status Append(std::span<const Token> tokens) {
    DRAFTD_RETURN_IF_ERROR(text_.Reserve(text().size() + tokens.size()));
    std::ranges::copy(tokens, text_.data() + text_length_);
    text_length_ += static_cast<int32_t>(tokens.size());
    return absl::OkStatus();
  }
  void Truncate(int32_t length) {
    text_length_ = prompt_begin_ + length;
    output_begin_ = std::min(output_begin_, text_length_);
  }

  // Prompt and output, as the caller sees them.
  std::span<const Token> tokens() const { return text().subspan(prompt_begin_); }
  int32_t length() const { return text_length_ - prompt_begin_; }
  std::span<const Token> output() const { return text().subspan(output_begin_); }
  int32_t output_length() const { return text_length_ - output_begin_; }

  // The history with the hint in front, as the kernels see it.
  std::span<const Token> text() const { return {text_.data(), static_cast<size_t>(text_length_)}; }
  int32_t text_length() const { return text_length_; }
  int32_t prompt_begin() const { return prompt_begin_; }
  int32_t output_begin() const { return output_begin_; }

  size_t bytes() const { return text_.bytes(); }

 private:
  explicit History(Heap host) : text_(host) {}

  Buffer<Token> text_;
  int32_t text_length_ = 0;
  int32_t prompt_begin_ = 0;
  int32_t output_begin_ = 0;
};

}  // namespace draftd
