// A compiled grammar, which all the requests that name it share.
#pragma once

#include <xgrammar/compiler.h>

#include <optional>

#include "server/grammar/byte_table.h"
#include "server/grammar/vocabulary.h"

namespace draftd::grammar {

struct Grammar {
  size_t bytes() const { return compiled ? compiled->MemorySizeBytes() : table.bytes(); }

  const Vocabulary& vocabulary;
  ByteTable table;
  std::optional<xgrammar::CompiledGrammar> compiled;  // Only if the table is empty.
};

}  // namespace draftd::grammar
