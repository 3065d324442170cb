#include "server/corpus/load.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/core/checks.h"

namespace draftd {
namespace {

// A load this small is not charged on its way, so that it gets into any corpus that has room for
// it, however full the memory budget is.
constexpr size_t kUnchargedLines = 64;

}  // namespace

bool CorpusLoad::IsValid(const blend::Line& line) {
  return line.tag <= blend::kDocumentTag && std::ranges::min(line.tokens) >= kSeparator;
}

absl::Status CorpusLoad::Add(const Passage& passage, int64_t vocab_size) {
  DRAFTD_RETURN_IF_ERROR(CheckVocabSize(vocab_size));
  DRAFTD_RETURN_IF_ERROR(CheckTokens(passage.context, vocab_size, "context"));
  DRAFTD_RETURN_IF_ERROR(CheckTokens(passage.tokens, vocab_size, "tokens"));
  if (passage.tokens.empty()) return absl::OkStatus();
  DRAFTD_RETURN_IF_ERROR(Admit(passage.lines()));
  return text_.Append(passage);
}

absl::Status CorpusLoad::Add(std::span<const blend::Line> lines) {
  if (!std::ranges::all_of(lines, IsValid)) {
    return absl::InvalidArgumentError("a line holds something other than tokens");
  }
  DRAFTD_RETURN_IF_ERROR(Admit(lines.size()));
  return text_.Append(lines);
}

absl::Status CorpusLoad::Admit(size_t lines) {
  const size_t total = text_.size() + lines;
  if (total > max_lines_) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the text has reached ", total * blend::kLineTokens, " tokens with its separators, and a ",
        "corpus holds ", max_lines_ * blend::kLineTokens, " under --max-corpus-bytes"));
  }
  if (total <= kUnchargedLines) return absl::OkStatus();
  const size_t owed = total * sizeof(blend::Line) - charge_.bytes();
  DRAFTD_ASSIGN_OR_RETURN(auto charge,
                          restoring_ ? budget_.TakeIfFree(owed, MemoryBudget::Purpose::kLiveWork)
                                     : memory_.ChargeForLoad(budget_, owed));
  charge_.Add(std::move(charge));
  return absl::OkStatus();
}

}  // namespace draftd
