// The last forecasts that the engine's head has made for a request, and how its earlier ones did.
// Like the model's own, they are never copied or shared.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "kernels/batch/row.h"
#include "kernels/runtime/buffer.h"
#include "server/request/forecast_agreement.h"
#include "server/request/history.h"

namespace draftd {

// Not thread-safe.
class HeadForecasts {
 public:
  explicit HeadForecasts(MemoryBudget* budget) : chain_({&HostMemory(), budget}) {}

  // Takes a checked pass along a chain, in place of the last. Returns how many of its forecasts
  // drafts will use. They use none while the head has lately been wrong.
  absl::StatusOr<int32_t> Take(const ForwardPass& pass, const History& history);

  // Adds them to the row's payload, unless its text has gone past them.
  void FillRow(Row& row, std::vector<Token>& payload) const;

  size_t bytes() const { return chain_.bytes(); }

 private:
  static constexpr float kMemory = 64;

  // Holds the last forecasts to the tokens that have come since.
  void Judge(std::span<const Token> text);
  bool is_trusted() const;

  Buffer<blend::HeadForecast> chain_;
  int32_t count_ = 0;
  int32_t position_ = 0;  // In the text, of the token that the first predicts.
  std::array<Agreement, blend::kHeadFootings> agreements_ = {Agreement(kMemory), Agreement(kMemory),
                                                             Agreement(kMemory)};
};

}  // namespace draftd
