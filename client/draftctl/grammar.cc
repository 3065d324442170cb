#include "client/draftctl/grammar.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/escape.h"
#include "base/sha256.h"
#include "base/status_macros.h"
#include "client/draftctl/from_flags.h"
#include "client/trace/text_file.h"
#include "client/trace/token_files.h"

namespace draftd::ctl {
namespace {

using nlohmann::json;

// The daemon's limit.
constexpr int64_t kMaxVocabulary = 1 << 20;

struct TokenTexts {
  absl::Status Set(int64_t id, std::string text) {
    if (id < 0 || id >= kMaxVocabulary) {
      return absl::InvalidArgumentError(
          absl::StrCat("the id ", id, " is not from 0 to ", kMaxVocabulary - 1));
    }
    if (id >= std::ssize(texts)) texts.resize(id + 1);
    texts[id] = std::move(text);
    return absl::OkStatus();
  }

  std::vector<std::string> texts;
  std::vector<int32_t> control_tokens;
  v1::Vocabulary::Encoding encoding = v1::Vocabulary::ENCODING_RAW;
};

absl::Status ReadTiktokenLine(absl::string_view line, TokenTexts& tokens) {
  const std::vector<absl::string_view> words =
      absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
  std::string text;
  int64_t id = 0;
  if (words.size() != 2 || !absl::Base64Unescape(words[0], &text) ||
      !absl::SimpleAtoi(words[1], &id)) {
    return absl::InvalidArgumentError("not a token in base 64 and its id");
  }
  return tokens.Set(id, std::move(text));
}

absl::Status ReadTokenizerJson(const std::string& text, TokenTexts& tokens) try {
  const json file = json::parse(text);
  // A Unigram model lists its tokens in order, each with a score.
  const json& vocabulary = file.at("model").at("vocab");
  int64_t next = 0;
  for (const auto& item : vocabulary.items()) {
    DRAFTD_RETURN_IF_ERROR(vocabulary.is_array() ? tokens.Set(next++, item.value().at(0))
                                                 : tokens.Set(item.value(), item.key()));
  }
  if (file.contains("added_tokens")) {
    for (const json& added : file["added_tokens"]) {
      DRAFTD_RETURN_IF_ERROR(tokens.Set(added.at("id"), added.at("content")));
      if (added.value("special", false)) tokens.control_tokens.push_back(added.at("id"));
    }
  }
  const auto note = [&](const json& decoder) {
    if (decoder.at("type") == "ByteLevel") tokens.encoding = v1::Vocabulary::ENCODING_BYTE_LEVEL;
    if (decoder.at("type") == "ByteFallback" || decoder.at("type") == "Metaspace") {
      tokens.encoding = v1::Vocabulary::ENCODING_BYTE_FALLBACK;
    }
  };
  if (const auto decoder = file.find("decoder"); decoder != file.end() && !decoder->is_null()) {
    note(*decoder);
    if (decoder->contains("decoders")) std::ranges::for_each(decoder->at("decoders"), note);
  }
  return absl::OkStatus();
} catch (const json::exception& error) {
  return absl::InvalidArgumentError("not a tokenizer.json: " + Escaped(error.what()));
}

absl::StatusOr<TokenTexts> ReadTokenTexts(const std::string& path) {
  const auto at = [](const std::string& place, const absl::Status& status) {
    return absl::Status(status.code(), absl::StrCat(place, ": ", status.message()));
  };
  TokenTexts tokens;
  std::string json_text;
  DRAFTD_RETURN_IF_ERROR(trace::ForEachLine(path, [&](int64_t number, absl::string_view line) {
    if (!json_text.empty() || (tokens.texts.empty() && absl::StartsWith(line, "{"))) {
      absl::StrAppend(&json_text, line, "\n");
      return absl::OkStatus();
    }
    const absl::Status status = ReadTiktokenLine(line, tokens);
    return status.ok() ? status : at(trace::Describe(path, {number}), status);
  }));
  if (!json_text.empty()) {
    DRAFTD_RETURN_IF_ERROR(at(Escaped(path), ReadTokenizerJson(json_text, tokens)));
  }
  if (tokens.texts.empty()) return absl::InvalidArgumentError(Escaped(path) + " holds no tokens");
  return tokens;
}

}  // namespace

absl::StatusOr<v1::Open> GrammarSettings(const GrammarFlags& flags) {
  DRAFTD_ASSIGN_OR_RETURN(TokenTexts tokens, ReadTokenTexts(flags.vocabulary));
  v1::Open open;
  v1::Vocabulary& vocabulary = *open.mutable_vocabulary();
  for (const int32_t token : flags.end_tokens) {
    // A .tiktoken file leaves special tokens out.
    if (token >= std::ssize(tokens.texts)) DRAFTD_RETURN_IF_ERROR(tokens.Set(token, ""));
    vocabulary.add_end_tokens(token);
  }
  vocabulary.mutable_control_tokens()->Add(tokens.control_tokens.begin(),
                                           tokens.control_tokens.end());
  vocabulary.set_encoding(tokens.encoding);
  vocabulary.set_size(static_cast<int32_t>(tokens.texts.size()));
  for (const std::string& text : tokens.texts) {
    vocabulary.add_lengths(static_cast<int32_t>(text.size()));
    vocabulary.mutable_text()->append(text);
  }
  vocabulary.set_id(Sha256(vocabulary.SerializeAsString()));
  v1::Grammar& grammar = *open.mutable_grammar();
  grammar.set_vocabulary_id(vocabulary.id());
  v1::Grammar::Whitespace whitespace = {};
  v1::Grammar::Whitespace_Parse("WHITESPACE_" + absl::AsciiStrToUpper(flags.whitespace),
                                &whitespace);
  grammar.set_whitespace(whitespace);
  DRAFTD_RETURN_IF_ERROR(
      SetTokens("--start-after", flags.start_after, grammar.mutable_start_after()));
  return open;
}

absl::Status ReadSource(const std::string& path, std::string& source) {
  return trace::ForEachLine(path, [&](int64_t /*number*/, absl::string_view line) {
    absl::StrAppend(&source, line, "\n");
    return absl::OkStatus();
  });
}

}  // namespace draftd::ctl
