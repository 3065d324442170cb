// Compiles grammars for one vocabulary. It runs only in the compiler process, since a bad grammar
// may take any time or memory, or crash it.
#pragma once

#include <xgrammar/compiler.h>

#include <string>

#include "server/grammar/compiler_pipe.h"

namespace draftd::grammar {

// A grammar takes both calls, in this order.
class GrammarCompiler {
 public:
  explicit GrammarCompiler(const VocabularyText& text);

  // A schema goes into `compiled`, and those of a structural tag are replaced in `source`. An error
  // is the grammar's refusal, and leaves both as they were.
  absl::Status CompileSchemas(const Job& job, std::string& source, Compiled& compiled) const;
  // Has xgrammar compile whatever is left.
  absl::Status CompileRest(const Job& job, const std::string& source, Compiled& compiled);

 private:
  xgrammar::CompiledGrammar WithXgrammar(const Job& job, const std::string& source);
  // In order.
  std::vector<Token> ControlTokensNotIn(const std::string& source) const;

  const Vocabulary vocabulary_;
  const std::vector<Token> control_tokens_;
  xgrammar::GrammarCompiler xgrammar_;
};

}  // namespace draftd::grammar
