// Judges a text against a grammar, a token at a time. A schema's own automaton does that. For any
// other grammar a byte table does if there is one, and xgrammar's parser if not.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "server/grammar/grammar.h"

namespace draftd::grammar {

// It holds a legal text, which starts empty. After an end token it takes only Rewind. Not
// thread-safe.
class Recognizer {
 public:
  virtual ~Recognizer() = default;
  virtual std::unique_ptr<Recognizer> Clone() const = 0;

  // Adds a token, if it is legal.
  virtual bool Accept(Token token) = 0;
  virtual void Rewind(int32_t length) = 0;

  // Adds to `text` the bytes that must come next, until it has `limit`.
  virtual void AddForcedText(size_t limit, std::string& text) = 0;
  virtual void FillMask(std::span<uint32_t> mask) = 0;

  // Whether the next Accept, or the next FillMask, is quick enough to be worth a better draft.
  // Neither depends on a clock, so drafts are repeatable.
  virtual bool AcceptIsQuick() { return true; }
  virtual bool MaskIsQuick() { return true; }

  // An error once the grammar has proved too slow to follow, or xgrammar has failed on it. No
  // answer means anything after that.
  virtual absl::Status status() const { return absl::OkStatus(); }
  virtual size_t bytes() const = 0;
};

inline absl::Status TooAmbiguous() {
  return absl::ResourceExhaustedError("the grammar is too ambiguous to follow in time");
}

// The arguments must outlive the result.
std::unique_ptr<Recognizer> NewSchemaRecognizer(const CompiledSchema& schema,
                                                const Vocabulary& vocabulary);
std::unique_ptr<Recognizer> NewTableRecognizer(const ByteTable& table,
                                               const Vocabulary& vocabulary);
std::unique_ptr<Recognizer> NewParserRecognizer(const xgrammar::CompiledGrammar& grammar);

}  // namespace draftd::grammar
