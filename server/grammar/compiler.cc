#include "server/grammar/compiler.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "server/grammar/parser.h"
#include "server/schema/compile.h"
#include "server/schema/structural_tag.h"

namespace draftd::grammar {
namespace {

// Rules that many grammars share, such as a JSON string's, are compiled once.
constexpr int64_t kRuleCacheBytes = 64 << 20;

// xgrammar's message may quote the whole source, and begins with a time and a place in its code.
std::string Cause(absl::string_view message) {
  constexpr size_t kMaxBytes = 300;
  constexpr absl::string_view kPlace = "] :0: ";
  if (const size_t at = message.find(kPlace); at != message.npos) {
    message.remove_prefix(at + kPlace.size());
  }
  return absl::CHexEscape(absl::StripAsciiWhitespace(message).substr(0, kMaxBytes));
}

absl::Status Guarded(const Job& job, absl::FunctionRef<absl::Status()> compile) {
  try {
    return compile();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the grammar takes more than ", job.memory_bytes, " bytes to compile"));
  } catch (const std::exception& error) {
    return absl::InvalidArgumentError("the grammar is not valid: " + Cause(error.what()));
  }
}

}  // namespace

GrammarCompiler::GrammarCompiler(const VocabularyText& text)
    : vocabulary_(text),
      control_tokens_(text.control_tokens),
      xgrammar_(vocabulary_.xgrammar(), /*max_threads=*/1, /*cache_enabled=*/true,
                kRuleCacheBytes) {}

absl::Status GrammarCompiler::CompileSchemas(const Job& job, std::string& source,
                                             Compiled& compiled) const {
  if (job.engine_decides) return absl::OkStatus();
  return Guarded(job, [&] {
    if (job.kind == GrammarKind::kStructuralTag) {
      DRAFTD_ASSIGN_OR_RETURN(source, schema::ReplaceSchemas(source));
    } else if (job.kind == GrammarKind::kJsonSchema) {
      DRAFTD_ASSIGN_OR_RETURN(const schema::Json json, schema::ParseJson(source));
      DRAFTD_ASSIGN_OR_RETURN(auto automaton,
                              schema::Compile(schema::Document(json), job.whitespace));
      compiled.banned = ControlTokensNotIn("");
      compiled.schema = CompiledSchema(std::move(automaton), vocabulary_);
    }
    return absl::OkStatus();
  });
}

absl::Status GrammarCompiler::CompileRest(const Job& job, const std::string& source,
                                          Compiled& compiled) {
  if (!compiled.schema.automaton.empty()) return absl::OkStatus();
  return Guarded(job, [&] {
    const xgrammar::CompiledGrammar grammar = WithXgrammar(job, source);
    Parser parser(grammar);
    if (!job.engine_decides && !parser.NamesTokens()) compiled.banned = ControlTokensNotIn(source);
    compiled.table = ByteTable::Build(parser);
    if (!compiled.table.empty()) return absl::OkStatus();
    if (grammar.MemorySizeBytes() <= kMaxCompiledBytes) {
      if (std::string json = grammar.SerializeJSON(); json.size() <= kMaxCompiledBytes) {
        compiled.json = std::move(json);
        return absl::OkStatus();
      }
    }
    return absl::ResourceExhaustedError(
        absl::StrCat("the grammar compiles to more than ", kMaxCompiledBytes, " bytes"));
  });
}

xgrammar::CompiledGrammar GrammarCompiler::WithXgrammar(const Job& job, const std::string& source) {
  switch (job.kind) {
    case GrammarKind::kJsonSchema:
      if (job.whitespace == Whitespace::kNone) {
        return xgrammar_.CompileJSONSchema(source, /*any_whitespace=*/false,
                                           /*indent=*/std::nullopt,
                                           /*separators=*/{{",", ":"}});
      }
      return xgrammar_.CompileJSONSchema(source, job.whitespace == Whitespace::kAny);
    case GrammarKind::kRegex:
      return xgrammar_.CompileRegex(source);
    case GrammarKind::kStructuralTag:
      return xgrammar_.CompileStructuralTag(source);
    default:
      return xgrammar_.CompileGrammar(source);
  }
}

std::vector<Token> GrammarCompiler::ControlTokensNotIn(const std::string& source) const {
  // A regular expression writes <|end|> as <\|end\|>.
  const std::string unescaped = absl::StrReplaceAll(source, {{"\\", ""}});
  std::vector<Token> tokens = control_tokens_;
  // An end token has no text, so it is in every source.
  std::erase_if(
      tokens, [&](Token token) { return absl::StrContains(unescaped, vocabulary_.TextOf(token)); });
  std::ranges::sort(tokens);
  return tokens;
}

}  // namespace draftd::grammar
