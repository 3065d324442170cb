// The automaton policy: the longest, leftmost match, found in a suffix automaton of the history.
#pragma once

#include "kernels/automaton/automaton.h"
#include "server/policy/policy.h"

namespace draftd {

class AutomatonPolicy final : public Policy {
 public:
  AutomatonPolicy()
      : Policy({.name = "automaton", .index_bytes_per_token = 44, .batch_tokens = 64}) {}

  // An automaton cannot take tokens back, so it is never shown provisional ones.
  Method MethodFor(const DraftOptions& /*options*/, bool provisional) const override {
    return provisional ? Method::kScan : Method::kAutomaton;
  }

  std::unique_ptr<TextIndex> NewIndex(const IndexPlace& place) const override {
    return std::make_unique<automaton::Automaton>(place.heap, place.hash_seed);
  }

  absl::StatusOr<std::unique_ptr<TextIndex>> BuildIndex(const IndexPlace& place,
                                                        std::span<const Token> text,
                                                        Token* /*stored*/) const override {
    return automaton::Automaton::Build(place.heap, place.hash_seed, text);
  }
};

}  // namespace draftd
