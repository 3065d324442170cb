#include "kernels/token_budget/likeliest_cpu.h"

namespace draftd::token_budget {

void KeepLikeliestOnCpu(const BatchView& batch, const Quota& quota) {
  const auto count = [&](uint32_t probability) {
    int32_t total = 0;
    for (int32_t row = quota.row_begin; row < quota.row_end; ++row) {
      total += CountAtLeast(batch, row, probability);
    }
    return total;
  };
  const uint32_t cut_off = FindCutOff(quota, count);
  CutRows(batch, quota, quota.row_begin, quota.row_end, cut_off, count(cut_off + 1));
}

}  // namespace draftd::token_budget
