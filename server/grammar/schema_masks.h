// The masks of a schema. Outside strings few tokens may come next, and a walk through the
// vocabulary's trie finds them. Inside one most may, so those are worked out when it is compiled.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/grammar/mask_table.h"
#include "server/grammar/schema_parser.h"
#include "server/grammar/vocabulary.h"

namespace draftd::grammar {

struct CompiledSchema {
  CompiledSchema() = default;
  CompiledSchema(schema::Automaton compiled, const Vocabulary& vocabulary);

  size_t bytes() const {
    return automaton.bytes() + wide_states.size() * sizeof(int32_t) + staying.bytes();
  }

  schema::Automaton automaton;
  // In order: wide states of patterns, as many as there was time for. For each, the tokens that
  // stay in its string and fit its pattern, whatever their length.
  std::vector<int32_t> wide_states;
  MaskTable staying;
};

// The tokens of text that may follow the parser's. It leaves the parser as it was. It gives up,
// with a mask that means nothing, once the parser's `work` is above `work_limit`.
void FillSchemaMask(const CompiledSchema& schema, const Vocabulary& vocabulary,
                    SchemaParser& parser, int64_t work_limit, std::span<uint32_t> mask);

// Whether that needs no walk through most of the vocabulary.
bool SchemaMaskIsQuick(const CompiledSchema& schema, const SchemaParser& parser);

}  // namespace draftd::grammar
