// A request's forecasts: their table on the back end, those that are on their way to it, and how
// far they deserve trust. They can quote its prompt, so nothing here is ever copied or shared.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/batch/row.h"
#include "kernels/runtime/buffer.h"
#include "server/core/forecasts.h"
#include "server/request/forecast_agreement.h"
#include "server/request/history.h"

namespace draftd {

// Not thread-safe. It holds no memory until it keeps a forecast.
class RequestForecasts {
 public:
  explicit RequestForecasts(Heap backend)
      : table_(backend), waiting_({&HostMemory(), backend.budget}) {}

  // Takes a checked pass, whose accepted tokens the history has, in place of any that still waits
  // for a batch. Returns whether it is kept. It is not while forecasts disagree with the history,
  // as they do if an engine forces its tokens.
  absl::StatusOr<bool> Take(const ForwardPass& pass, const History& history);

  // Points the row at the table, and adds the forecasts that wait to its payload.
  void FillRow(Row& row, std::vector<Token>& payload);
  // For after a failed batch.
  void Forget() { was_cleared_ = false; }

  size_t host_bytes() const { return waiting_.bytes(); }
  size_t backend_bytes() const { return table_.bytes(); }

 private:
  Buffer<blend::ForecastSet> table_;
  bool was_cleared_ = false;  // Until then the table holds whatever was in its memory.
  Buffer<blend::Forecast> waiting_;
  int32_t waiting_count_ = 0;
  int32_t length_ = 0;  // Of the text, when the last were kept.
  Agreement agreement_{32};
};

}  // namespace draftd
