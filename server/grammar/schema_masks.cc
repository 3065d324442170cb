#include "server/grammar/schema_masks.h"

#include <algorithm>

#include "server/grammar/mask_bits.h"

namespace draftd::grammar {
namespace {

using Item = SchemaParser::Item;

// Of all the masks that are made when one schema is compiled. It is about a third of a second.
constexpr int64_t kMaxCompileWork = 20'000'000;
// With less room than this in a string, too many tokens would have to be tried one by one.
constexpr int32_t kAmpleRoom = 12;

// Adds to `mask` the tokens of `trie` that the parser takes.
void Walk(const TokenTrie& trie, SchemaParser& parser, int64_t work_limit,
          std::span<uint32_t> mask) {
  const int32_t root = parser.rows();
  const std::vector<TokenTrie::Entry>& entries = trie.entries;
  for (size_t i = 0; i < entries.size() && parser.work() <= work_limit;) {
    int32_t taken = entries[i].shared;
    parser.Rewind(root + taken);
    if (!parser.MayPush(entries[i].branch)) {
      i = entries[i].sibling;
      continue;
    }
    const auto& [token, text] = *entries[i++].token;
    while (taken < std::ssize(text) && parser.Push(static_cast<uint8_t>(text[taken]))) ++taken;
    if (taken == std::ssize(text)) {
      Allow(mask, token);
    } else {
      while (i < entries.size() && entries[i].shared > taken) i = entries[i].sibling;
    }
  }
  parser.Rewind(root);
}

// The same, for some of the parser's items.
void Walk(const TokenTrie& trie, SchemaParser& parser, std::span<const Item> items,
          int64_t work_limit, std::span<uint32_t> mask) {
  if (items.empty()) return;
  parser.PushOnly(items);
  Walk(trie, parser, work_limit, mask);
  parser.Rewind(parser.rows() - 1);
}

// Whether the tokens that stay in its string are known.
bool IsPrepared(const CompiledSchema& schema, const Item& item) {
  const schema::Automaton::State& state = schema.automaton.states[item.state];
  return state.takes_any_text || (state.least_limit - item.counter >= kAmpleRoom &&
                                  std::ranges::binary_search(schema.wide_states, item.state));
}

// Those are the tokens for an item that is prepared.
std::vector<uint32_t> StayingTokens(const CompiledSchema& schema, const Vocabulary& vocabulary,
                                    SchemaParser& parser, const Item& item) {
  const schema::Automaton::State& state = schema.automaton.states[item.state];
  std::vector<uint32_t> mask = vocabulary.lists().staying;
  if (!state.takes_any_text) {
    schema.staying.Fill(
        std::ranges::lower_bound(schema.wide_states, item.state) - schema.wide_states.begin(),
        mask);
  }
  parser.PushOnly({&item, 1});
  const int32_t rows = parser.rows();
  for (const auto& [characters, token] : vocabulary.lists().lengths) {
    if (characters <= state.least_limit - item.counter) break;
    if (characters > state.greatest_limit - item.counter ||
        (Allows(mask, token) && !parser.Push(vocabulary.TextOf(token)))) {
      Ban(mask, token);
    }
    parser.Rewind(rows);
  }
  parser.Rewind(rows - 1);
  return mask;
}

}  // namespace

CompiledSchema::CompiledSchema(schema::Automaton compiled, const Vocabulary& vocabulary)
    : automaton(std::move(compiled)) {
  SchemaParser parser(automaton);
  for (int32_t state = 0; state + 1 < std::ssize(automaton.states); ++state) {
    if (automaton.states[state].takes_any_text || !automaton.IsWide(state)) continue;
    // With a counter so far below 0, no token is too long.
    const Item item = {state, -2 * kMaxTokenBytes, SchemaParser::kOutermost};
    std::vector<uint32_t> mask(vocabulary.mask_words());
    Walk(vocabulary.lists().all, parser, {&item, 1}, kMaxCompileWork, mask);
    if (parser.work() > kMaxCompileWork || wide_states.size() == 1024) return;
    std::ranges::transform(mask, vocabulary.lists().staying, mask.begin(), std::bit_and());
    wide_states.push_back(state);
    staying.Add(mask);
  }
}

void FillSchemaMask(const CompiledSchema& schema, const Vocabulary& vocabulary,
                    SchemaParser& parser, int64_t work_limit, std::span<uint32_t> mask) {
  std::ranges::fill(mask, 0);
  if (!parser.between_characters()) return Walk(vocabulary.lists().all, parser, work_limit, mask);
  // The branches of a large union would each cost a mask.
  constexpr size_t kMaxPrepared = 64;
  std::vector<Item> prepared;
  std::vector<Item> others;
  for (const Item& item : parser.items()) {
    (prepared.size() < kMaxPrepared && IsPrepared(schema, item) ? prepared : others)
        .push_back(item);
  }
  for (const Item& item : prepared) {
    std::ranges::transform(mask, StayingTokens(schema, vocabulary, parser, item), mask.begin(),
                           std::bit_or());
  }
  Walk(vocabulary.lists().closing, parser, prepared, work_limit, mask);
  Walk(vocabulary.lists().all, parser, others, work_limit, mask);
}

bool SchemaMaskIsQuick(const CompiledSchema& schema, const SchemaParser& parser) {
  constexpr size_t kQuickItems = 64;
  return parser.items().size() <= kQuickItems &&
         std::ranges::all_of(parser.items(), [&](const Item& item) {
           return !schema.automaton.IsWide(item.state) || IsPrepared(schema, item);
         });
}

}  // namespace draftd::grammar
