#include "server/core/grammar_spec.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "server/core/checks.h"
#include "server/core/limits.h"

namespace draftd {
namespace {

absl::Status CheckTokenLengths(const VocabularySpec& vocabulary) {
  size_t sum = 0;
  for (const int32_t length : vocabulary.lengths) {
    DRAFTD_RETURN_IF_ERROR(CheckRange("a token's length", length, 0, kMaxTokenBytes));
    sum += length;
  }
  if (sum == vocabulary.text.size()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the vocabulary's lengths sum to ", sum, ", but ",
                                                 vocabulary.text.size(), " bytes were sent"));
}

}  // namespace

absl::Status CheckVocabulary(const VocabularySpec& vocabulary) {
  DRAFTD_RETURN_IF_ERROR(CheckRange("the length of the vocabulary's id",
                                    static_cast<int64_t>(vocabulary.id.size()), 1, kMaxNameBytes));
  DRAFTD_RETURN_IF_ERROR(CheckRange("the vocabulary's encoding",
                                    static_cast<int32_t>(vocabulary.encoding), 0,
                                    static_cast<int32_t>(TokenEncoding::kByteLevel)));
  DRAFTD_RETURN_IF_ERROR(
      CheckLength("the vocabulary", vocabulary.lengths.size(), kMaxVocabularyTokens));
  DRAFTD_RETURN_IF_ERROR(
      CheckSize("the vocabulary", vocabulary.text.size(), "bytes", kMaxVocabularyBytes));
  DRAFTD_RETURN_IF_ERROR(CheckRange("the vocabulary's size", vocabulary.size,
                                    std::max<int64_t>(1, std::ssize(vocabulary.lengths)),
                                    kMaxVocabularyTokens));
  DRAFTD_RETURN_IF_ERROR(
      CheckRange("the number of end_tokens", std::ssize(vocabulary.end_tokens), 1, kMaxEndTokens));
  DRAFTD_RETURN_IF_ERROR(CheckTokens(vocabulary.end_tokens, vocabulary.size, "end_tokens"));
  DRAFTD_RETURN_IF_ERROR(
      CheckLength("control_tokens", vocabulary.control_tokens.size(), vocabulary.size));
  DRAFTD_RETURN_IF_ERROR(CheckTokens(vocabulary.control_tokens, vocabulary.size, "control_tokens"));
  return CheckTokenLengths(vocabulary);
}

absl::Status CheckGrammar(const GrammarSpec& grammar) {
  if (grammar.kind == GrammarKind::kUnknown) {
    return absl::InvalidArgumentError("the grammar has no source of a kind that this daemon knows");
  }
  DRAFTD_RETURN_IF_ERROR(CheckRange("the length of vocabulary_id",
                                    static_cast<int64_t>(grammar.vocabulary_id.size()), 1,
                                    kMaxNameBytes));
  DRAFTD_RETURN_IF_ERROR(CheckRange("whitespace", static_cast<int32_t>(grammar.whitespace), 0,
                                    static_cast<int32_t>(Whitespace::kNone)));
  DRAFTD_RETURN_IF_ERROR(
      CheckSize("the grammar", grammar.source.size(), "bytes", kMaxGrammarBytes));
  return CheckLength("start_after", grammar.start_after.size(), kMaxStartTokens);
}

}  // namespace draftd
