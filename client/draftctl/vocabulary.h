// A vocabulary's file, and the text that tokens stand for.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "draftd/v1/draftd.pb.h"

namespace draftd::ctl {

// Each token's text as its file writes it.
struct TokenTexts {
  // Fails for an id that no daemon takes.
  absl::Status Set(int64_t id, std::string text);

  std::vector<std::string> texts;
  std::vector<int32_t> control_tokens;
  v1::Vocabulary::Encoding encoding = v1::Vocabulary::ENCODING_RAW;
};

// The file may be compressed. It is a tokenizer.json, or has lines of a token in base 64 and its
// id.
absl::StatusOr<TokenTexts> ReadTokenTexts(const std::string& path);

class Decoder {
 public:
  // From such a file. Nothing for an empty path.
  static absl::StatusOr<std::optional<Decoder>> Read(const std::string& path);

  // The bytes may start or end inside a character. A token with no text is written as <|ID|>.
  std::string Decode(std::span<const int32_t> tokens) const;

 private:
  std::vector<std::string> bytes_;
};

}  // namespace draftd::ctl
