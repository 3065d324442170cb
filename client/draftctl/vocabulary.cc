#include "client/draftctl/vocabulary.h"

#include <xgrammar/tokenizer_info.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/escape.h"
#include "base/status_macros.h"
#include "client/trace/text_file.h"

namespace draftd::ctl {
namespace {

using nlohmann::json;

// The daemon's limit.
constexpr int64_t kMaxVocabulary = 1 << 20;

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

}  // namespace

absl::Status TokenTexts::Set(int64_t id, std::string text) {
  if (id < 0 || id >= kMaxVocabulary) {
    return absl::InvalidArgumentError(
        absl::StrCat("the id ", id, " is not from 0 to ", kMaxVocabulary - 1));
  }
  if (id >= std::ssize(texts)) texts.resize(id + 1);
  texts[id] = std::move(text);
  return absl::OkStatus();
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

absl::StatusOr<std::optional<Decoder>> Decoder::Read(const std::string& path) try {
  if (path.empty()) return std::nullopt;
  DRAFTD_ASSIGN_OR_RETURN(const TokenTexts tokens, ReadTokenTexts(path));
  const auto type = static_cast<xgrammar::VocabType>(tokens.encoding);
  Decoder decoder;
  decoder.bytes_ = xgrammar::TokenizerInfo(tokens.texts, type).GetDecodedVocab();
  return decoder;
} catch (const std::runtime_error&) {
  return absl::InvalidArgumentError(Escaped(path) + " has a token that its decoder cannot read");
}

std::string Decoder::Decode(std::span<const int32_t> tokens) const {
  std::string text;
  for (const int32_t token : tokens) {
    const bool known = token >= 0 && token < std::ssize(bytes_) && !bytes_[token].empty();
    text += known ? bytes_[token] : absl::StrCat("<|", token, "|>");
  }
  return text;
}

}  // namespace draftd::ctl
