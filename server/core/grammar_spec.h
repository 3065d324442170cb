// A grammar and a vocabulary as a caller gives them. draftd.proto has the meaning of each field.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "kernels/batch/token.h"

namespace draftd {

inline constexpr size_t kMaxGrammarBytes = 1 << 20;
inline constexpr int32_t kMaxStartTokens = 64;
inline constexpr int32_t kMaxVocabularyTokens = 1 << 20;
inline constexpr int32_t kMaxVocabularyBytes = 16 << 20;
inline constexpr int32_t kMaxTokenBytes = 4096;
inline constexpr int32_t kMaxEndTokens = 64;
// Of the masks that one step or one masking call has the daemon make.
inline constexpr size_t kMaxGrammarMaskBytes = 64 << 20;

enum class GrammarKind : int32_t { kUnknown, kJsonSchema, kRegex, kEbnf, kStructuralTag };
enum class Whitespace : int32_t { kAny, kSpaces, kNone };
enum class TokenEncoding : int32_t { kRaw, kByteFallback, kByteLevel };

// Borrows everything, as does the next.
struct VocabularySpec {
  absl::string_view id;
  TokenEncoding encoding = TokenEncoding::kRaw;
  int32_t size = 0;
  std::span<const int32_t> lengths;
  absl::string_view text;
  std::span<const Token> end_tokens;
  std::span<const Token> control_tokens;
};

struct GrammarSpec {
  GrammarKind kind = GrammarKind::kUnknown;
  absl::string_view source;
  Whitespace whitespace = Whitespace::kAny;
  absl::string_view vocabulary_id;
  std::span<const Token> start_after;
  bool engine_decides = false;
};

// INVALID_ARGUMENT, or RESOURCE_EXHAUSTED past a limit. Neither reads the text.
absl::Status CheckVocabulary(const VocabularySpec& vocabulary);
absl::Status CheckGrammar(const GrammarSpec& grammar);

}  // namespace draftd
