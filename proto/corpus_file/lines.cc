#include "proto/corpus_file/lines.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/status_macros.h"

namespace draftd {

absl::Status LinesToMessages::Add(const StoredLine& line) {
  const bool starts_passage = line.tokens[0] == StoredLine::kSeparator;
  if (starts_passage) {
    DRAFTD_RETURN_IF_ERROR(EndDocument());
    context_.clear();
  } else if (tokens_.size() >= kLongestDocument) {
    std::vector<int32_t> lead(tokens_.end() - (StoredLine::kTokens - 1), tokens_.end());
    DRAFTD_RETURN_IF_ERROR(EndDocument());
    context_ = std::move(lead);
  }
  // A passage whose start was evicted gives up one more token, for the separator that it will get.
  // So the documents never take more lines than these, and a full corpus fits its bound again.
  const int skipped = std::exchange(first_line_, false) ? 1 : 0;
  std::remove_copy(std::begin(line.tokens) + skipped, std::end(line.tokens),
                   std::back_inserter(line.indexed != 0 ? tokens_ : context_),
                   StoredLine::kSeparator);
  return absl::OkStatus();
}

absl::Status LinesToMessages::Finish() {
  DRAFTD_RETURN_IF_ERROR(EndDocument());
  message_.set_commit(true);
  return sink_(message_);
}

absl::Status LinesToMessages::EndDocument() {
  constexpr size_t kMessageTokens = 1 << 16;
  if (tokens_.empty()) return absl::OkStatus();
  v1::Document& document = *message_.add_documents();
  document.mutable_context()->Assign(context_.begin(), context_.end());
  document.mutable_tokens()->Assign(tokens_.begin(), tokens_.end());
  message_tokens_ += context_.size() + tokens_.size();
  tokens_.clear();
  if (message_tokens_ < kMessageTokens) return absl::OkStatus();
  message_tokens_ = 0;
  return sink_(std::exchange(message_, {}));
}

}  // namespace draftd
