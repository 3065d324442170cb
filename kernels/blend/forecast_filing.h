// Adding a row's new forecasts to its table.
#pragma once

#include <cstdint>

#include "kernels/batch/row_ops.h"
#include "kernels/blend/forecasts.h"

namespace draftd::blend {

// A job files one forecast under one key.
struct FilingJobs {
  static constexpr int kMost = (1 + kMaxDraftTokens) * kForecastKeys;

  uint32_t checks[kMost];
  uint16_t sets[kMost];
};

class ForecastFiling {
 public:
  DRAFTD_HD ForecastFiling(const BatchView& batch, const Row& row, FilingJobs& jobs)
      : view_(row.blend.forecasts),
        sets_(view_.sets),
        forecasts_(
            reinterpret_cast<const Forecast*>(batch.payload + row.payload_begin + view_.begin)),
        count_(view_.count * kForecastKeys),
        jobs_(jobs) {}

  // The whole team calls it, and a barrier must follow.
  template <typename Team>
  DRAFTD_HD void Prepare() const {
    constexpr uint32_t kQuads = kForecastSets * sizeof(ForecastSet) / kQuadBytes;
    DRAFTD_NO_UNROLL
    for (uint32_t i = Team::index(); view_.clear && i < kQuads; i += Team::kCount) {
      StoreQuad(sets_, i, {});
    }
    DRAFTD_NO_UNROLL
    for (int job = Team::index(); job < count_; job += Team::kCount) {
      const Forecast& forecast = forecasts_[job / kForecastKeys];
      const ForecastKey key(forecast.context + kForecastContext, forecast.position,
                            job % kForecastKeys);
      jobs_.checks[job] = key.check();
      jobs_.sets[job] = static_cast<uint16_t>(key.set());
    }
  }

  // Does one of kParts parts, which can run at once. Each set belongs to one part, which takes its
  // forecasts in order. So the table comes out the same for any number of parts.
  // `merge` is one of those in forecast_merge.h.
  template <typename Lanes, uint32_t kParts, typename Merge>
  DRAFTD_HD void Run(uint32_t part, Merge& merge) const {
    const auto is_own = [&](int job) { return job < count_ && jobs_.sets[job] % kParts == part; };
    DRAFTD_NO_UNROLL
    for (int job = Lanes::index(); job < count_; job += Lanes::kCount) {
      if (is_own(job)) PrefetchSet(sets_[jobs_.sets[job]]);
    }
    DRAFTD_NO_UNROLL
    for (int first = 0; first < count_; first += kWarpSize) {
      uint32_t own = Lanes::template Mask<kWarpSize>([&](int i) { return is_own(first + i); });
      for (; own != 0; own &= own - 1) {
        const uint32_t job = first + CountTrailingZeros(own);
        merge(forecasts_[job / kForecastKeys], sets_[jobs_.sets[job]], jobs_.checks[job]);
      }
    }
  }

 private:
  const ForecastsView& view_;
  ForecastSet* const sets_;
  const Forecast* const forecasts_;
  const int count_;
  FilingJobs& jobs_;
};

}  // namespace draftd::blend
