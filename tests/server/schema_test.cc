// The parts under a schema's masks, against plain references. tests/python/test_schemas.py holds
// the masks themselves to a validator.
#include <gtest/gtest.h>

#include <random>

#include "server/grammar/matcher.h"
#include "server/schema/compile.h"

namespace draftd::test {
namespace {

using grammar::JsonLexer;

// The code point that the lexer reads from the bytes of one character. Each of their beginnings
// must have named it as a candidate.
std::optional<char32_t> Lexed(absl::string_view bytes) {
  JsonLexer lexer = JsonLexer::InString();
  std::vector<std::array<schema::Range, 2>> candidates;
  for (const char byte : bytes) {
    if (lexer.Take(byte) == JsonLexer::kIllegal) return std::nullopt;
    if (lexer.unfinished()) candidates.push_back(lexer.Candidates());
  }
  const auto holds = [&](schema::Range range) {
    return range.first <= lexer.symbol() && lexer.symbol() <= range.last;
  };
  const bool foreseen = std::ranges::all_of(
      candidates, [&](const auto& ranges) { return holds(ranges[0]) || holds(ranges[1]); });
  return foreseen && !lexer.unfinished() ? std::optional(lexer.symbol()) : std::nullopt;
}

TEST(JsonLexerTest, ReadsEveryCharacterAsJsonWritesIt) {
  for (const schema::Range& range : schema::kEveryCharacter) {
    for (char32_t code = range.first; code <= range.last; code += code < 0x11000 ? 1 : 61) {
      std::string text;
      schema::AppendUtf8(code, text);
      for (const bool ascii : {false, true}) {
        const std::string quoted = schema::Json(text).dump(-1, ' ', ascii);
        ASSERT_EQ(Lexed(quoted.substr(1, quoted.size() - 2)), code) << quoted;
      }
    }
  }
}

TEST(JsonLexerTest, TakesOnlyCharactersThatAreJsonAndCanFinishEachThatItBegins) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 20'000; ++trial) {
    JsonLexer lexer = JsonLexer::InString();
    std::string text = trial % 2 == 0 ? "" : R"(\ud)";
    for (const char byte : text) lexer.Take(byte);
    do {
      std::string legal;
      for (int byte = 0; byte < 256; ++byte) {
        if (JsonLexer(lexer).Take(byte) != JsonLexer::kIllegal) legal += static_cast<char>(byte);
      }
      ASSERT_FALSE(legal.empty()) << text;
      text += legal[random() % legal.size()];
      lexer.Take(text.back());
    } while (lexer.unfinished());
    if (lexer.symbol() == schema::kQuote) continue;
    const schema::Json json = schema::Json::parse("\"" + text + "\"", nullptr, false);
    ASSERT_TRUE(json.is_string()) << text;
    ASSERT_EQ(schema::CodePoints(json), std::u32string{lexer.symbol()}) << text;
  }
}

// Every byte, and then random runs of pieces, some of which repeat. The last token ends an output.
grammar::VocabularyText RandomVocabulary(std::mt19937& random) {
  const std::vector<std::string> pieces = {
      "a",   "b", "ab",   "abababab", "X", "1",  "0", "-", "@", " ", "\"", "\\",
      "\\n", "é", "\xE6", "\x97",     ",", "\n", ":", "{", "}", "[", "]",  "\\u00"};
  grammar::VocabularyText text = {.size = 2001, .end_tokens = {2000}};
  for (int token = 0; token < 2000; ++token) {
    std::string bytes(token < 256 ? 1 : 0, static_cast<char>(token));
    for (int count = token < 256 ? 0 : 2 + token % 4; count > 0; --count) {
      bytes += pieces[random() % (token % 3 == 0 ? 4 : pieces.size())];
    }
    text.lengths.push_back(static_cast<int32_t>(bytes.size()));
    text.text += bytes;
  }
  return text;
}

class SchemaMaskTest : public ::testing::TestWithParam<const char*> {};

TEST_P(SchemaMaskTest, AMaskHasJustTheTokensThatAreTakenOneByOne) {
  std::mt19937 random(0);
  const grammar::Vocabulary vocabulary(RandomVocabulary(random));
  const schema::Json json = schema::Json::parse(GetParam());
  const grammar::Grammar compiled = {
      vocabulary, {schema::Compile(schema::Document(json), Whitespace::kAny).value(), vocabulary}};
  auto matcher = std::make_unique<grammar::Matcher>(compiled, std::vector<Token>());
  std::vector<uint32_t> mask(vocabulary.mask_words());
  std::vector<Token> forced;
  for (int step = 0; step < 600; ++step) {
    const int32_t length = matcher->length();
    std::vector<Token> legal;
    matcher->FillMask(mask);
    for (Token token = 0; token < vocabulary.size(); ++token) {
      if (matcher->Push(token)) legal.push_back(token);
      ASSERT_EQ(matcher->length() - length, mask[token / 32] >> token % 32 & 1)
          << step << " " << token;
      matcher->Rewind(length);
    }
    ASSERT_EQ(legal.empty(), matcher->ended());
    matcher->ForcedTokens(forced);
    ASSERT_TRUE(std::ranges::all_of(forced, [&](Token token) { return matcher->Push(token); }));
    matcher->Rewind(length);
    if (random() % 16 == 0) matcher = std::make_unique<grammar::Matcher>(*matcher);
    if (legal.empty() || random() % 40 == 0) {
      matcher->Rewind(static_cast<int32_t>(random() % (length + 1)));
    } else {
      matcher->Push(legal[random() % legal.size()]);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    Schemas, SchemaMaskTest,
    ::testing::Values(
        "{}", R"({"items": {"type": "string", "minLength": 9, "maxLength": 30}, "maxItems": 3})",
        R"({"items": {"type": "string", "pattern": "^[a-z ]+@[^X]{3}", "maxLength": 40}})",
        R"({"items": {"type": "string", "anyOf": [{"maxLength": 4}, {"pattern": "^[a-z]*$"},
                                                 {"const": "X1X1X1X1"}]}})",
        R"({"properties": {"ab": {"$ref": "#"}, "aé\n": {"type": "integer", "maximum": 10}},
            "additionalProperties": {"type": "string"}, "propertyNames": {"maxLength": 20}})"));

TEST(SchemaRecognizerTest, AUnionThatIsTooAmbiguousIsGivenUp) {
  std::mt19937 random(0);
  const grammar::Vocabulary vocabulary(RandomVocabulary(random));
  schema::Json json;
  for (int i = 0; i < 4000; ++i) json["anyOf"].push_back({{"items", {{"const", 0}}}});
  const grammar::Grammar compiled = {
      vocabulary, {schema::Compile(schema::Document(json), Whitespace::kAny).value(), vocabulary}};
  grammar::Matcher matcher(compiled, {});
  for (const char byte : absl::string_view("[0,0,0,0]")) matcher.Push(byte);
  EXPECT_EQ(matcher.status(), grammar::TooAmbiguous());
}

}  // namespace
}  // namespace draftd::test
