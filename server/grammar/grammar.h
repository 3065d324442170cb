// A compiled grammar, which all the requests that name it share.
#pragma once

#include <xgrammar/compiler.h>

#include <optional>

#include "server/grammar/byte_table.h"
#include "server/grammar/schema_masks.h"
#include "server/grammar/vocabulary.h"

namespace draftd::grammar {

struct Grammar {
  size_t bytes() const {
    return schema.bytes() + table.bytes() + (compiled ? compiled->MemorySizeBytes() : 0) +
           banned.size() * sizeof(Token);
  }

  const Vocabulary& vocabulary;
  // It has one of these three.
  CompiledSchema schema;
  ByteTable table;
  std::optional<xgrammar::CompiledGrammar> compiled;

  std::vector<Token> banned;  // In order: the control tokens that are never legal.
  // Why it may guide drafts, but give no masks: they would let through output that breaks a schema.
  absl::Status refusal;
};

}  // namespace draftd::grammar
