// One request's part in a forward pass, as a row of Forecasts in draftd.proto.
#pragma once

#include <cstdint>

#include "client/core/columns.h"

namespace draftd::client::core {

// Whose pass it is: the model's own, or that of the engine's head.
enum Forecaster : uint8_t { kModel, kHead, kForecasters };

template <template <typename> class Column>
struct BasicForwardPass {
  // Whether it has a parent for each token, and as many top tokens in each forecast.
  bool Fits() const {
    return parents.size() == tokens.size() && top_logits.size() == top_tokens.size() &&
           !top_tokens.empty() && top_tokens.size() % (1 + tokens.size()) == 0;
  }
  size_t width() const { return top_tokens.size() / (1 + tokens.size()); }

  Column<int32_t> tokens;
  Column<int32_t> parents;
  Column<int32_t> top_tokens;
  Column<float> top_logits;
};

using ForwardPass = BasicForwardPass<BorrowedColumn>;

// Keeps its memory from pass to pass.
struct StoredForwardPass : BasicForwardPass<OwnedColumn> {
  void Assign(const ForwardPass& pass) {
    tokens.assign(pass.tokens.begin(), pass.tokens.end());
    parents.assign(pass.parents.begin(), pass.parents.end());
    top_tokens.assign(pass.top_tokens.begin(), pass.top_tokens.end());
    top_logits.assign(pass.top_logits.begin(), pass.top_logits.end());
  }
  ForwardPass view() const { return {tokens, parents, top_tokens, top_logits}; }
};

}  // namespace draftd::client::core
