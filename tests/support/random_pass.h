// Forward passes that own their columns, for tests of forecasts.
#pragma once

#include <vector>

#include "server/core/forecasts.h"
#include "tests/support/random_text.h"

namespace draftd::test {

struct OwnedPass {
  // A chain, after each of whose tokens the model is sure of the one in `next`. That has one more.
  static OwnedPass Sure(int32_t length, const std::vector<Token>& tokens,
                        const std::vector<Token>& next) {
    OwnedPass pass = {.length = length, .tokens = tokens, .width = 1, .top_tokens = next};
    for (int32_t i = 0; i < std::ssize(tokens); ++i) pass.parents.push_back(i - 1);
    pass.top_logits.resize(next.size());
    return pass;
  }

  // A random tree, whose first branch follows `real` for a while. Its tokens are `first` and the
  // `vocab` after it. Most forecasts on that branch name the real token.
  static OwnedPass Random(RandomText& random, int32_t length, const std::vector<Token>& real,
                          Token first, int vocab) {
    OwnedPass pass = {.length = length, .width = random.Between(1, 8)};
    const int count = random.Between(0, random.OneIn(10) ? kMaxDraftTokens : 20);
    const int followed = random.Between(0, static_cast<int>(real.size()));
    const auto any = [&] { return first + random.Between(0, vocab - 1); };
    for (int i = 0; i < count; ++i) {
      pass.tokens.push_back(i < followed ? real[i] : any());
      pass.parents.push_back(i < followed ? i - 1 : random.Between(-1, i - 1));
    }
    for (int i = 0; i < (1 + count) * pass.width; ++i) {
      const bool knows = i % pass.width == 0 && i / pass.width < std::ssize(real);
      pass.top_tokens.push_back(knows && !random.OneIn(8) ? real[i / pass.width] : any());
      pass.top_logits.push_back(static_cast<float>(random.Between(-40, 40)) / 8);
    }
    return pass;
  }

  // A head's chain of forecasts, each of which is sure of its next token.
  static OwnedPass OfHead(int32_t length, const std::vector<Token>& chain) {
    return Sure(length, {chain.begin(), chain.end() - 1}, chain);
  }

  // The same with random forecasts, whose likeliest tokens the chain follows for the most part.
  static OwnedPass RandomOfHead(RandomText& random, int32_t length, Token first, int vocab) {
    OwnedPass pass = Random(random, length, {}, first, vocab);
    for (int32_t i = 0; i < std::ssize(pass.tokens); ++i) {
      pass.parents[i] = i - 1;
      pass.top_tokens[i * pass.width] = pass.tokens[i];
      pass.top_logits[i * pass.width] += 6;
    }
    return pass;
  }

  operator ForwardPass() const {  // NOLINT(google-explicit-constructor)
    return {length, tokens, parents, width, top_tokens, top_logits};
  }

  int32_t length;
  std::vector<Token> tokens;
  std::vector<int32_t> parents;
  int32_t width;
  std::vector<Token> top_tokens;
  std::vector<float> top_logits;
};

}  // namespace draftd::test
